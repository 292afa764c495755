package resourcemanager

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func withPodLimit(spec *v1.Pod, limit string) *v1.Pod {
	list := newContainer("", limit).Resources.Requests
	spec.Spec.Resources = &v1.ResourceRequirements{Requests: list, Limits: list}
	return spec
}

func TestAPodKeepsItsQuotaUnlessItsCPUsHoldItToItsLimit(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		cpus.change(func() {
			cpus.edit = func(a *pluginapi.ResourceAllocation) {
				a.ResourceAllocation["quota"] = &pluginapi.ResourceAllocationInfo{OciPropertyName: pluginapi.PropertyCPUQuota, AllocationResult: "-1"}
			}
		})
		n.run(withPodLimit(newPod("alone"), "cpu=1"))
		pair := withPodLimit(newPod("pair"), "cpu=1")
		pair.Spec.Containers = append(pair.Spec.Containers, newContainer("in the shared pool"))
		n.run(pair)
		assert.True(t, n.m.LiftsQuota("alone"))
		assert.False(t, n.m.LiftsQuota("pair"))
	})
}

func TestAPluginHearsOfLimitsAndTheirChanges(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		spec := withPodLimit(newPod("a", "cpu=1"), "cpu=1500m")
		n.run(spec)
		told := lastAllocate(t, cpus, "a").pod
		assert.Equal(t, map[string]float64{cpu: 1.5}, told.Limits)
		assert.Equal(t, map[string]float64{cpu: 1.5}, told.Requests)
		assert.Empty(t, told.Containers[0].Limits)

		require.NoError(t, n.update("a", func(spec *v1.Pod) {
			spec.Spec.Containers[0].Resources.Limits = spec.Spec.Containers[0].Resources.Requests
		}))
		assert.Equal(t, map[string]float64{cpu: 1}, lastAllocate(t, cpus, "a").pod.Containers[0].Limits)
		assert.Equal(t, []string{"1", "1true"}, resizeCalls(cpus))
	})
}

func TestAPodOnASharedPoolKeepsItsQuotaHoweverSmallThePool(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		cpus.change(func() {
			cpus.edit = func(a *pluginapi.ResourceAllocation) {
				if a.ResourceAllocation[cpu].AllocatedQuantity > 0 {
					a.ResourceAllocation["quota"] = &pluginapi.ResourceAllocationInfo{OciPropertyName: pluginapi.PropertyCPUQuota, AllocationResult: "-1"}
				}
			}
		})
		n.run(newPod("big", "cpu=4"))
		spec := newPod("limited", "cpu=2")
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("side"))
		spec.Spec.Resources = &v1.ResourceRequirements{Limits: newContainer("", "cpu=4").Resources.Requests}
		n.run(spec)
		n.with(func() { assert.False(t, n.quotaLifted["limited"]) })
	})
}
