package resourcemanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func staticCPUManager(c *Config) {
	c.ReservedProperties = map[string]string{pluginapi.PropertyCpusetCpus: "static CPU manager (cpuManagerPolicy)"}
}

func staticMemoryManager(c *Config) {
	c.ReservedProperties = map[string]string{pluginapi.PropertyCpusetMems: "static memory manager (memoryManagerPolicy)"}
}

func TestCPUPluginStandsByUntilTheStaticManagerIsOff(t *testing.T) {
	for _, onFailure := range []FailurePolicy{PolicyWait, PolicyReject} {
		t.Run(string(onFailure), func(t *testing.T) {
			scenario(t, func(c *Config) { staticCPUManager(c); withPolicy(cpu, onFailure)(c) }, func(t *testing.T, n *node) {
				n.wait(policy.RegistrationGrace)
				n.run(newPod("before", "cpu=1"))
				assert.Equal(t, []string{
					`Resource plugin "cpu" stands by and allocates nothing, because the kubelet's static CPU manager (cpuManagerPolicy) sets CpusetCpus. Turn that manager off for the plugin to take over`,
				}, n.eventsOf("node", notify.StandingBy))

				cpus := newFakePlugin(cpu)
				cpus.held[endpoint.Key{Pod: "before", Container: mainContainer}] = unitsOf(1)
				cpus.setProperty(pluginapi.PropertyCPUQuota, "-1")
				n.start(cpus)
				n.run(newPod("after", "cpu=9"))
				require.NoError(t, n.resize("after", 1))
				n.wait(time.Minute)
				assert.Empty(t, cpus.callsTo(endpoint.MethodHints))
				assert.Empty(t, cpus.holders())
				assert.Zero(t, n.runtime.latest("after", mainContainer).resources.CpuQuota)
				assert.Empty(t, n.m.View().Allocatable.Resources)
				assert.Contains(t, n.m.Status().Resources[0].StandingBy, "cpuManagerPolicy")

				n.config.ReservedProperties = nil
				n.restartKubelet()
				n.wait(period)
				assert.Equal(t, []string{"0", "1"}, []string{n.cpus("before"), n.cpus("after")})
				assert.Len(t, n.m.View().Allocatable.Resources, 1)
				assert.Empty(t, n.m.Status().Resources[0].StandingBy)
			})
		})
	}
}

func TestOnlyTheStaticManagersResourcesStandBy(t *testing.T) {
	scenario(t, staticMemoryManager, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		memory, _ := n.startPlugin("memory")
		pages, _ := n.startPlugin("hugepages-2Mi")
		n.run(newPod("a", "cpu=1", "memory=1Gi", "hugepages-2Mi=2Mi"))
		assert.Equal(t, "0", n.cpus("a"))
		assert.Empty(t, append(memory.holders(), pages.holders()...))
		assert.Len(t, n.eventsOf("node", notify.StandingBy), 2)
	})
}

func TestPluginOfAnotherNameStandsByOnceItSetsACpuset(t *testing.T) {
	for name, reveal := range map[string]func(*node, *fakePlugin){
		"in Allocate": func(n *node, f *fakePlugin) { f.setProperty(pluginapi.PropertyCpusetMems, "0") },
		"in a poll":   func(n *node, f *fakePlugin) { f.setProperty(pluginapi.PropertyCpusetMems, "0"); n.wait(period) },
		"in a resize": func(n *node, f *fakePlugin) {
			f.setProperty(pluginapi.PropertyCpusetMems, "0")
			spec := n.activePods()[0].DeepCopy()
			spec.Spec.Containers[0] = newContainer(mainContainer, "cpu=1", nic+"=2")
			assert.ErrorContains(n.t, n.m.Resize(n.ctx, spec), "stand by")
			assert.NoError(n.t, n.m.Resize(n.ctx, spec))
		},
		"in the checkpoint": func(n *node, f *fakePlugin) {
			n.config.ReservedProperties = nil
			n.restartKubelet()
			f.setProperty(pluginapi.PropertyCpusetMems, "0")
			n.wait(2 * period)
			n.powerOff()
			staticMemoryManager(&n.config)
			n.startKubelet()
			assert.NotEmpty(n.t, n.m.Status().Resources[1].StandingBy)
			n.start(f)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, staticMemoryManager, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				nics, _ := n.startPlugin(nic)
				n.run(newPod("earlier", "cpu=1", nic+"=1"))
				require.Equal(t, []types.UID{"earlier"}, nics.holders())
				reveal(n, nics)
				if len(n.liveInstances()) == 1 {
					n.start(cpus)
				}

				n.run(newPod("a", "cpu=1", nic+"=1"))
				n.wait(time.Minute)
				c := n.runtime.latest("a", mainContainer)
				assert.Equal(t, []string{"1", ""}, []string{c.birth.CpusetCpus, c.resources.CpusetMems})
				assert.Len(t, c.entries, 1)
				assert.Empty(t, nics.holders())
				assert.Empty(t, n.eventsOf("a", notify.Waiting))
				assert.Contains(t, n.eventsOf("node", notify.StandingBy)[0], "memoryManagerPolicy")
				assert.Len(t, n.m.View().Allocatable.Resources, 1)
				assert.Equal(t, "8", n.capacity(nic), "without it, pods that request the resource would fail")

				nics.heal()
				n.start(nics)
				assert.Equal(t, []types.UID{"a", "earlier"}, nics.holders(), "a new instance gets a new chance")
			})
		})
	}
}
