package resourcemanager

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func (n *node) startGPUPlugin() (*fakePlugin, *instance) {
	plugin := newFakePlugin(gpuMemory)
	plugin.associated = []string{gpu}
	return plugin, n.start(plugin)
}

func (n *node) gpusOf(uid types.UID) []string { return n.gpus.Held(uid, mainContainer, gpu) }

func methodsFor(f *fakePlugin, uid types.UID) (methods []string) {
	for _, c := range f.callsTo("") {
		if c.uid == uid && c.method != endpoint.MethodPlacements {
			methods = append(methods, c.method)
		}
	}
	return methods
}

func TestPluginChoosesDevices(t *testing.T) {
	for _, scope := range []string{"container", align.ScopePod} {
		scenario(t, func(c *Config) { c.TopologyScope = scope }, func(t *testing.T, n *node) {
			n.startPlugin(cpu)
			plugin, _ := n.startGPUPlugin()
			n.run(newPod("both", "cpu=1", gpu+"=1", gpuMemory+"=1"))
			assert.Equal(t, []string{"gpu1"}, n.gpusOf("both"))
			assert.Equal(t, []string{endpoint.MethodHints, endpoint.MethodDeviceHints, endpoint.MethodAllocateDevice, endpoint.MethodAllocate}, methodsFor(plugin, "both"))
			assert.Equal(t, map[string]float64{gpu: 1, gpuMemory: 1}, plugin.callsTo(endpoint.MethodHints)[0].request.ResourceRequests)

			// Node 0 has the CPU, and only node 1 has two GPUs left.
			n.run(newPod("alone", "cpu=1", gpu+"=2"))
			assert.Equal(t, []string{"gpu2", "gpu3"}, n.gpusOf("alone"))
			assert.Equal(t, "4", n.cpus("alone"))
			n.remove("alone")
			assert.Equal(t, []string{endpoint.MethodDeviceHints, endpoint.MethodAllocateDevice, endpoint.MethodRemovePod}, methodsFor(plugin, "alone"))

			var accompanying []string
			for _, c := range plugin.callsTo(endpoint.MethodAllocateDevice) {
				accompanying = append(accompanying, c.message.(*pluginapi.AssociatedDeviceRequest).AccompanyResourceName)
			}
			assert.Equal(t, []string{gpuMemory, ""}, accompanying)
		})
	}
}

func TestDeviceHintsMoveTheCPUs(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		plugin, _ := n.startGPUPlugin()
		plugin.change(func() {
			plugin.deviceHints = &pluginapi.ListOfTopologyHints{Hints: []*pluginapi.TopologyHint{{Nodes: []uint64{1}, Preferred: true}}}
		})
		n.run(newPod("a", "cpu=1", gpu+"=1", gpuMemory+"=1"))
		assert.Equal(t, []string{"gpu3"}, n.gpusOf("a"))
		assert.Equal(t, "4", n.cpus("a"))
	})
}

func TestContainersReuseAnInitContainersDevices(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startGPUPlugin()
		spec := newPod("a", gpu+"=1")
		spec.Spec.InitContainers = []v1.Container{newContainer("init", gpu+"=1")}
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("second", gpu+"=1"))
		n.run(spec)
		assert.Equal(t, []string{"gpu1"}, n.gpus.Held("a", "init", gpu))
		assert.Equal(t, []string{"gpu1"}, n.gpusOf("a"))
		assert.Equal(t, []string{"gpu0"}, n.gpus.Held("a", "second", gpu))
	})
}

func TestPluginIsToldOfDevicesOnlyWhenTheyChange(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		plugin, _ := n.startGPUPlugin()
		health := func() (all []string) {
			n.wait(period)
			plugin.change(func() {
				for _, d := range plugin.known {
					all = append(all, d.Health)
				}
			})
			return all
		}
		n.run(newPod("a", gpu+"=1"))
		assert.Equal(t, slices.Repeat([]string{"Healthy"}, 4), health())
		n.gpus.with(func() { n.gpus.devices[3].Healthy = false })
		assert.Equal(t, []string{"Healthy", "Healthy", "Healthy", "Unhealthy"}, health())
		n.gpus.with(func() { n.gpus.devices = nil })
		assert.Equal(t, slices.Repeat([]string{"Unhealthy"}, 4), health())
		n.wait(time.Hour)
		assert.Len(t, plugin.callsTo(endpoint.MethodUpdateDevices), 3)
	})
}

func TestPluginKnowsAllOfItsDevicesBeforeItChoosesAny(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		plugin := newFakePlugin(gpuMemory)
		plugin.associated = []string{gpu, rdma}
		n.start(plugin)
		n.gpus.with(func() { n.gpus.unused = map[string][]device.Device{rdma: {{ID: "nic0", Healthy: true}}} })
		n.run(newPod("a", gpu+"=1"))

		calls := plugin.callsTo("")
		asked := slices.IndexFunc(calls, func(c call) bool { return c.method == endpoint.MethodDeviceHints })
		assert.True(t, slices.ContainsFunc(calls[:asked], func(c call) bool {
			update, _ := c.message.(*pluginapi.UpdateAllocatableAssociatedDevicesRequest)
			return update.GetDeviceName() == rdma
		}))
	})
}

func TestRefusedPodHoldsNoDevice(t *testing.T) {
	choosing := func(ids ...string) func(*node, *fakePlugin) {
		return func(_ *node, f *fakePlugin) {
			f.change(func() {
				f.after = func(_ call, reply any) {
					if choice, ok := reply.(*pluginapi.AssociatedDeviceAllocationResponse); ok {
						choice.AllocationResult.AllocatedDevices = ids
					}
				}
			})
		}
	}
	for name, tc := range map[string]struct {
		fault           func(*node, *fakePlugin)
		reason, message string
	}{
		"no choice":       {choosing(), ReasonInvalidAnswer, "it chose 0 of example.com/gpu"},
		"too many":        {choosing("gpu0", "gpu2"), ReasonInvalidAnswer, "it chose 2 of example.com/gpu"},
		"another pod's":   {choosing("gpu1"), ReasonInvalidAnswer, `"gpu1" was not among the available`},
		"unknown":         {choosing("x\ny"), ReasonInvalidAnswer, `"x\ny" was not among the available`},
		"on another node": {choosing("gpu3"), ReasonInvalidAnswer, "is on NUMA nodes {1}, and the container is bound to {0}"},
		"hints refused":   {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodDeviceHints, refuse) }, ReasonRefused, "not today"},
		"choice refused":  {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodAllocateDevice, refuse) }, ReasonRefused, "not today"},
		"memory refused":  {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodAllocate, refuse) }, ReasonRefused, "not today"},
		"not prepared":    {func(n *node, _ *fakePlugin) { n.gpus.with(func() { n.gpus.assignErr = errors.New("no driver") }) }, ReasonRefused, "chose: no driver"},
		"none free": {func(n *node, _ *fakePlugin) {
			n.run(newPod("second", gpu+"=2"))
			n.run(newPod("third", gpu+"=1"))
		}, ReasonRefused, "1 of example.com/gpu are requested, and 0 are available"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				plugin, _ := n.startGPUPlugin()
				n.run(newPod("first", gpu+"=1"))
				tc.fault(n, plugin)
				rejection := n.add(newPod("a", gpu+"=1", gpuMemory+"=1"))
				require.NotNil(t, rejection)
				assert.Equal(t, tc.reason, rejection.Reason)
				assert.Contains(t, rejection.Message, tc.message)
				assert.Empty(t, n.gpusOf("a"))
				assert.NotContains(t, plugin.holders(), types.UID("a"))
			})
		})
	}
}

func TestFailurePolicyDecidesAboutDevices(t *testing.T) {
	down := func(policy FailurePolicy, test func(t *testing.T, n *node, plugin *fakePlugin)) {
		t.Run(string(policy), func(t *testing.T) {
			scenario(t, withPolicy(gpuMemory, policy), func(t *testing.T, n *node) {
				plugin, process := n.startGPUPlugin()
				n.kill(process)
				// The kubelet must know whose devices they are without the plugin.
				n.restartKubelet()
				n.wait(time.Minute)
				test(t, n, plugin)
			})
		})
	}
	down(PolicyWait, func(t *testing.T, n *node, plugin *fakePlugin) {
		require.Nil(t, n.add(newPod("a", gpu+"=1")))
		assert.Empty(t, n.gpusOf("a"))
		assert.False(t, n.runtime.running("a"))
		n.start(plugin)
		n.wait(time.Second)
		assert.Equal(t, []string{"gpu1"}, n.gpusOf("a"))
		assert.True(t, n.runtime.running("a"))
	})
	down(PolicyReject, func(t *testing.T, n *node, _ *fakePlugin) {
		assert.Equal(t, ReasonUnavailable, n.add(newPod("a", gpu+"=1")).Reason)
		assert.Empty(t, n.gpusOf("a"))
	})
	down(PolicyIgnore, func(t *testing.T, n *node, plugin *fakePlugin) {
		n.run(newPod("a", gpu+"=1"))
		assert.Equal(t, []string{"gpu0"}, n.gpusOf("a"))
		n.start(plugin)
		n.wait(time.Second)
		told := plugin.callsTo(endpoint.MethodAllocateDevice)[0].message.(*pluginapi.AssociatedDeviceRequest).DeviceRequest[0]
		assert.Equal(t, []string{"gpu0"}, told.AvailableDevices)
		assert.Equal(t, []string{"gpu0"}, n.checkpoint().Pods["a"].Containers[mainContainer].Grants[gpuMemory].Devices[gpu])
	})
}

func TestPodThatStartsWithoutAChoiceStillGetsDevices(t *testing.T) {
	scenario(t, withPolicy(gpuMemory, PolicyIgnore), func(t *testing.T, n *node) {
		plugin, _ := n.startGPUPlugin()
		plugin.on(endpoint.MethodAllocateDevice, hang)
		require.Nil(t, n.add(newPod("a", gpu+"=1")))
		n.wait(time.Minute)
		assert.True(t, n.runtime.running("a"))
		assert.Equal(t, []string{"gpu0"}, n.gpusOf("a"))
	})
}

func TestPluginIsToldOfDevicesThatAPodGotWithoutIt(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		plugin, _ := n.startGPUPlugin()
		plugin.change(func() {
			// As Katalyst does, it repeats its choice until the pod is released.
			plugin.onRemove = func(types.UID) { plugin.heal() }
			plugin.after = func(_ call, reply any) {
				if choice, ok := reply.(*pluginapi.AssociatedDeviceAllocationResponse); ok {
					choice.AllocationResult.AllocatedDevices = []string{"gpu1"}
				}
			}
		})
		plugin.on(endpoint.MethodAllocateDevice, delay(5*time.Second))
		spec := newPod("a", gpu+"=1")
		spec.Spec.PriorityClassName = "system-node-critical"
		n.run(spec)
		n.wait(time.Minute)
		assert.Equal(t, []string{"gpu0"}, n.gpusOf("a"))
		assert.Equal(t, []string{"gpu0"}, n.checkpoint().Pods["a"].Containers[mainContainer].Grants[gpuMemory].Devices[gpu])
	})
}

func TestSlowDevicePluginHoldsUpOnlyItsOwnPods(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.gpus.preparing = 20 * time.Second
		n.startPlugin(cpu)
		n.startGPUPlugin()
		require.Nil(t, n.add(newPod("slow", "cpu=1", gpu+"=1")))
		n.run(newPod("other", "cpu=1"))
		assert.False(t, n.runtime.running("slow"))
		n.wait(20 * time.Second)
		assert.True(t, n.runtime.running("slow"))
	})
}

func TestPodWaitsForTheDevicePlugin(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		devices := n.gpus.List(gpu)
		n.gpus.with(func() { n.gpus.devices = nil })
		n.startGPUPlugin()
		require.Nil(t, n.add(newPod("a", gpu+"=1")))
		assert.Contains(t, n.eventsOf("a", notify.Waiting)[0], "no device plugin offers a healthy example.com/gpu")
		n.gpus.with(func() { n.gpus.devices = devices })
		n.wait(time.Second)
		assert.True(t, n.runtime.running("a"))
	})
}

func TestChoiceOfDevicesIsKept(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		plugin, _ := n.startGPUPlugin()
		n.run(newPod("a", gpu+"=1"))

		n.gpus.with(func() { clear(n.gpus.held) })
		n.restartKubelet()
		n.crash("a")
		assert.Equal(t, []string{"gpu1"}, n.gpusOf("a"), "after the device manager has lost its record")
		assert.Len(t, plugin.callsTo(endpoint.MethodAllocateDevice), 1)

		n.powerOff()
		n.startKubelet()
		n.start(plugin)
		n.wait(time.Second)
		assert.True(t, n.runtime.running("a"))
		told := plugin.callsTo(endpoint.MethodAllocateDevice)[1].message.(*pluginapi.AssociatedDeviceRequest).DeviceRequest[0]
		assert.Equal(t, []string{"gpu1"}, told.AvailableDevices, "after a reboot")
	})
}

func TestDevicesStayWithTheFirstPlugin(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startGPUPlugin()
		second := newFakePlugin(nic)
		second.associated = []string{gpu, "cpu"}
		n.start(second)
		n.run(newPod("a", gpu+"=1"))
		assert.Empty(t, methodsFor(second, "a"))
		assert.Len(t, n.eventsOf("node", notify.NameConflict), 1)
		assert.Len(t, n.eventsOf("node", notify.Unsupported), 1)
	})
}

func TestAPluginThatCalledRegisterStillChoosesDevicesAfterAKubeletRestart(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		plugin, i := n.startGPUPlugin()
		i.direct = true
		n.m.DeregisterPlugin(gpuMemory, i.socket)
		require.NoError(t, n.m.Register(t.Context(), &pluginapi.RegisterRequest{
			ResourceName: gpuMemory, Version: pluginapi.Version, Endpoint: filepath.Base(i.socket),
			Options: &pluginapi.ResourcePluginOptions{AssociatedDevices: []string{gpu}},
		}))
		n.restartKubelet()
		n.run(newPod("a", gpu+"=1"))
		assert.Contains(t, methodsFor(plugin, "a"), endpoint.MethodAllocateDevice)
	})
}
