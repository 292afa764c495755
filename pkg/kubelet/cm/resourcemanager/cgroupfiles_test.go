package resourcemanager

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

type cgroupFiles = map[string]string

// setFiles makes a plugin report these cgroup v2 files, and no others, for every container.
func (f *fakePlugin) setFiles(files cgroupFiles) {
	f.change(func() {
		f.edit = func(a *pluginapi.ResourceAllocation) {
			for file, value := range files {
				a.ResourceAllocation[file] = &pluginapi.ResourceAllocationInfo{OciPropertyName: "Unified/" + file, AllocationResult: value}
			}
		}
	})
}

func TestFilesFollowTheRulesOfOtherValues(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		cpus.setFiles(cgroupFiles{"memory.high": "1M", "pids.max": "10"})
		n.run(newPod("a", "cpu=1"))
		assert.Equal(t, cgroupFiles{"memory.high": "1048576", "pids.max": "10"}, n.runtime.latest("a", mainContainer).birth.Unified)

		cpus.setFiles(cgroupFiles{"pids.max": "20"})
		n.wait(period)
		kept := cgroupFiles{"memory.high": "1048576", "pids.max": "20"}
		assert.Equal(t, kept, n.runtime.latest("a", mainContainer).resources.Unified)

		own := &runtimeapi.LinuxContainerResources{Unified: cgroupFiles{"memory.high": "max"}}
		require.NoError(t, n.m.Update("id000001", own, func() error { return nil }))
		assert.Equal(t, kept, own.Unified)

		n.restartKubelet()
		n.wait(3 * auditEvery * period)
		assert.Equal(t, 1, n.runtime.updateCount())

		n.runtime.with(func() { n.runtime.containers[0].resources.Unified["memory.high"] = "max" })
		n.wait(2 * auditEvery * period)
		assert.Equal(t, kept, n.runtime.latest("a", mainContainer).resources.Unified)
		assert.Len(t, n.eventsOf("a", notify.Repaired), 1)

		n.crash("a")
		assert.Equal(t, kept, n.runtime.latest("a", mainContainer).birth.Unified)
	})
}

func TestPluginsShareAFileBySetting(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		nics, _ := n.startPlugin(nic, pushing)
		cpus.setFiles(cgroupFiles{"io.max": "8:0 wbps=100"})
		nics.setFiles(cgroupFiles{"io.max": "8:0 rbps=200"})
		n.run(newPod("a", "cpu=1", nic+"=1"))
		both := cgroupFiles{"io.max": "8:0 rbps=200 wbps=100"}
		assert.Equal(t, both, n.runtime.latest("a", mainContainer).birth.Unified)

		nics.setFiles(cgroupFiles{"io.max": "8:0 rbps=200 wbps=300"})
		n.wait(period)
		assert.Equal(t, both, n.runtime.latest("a", mainContainer).resources.Unified)
		require.Len(t, n.eventsOf("a", ReasonInvalidAnswer), 1)
		assert.Contains(t, n.eventsOf("a", ReasonInvalidAnswer)[0], `which resource plugin "cpu" sets to 8:0 wbps=100`)
	})
}

func TestAContainerThatStartsIdleHasNoSharesUntilItWakes(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		cpus.setFiles(cgroupFiles{"cpu.idle": "1"})
		n.run(newPod("a", "cpu=2"))
		assert.Zero(t, n.runtime.latest("a", mainContainer).birth.CpuShares)
		assert.True(t, n.m.SetsCPUShares("a", mainContainer), "the pod's status must not go by them")

		cpus.setFiles(cgroupFiles{"cpu.idle": "0"})
		n.wait(period)
		assert.EqualValues(t, 2048, n.runtime.latest("a", mainContainer).resources.CpuShares)
	})
}

func TestFilesWaitUntilARestartedKubeletKnowsThePodsCgroup(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		cpus.setFiles(cgroupFiles{"cpu.idle": "0"})
		n.run(newPod("a", "cpu=1"))

		n.with(func() { n.apiServerAway = true })
		n.restartKubelet()
		cpus.setFiles(cgroupFiles{"cpu.idle": "1"})
		n.wait(period)
		assert.Zero(t, n.runtime.updateCount())

		n.reachAPIServer()
		n.wait(period)
		assert.Equal(t, 1, n.runtime.updateCount())
	})
}
