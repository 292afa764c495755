package resourcemanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func answering(f *fakePlugin, property, value string) {
	f.change(func() {
		f.edit = func(allocation *pluginapi.ResourceAllocation) {
			allocation.ResourceAllocation[cpu] = &pluginapi.ResourceAllocationInfo{OciPropertyName: property, AllocationResult: value}
		}
	})
}

func TestAnswersAreHeldToTheAffinity(t *testing.T) {
	for name, tc := range map[string]struct {
		policy, level, request, property, value string
		refusal                                 string
	}{
		"CPUs on both nodes":     {"restricted", "", "cpu=2", pluginapi.PropertyCpusetCpus, "3-4", "CPUs 3-4 are on NUMA nodes {0-1}, and topology policy restricted binds the container to {0}"},
		"memory on another node": {"restricted", "", "cpu=2", pluginapi.PropertyCpusetMems, "1", "its memory is on NUMA nodes {1}"},
		"single-numa-node":       {"single-numa-node", "", "cpu=2", pluginapi.PropertyCpusetCpus, "4-5", "CPUs 4-5 are on NUMA nodes {1}"},
		"best-effort":            {"best-effort", "", "cpu=2", pluginapi.PropertyCpusetCpus, "3-4", ""},
		"no preference":          {"restricted", "", "cpu=0", pluginapi.PropertyCpusetCpus, "0-7", ""},
		"reclaimed":              {"restricted", pluginapi.QoSLevelReclaimed, "cpu=2", pluginapi.PropertyCpusetCpus, "0-7", ""},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *Config) { c.TopologyPolicy = tc.policy }, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				answering(cpus, tc.property, tc.value)
				spec := newPod("a", tc.request)
				spec.Annotations[pluginapi.AnnotationQoSLevel] = tc.level
				if tc.refusal == "" {
					n.run(spec)
					assert.Equal(t, tc.value, n.cpus("a"))
					return
				}
				rejection := n.add(spec)
				require.NotNil(t, rejection)
				assert.Equal(t, ReasonInvalidAnswer, rejection.Reason)
				assert.Contains(t, rejection.Message, tc.refusal)
				assert.Empty(t, cpus.holders())
			})
		})
	}
}

func TestReportsAreHeldToTheAffinity(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		answering(cpus, pluginapi.PropertyCpusetCpus, "2-3")
		n.wait(period)
		assert.Equal(t, "2-3", n.cpus("a"))

		n.restartKubelet()
		answering(cpus, pluginapi.PropertyCpusetCpus, "3-4")
		n.wait(2 * period)
		assert.Equal(t, "2-3", n.cpus("a"))
		require.Len(t, n.eventsOf("a", ReasonInvalidAnswer), 1)
		assert.Contains(t, n.eventsOf("a", ReasonInvalidAnswer)[0], "CPUs 3-4 are on NUMA nodes {0-1}")
	})
}

func TestResizeThatLeavesItsNodeIsInfeasible(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		cpus.change(func() {
			cpus.after = func(c call, reply any) {
				if allocated, ok := reply.(*pluginapi.ResourceAllocationResponse); ok && c.request.ResourceRequests[cpu] == 3 {
					cpus.change(func() { cpus.held[keyOf(c.request)] = cpuset.New(0, 1, 4) })
					allocated.AllocationResult.ResourceAllocation[cpu].AllocationResult = "0-1,4"
				}
			}
		})
		require.ErrorIs(t, n.resize("a", 3), ErrInfeasible)
		n.wait(time.Hour)

		// Such a plugin would keep all three if it were asked for two.
		assert.Len(t, cpus.callsTo(endpoint.MethodRemovePod), 1)
		assert.Equal(t, []string{"2", "3true", "2"}, resizeCalls(cpus))
		held, _ := cpus.unitsHeld("a", mainContainer)
		assert.Equal(t, "0-1", held.String())
		assert.Zero(t, n.runtime.updateCount())
		n.crash("a")
		assert.Equal(t, "0-1", n.cpus("a"))
	})
}
