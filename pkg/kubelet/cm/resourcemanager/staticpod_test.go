package resourcemanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func newStaticPod(name string, requests ...string) *v1.Pod {
	spec := newPod(name, requests...)
	spec.Annotations["kubernetes.io/config.source"] = "file"
	return spec
}

func TestStaticPodOutlastsAnOutage(t *testing.T) {
	hangIn := func(method string) func(*node, *fakePlugin) {
		return func(n *node, f *fakePlugin) { f.on(method, hang); n.start(f) }
	}
	for name, tc := range map[string]struct {
		outage func(*node, *fakePlugin)
		wait   time.Duration
	}{
		"not yet registered": {outage: func(*node, *fakePlugin) {}},
		"never registered":   {outage: func(n *node, _ *fakePlugin) { n.wait(time.Hour) }},
		"down":               {outage: func(n *node, f *fakePlugin) { n.kill(n.start(f)) }},
		"no checkpoint":      {outage: func(n *node, f *fakePlugin) { n.start(f); n.diskFails.Store(true) }},
		"hung in hints":      {hangIn(endpoint.MethodHints), policy.StaticPodPatience},
		"hung in Allocate":   {hangIn(endpoint.MethodAllocate), policy.StaticPodPatience},
		"hung in a poll":     {hangIn(endpoint.MethodPoll), policy.StaticPodPatience},
	} {
		for _, onFailure := range []FailurePolicy{PolicyWait, PolicyReject} {
			t.Run(name+"/"+string(onFailure), func(t *testing.T) {
				scenario(t, withPolicy(cpu, onFailure), func(t *testing.T, n *node) {
					cpus := newFakePlugin(cpu)
					tc.outage(n, cpus)
					added := time.Now()
					require.Nil(t, n.add(newStaticPod("balancer", "cpu=1")))
					n.wait(time.Until(added.Add(tc.wait)))
					assert.Empty(t, n.cpus("balancer"))
					assert.NotEmpty(t, n.eventsOf("balancer", notify.Ignored))

					dedicated := newStaticPod("dedicated", "cpu=1")
					dedicated.Annotations[pluginapi.AnnotationQoSLevel] = pluginapi.QoSLevelDedicated
					require.Nil(t, n.add(dedicated))
					// Within one call's deadline, after which a failed poll no longer holds pods up.
					n.wait(time.Second)
					assert.Equal(t, notRunning, n.cpus("dedicated"))
					n.wait(5 * time.Minute)
					assert.Nil(t, n.failure("dedicated"))

					cpus.heal()
					n.diskFails.Store(false)
					n.start(cpus)
					n.wait(time.Minute)
					assert.ElementsMatch(t, []string{"0", "1"}, []string{n.cpus("balancer"), n.runtime.latest("dedicated", mainContainer).birth.CpusetCpus})
				})
			})
		}
	}
}

func TestStaticPodIsPinnedFromBirthByAHealthyPlugin(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.on(endpoint.MethodAllocate, delay(admissionBudget+time.Second))
		require.Nil(t, n.add(newStaticPod("slow", "cpu=1")))
		n.wait(period)
		cpus.heal()
		n.run(newStaticPod("quick", "cpu=1"))
		assert.Equal(t, "0", n.runtime.latest("slow", mainContainer).birth.CpusetCpus)
		assert.Equal(t, "1", n.runtime.latest("quick", mainContainer).birth.CpusetCpus)

		cpus.on(endpoint.MethodAllocate, refuse)
		assert.NotNil(t, n.add(newStaticPod("refused", "cpu=1")), "a refusal is no outage")
	})
}

func TestStaticPodComesBackAfterARebootWithNoPlugin(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.startPlugin("example.com/everyone", seeingAll)
		n.run(newStaticPod("balancer", "cpu=1"))
		n.powerOff()
		n.startKubelet()
		assert.Empty(t, n.cpus("balancer"))
		n.start(cpus)
		assert.Equal(t, "0", n.cpus("balancer"))
	})
}

func TestStaticPodWaitsForADeviceButNeverFails(t *testing.T) {
	scenario(t, withPolicy(nic, PolicyReject), func(t *testing.T, n *node) {
		require.Nil(t, n.add(newStaticPod("a", nic+"=1")))
		n.wait(time.Hour)
		assert.False(t, n.runtime.running("a"))
		n.startPlugin(nic)
		assert.True(t, n.runtime.running("a"))
	})
}

func TestRejectGivesPluginsTimeToRegister(t *testing.T) {
	policies := func(c *Config) {
		c.Settings.FailurePolicies = map[string]string{cpu: string(PolicyReject), nic: string(PolicyReject)}
	}
	scenario(t, policies, func(t *testing.T, n *node) {
		start := time.Now()
		require.Nil(t, n.add(newPod("served", "cpu=1")))
		require.Nil(t, n.add(newPod("unserved", nic+"=1")))
		n.wait(policy.RegistrationGrace / 2)
		_, cpus := n.startPlugin(cpu)
		assert.Equal(t, "0", n.cpus("served"))
		n.kill(cpus)
		assert.NotNil(t, n.add(newPod("late", "cpu=1")), "the plugin has had its chance")

		assert.Nil(t, n.failure("unserved"))
		n.wait(time.Until(start.Add(policy.RegistrationGrace)))
		assert.Equal(t, &Rejection{Reason: ReasonUnavailable, Message: `resource plugin "example.com/nic" is not connected`}, n.failure("unserved"))
	})
}
