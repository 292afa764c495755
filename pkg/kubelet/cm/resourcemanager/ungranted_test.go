package resourcemanager

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
)

// pinAtCreation stands for the static CPU manager, or an NRI plugin.
func pinAtCreation(n *node, pod, cpus string) {
	n.onStart = func(spec *v1.Pod, c *fakeContainer) {
		if spec.Name == pod {
			n.runtime.with(func() { c.resources.CpusetCpus = cpus })
		}
	}
}

func critical(spec *v1.Pod) *v1.Pod {
	spec.Spec.PriorityClassName = "system-node-critical"
	return spec
}

func TestAContainerWithNoGrantStaysOffExclusiveCPUs(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("owner", "cpu=2"))
		n.kill(n.liveInstances()[0])
		n.restartKubelet()
		n.run(critical(newPod("critical", "cpu=100m")))
		assertAlone(t, n, "owner", n.cpus("owner"))
		assert.Equal(t, n.kernelCPUs("critical"), n.runtime.latest("critical", mainContainer).birth.CpusetCpus)
		assert.Equal(t, 6, n.runsOn()["critical/main"].Size())

		// Only the plugin can widen its defaults.
		n.remove("owner")
		assert.Equal(t, map[bool]string{true: "0,3-7", false: "0-7"}[cpus.states], n.kernelCPUs("critical"))
	})
}

func TestACriticalPodIsBornOnTheCPUsThatItPreempts(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("low", "cpu=4"))
		cpus.on(endpoint.MethodRemovePod, delay(time.Second))
		// The handler that preempts comes after the manager's.
		spec := critical(newPod("critical", "cpu=4"))
		n.preempt = func() { n.remove("low") }
		require.Nil(t, n.add(spec))
		n.wait(2 * time.Second)
		assert.Equal(t, "4-7", n.runtime.latest("critical", mainContainer).birth.CpusetCpus)
	})
}

func TestTheStaticManagersContainersAreLeftAlone(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("old", "cpu=2"))
		n.powerOff()
		n.remove("old")
		staticCPUManager(&n.config)
		n.startKubelet()
		n.wait(time.Minute)
		pinAtCreation(n, "static", "4-5")
		n.run(guaranteed(newPod("static", "cpu=2")))
		assert.Equal(t, "4-5", n.kernelCPUs("static"))
		assert.Equal(t, "4-5", n.cpus("static"))
	})
}

func TestAContainerThatSomethingElsePinnedIsNotWidened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir())
		defer n.close()
		n.withKernel()
		n.startKubelet()
		n.startPlugin(cpu)
		pinAtCreation(n, "nri", "7")
		n.run(newPod("nri"))
		require.Equal(t, "7", n.kernelCPUs("nri"))
		n.run(newPod("owner", "cpu=2"))
		assert.Equal(t, "7", n.kernelCPUs("nri"))
		pinAtCreation(n, "later", "6")
		n.run(newPod("later"))
		n.remove("owner")
		assert.Equal(t, []string{"7", "6"}, []string{n.kernelCPUs("nri"), n.kernelCPUs("later")})
	})
}

func TestAContainerWithNoGrantGetsNoOfflineCPU(t *testing.T) {
	system := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(system, "cpu"), 0o700))
	online := func(list string) {
		require.NoError(t, os.WriteFile(filepath.Join(system, "cpu/online"), []byte(list), 0o600))
	}
	online("0-7")
	scenario(t, func(c *Config) { c.System = os.DirFS(system); c.AllowCPUs = func(cpuset.CPUSet) error { return nil } }, func(t *testing.T, n *node) {
		_, instance := n.startPlugin(cpu)
		n.run(newPod("owner", "cpu=2"))
		n.kill(instance)
		online("0-6")
		n.wait(10 * time.Minute)
		n.run(critical(newPod("plugin")))
		assert.Equal(t, "2-6", n.runtime.latest("plugin", mainContainer).birth.CpusetCpus)
	})
}

func TestAContainerWithNoGrantGetsItsCPUsBackAfterAKubeletRestart(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.run(newPod("bystander"))
		n.run(newPod("owner", "cpu=2"))
		n.restartKubelet()
		assert.Equal(t, "2-7", n.cpus("bystander"))
		n.remove("owner")
		assert.Equal(t, "0-7", n.cpus("bystander"))
	})
}
