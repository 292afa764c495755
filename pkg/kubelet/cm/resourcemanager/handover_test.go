package resourcemanager

import (
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// withCPUPlugin runs a test on a node with cgroups, whose cpu plugin sees all containers.
// One that states pushes, names exclusive CPUs and keeps CPU 0; the other is polled, like Katalyst's.
func withCPUPlugin(t *testing.T, states bool, test func(t *testing.T, n *node, cpus *fakePlugin)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir())
		defer n.close()
		n.withKernel()
		n.startKubelet()
		cpus := newFakePlugin(cpu)
		cpus.states, cpus.options.Pushes, cpus.options.PodRequests, cpus.options.AllContainers = states, states, states, true
		n.start(cpus)
		test(t, n, cpus)
	})
}

func withEitherCPUPlugin(t *testing.T, test func(t *testing.T, n *node, cpus *fakePlugin)) {
	t.Helper()
	t.Run("stated", func(t *testing.T) { withCPUPlugin(t, true, test) })
	t.Run("presumed", func(t *testing.T) { withCPUPlugin(t, false, test) })
}

// assertAlone checks that no other running container can be on some CPUs.
func assertAlone(t *testing.T, n *node, owner types.UID, own string) {
	t.Helper()
	cpus, err := cpuset.Parse(own)
	assert.NoError(t, err)
	for name, others := range n.runsOn() {
		if name != string(owner)+"/"+mainContainer {
			assert.Empty(t, others.Intersection(cpus).List(), "%s is on the CPUs of %s", name, owner)
		}
	}
}

func TestNeighboursLeaveBeforeTheOwnerStarts(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		var resumes []func()
		for i := range 10 {
			n.run(newPod(fmt.Sprint("shared", i)))
			resumes = append(resumes, n.runtime.stall(types.UID(fmt.Sprint("shared", i))))
		}
		cpus.on(endpoint.MethodPoll, hang)
		n.onStart = func(spec *v1.Pod, c *fakeContainer) { assertAlone(t, n, spec.UID, c.resources.CpusetCpus) }
		n.run(newPod("owner", "cpu=2"))
		assert.Empty(t, n.eventsOf("owner", notify.Crowded))

		// Stuck updates hold up no other.
		resumes[9]()
		n.wait(3 * time.Second)
		assert.Equal(t, n.kernelCPUs("shared9"), n.cpus("shared9"))
		for _, resume := range resumes[:9] {
			resume()
		}
		cpus.heal()
		n.wait(time.Minute)
		assert.Equal(t, n.kernelCPUs("shared0"), n.cpus("shared0"))
		assertAlone(t, n, "owner", n.cpus("owner"))

		n.remove("owner")
		assert.Equal(t, "0-7", n.kernelCPUs("shared0"))
		assert.Equal(t, "0-7", n.cpus("shared0"))
	})
}

// withBystander runs a test beside a pod named shared, with and without a grant.
func withBystander(t *testing.T, test func(*testing.T, *node)) {
	t.Helper()
	for name, granted := range map[string]bool{"with a grant": true, "with no grant": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNode(t, t.TempDir())
				defer n.close()
				n.withKernel()
				n.startKubelet()
				n.startPlugin(cpu, func(o *state.Options) { o.AllContainers = granted })
				n.run(newPod("shared"))
				test(t, n)
			})
		})
	}
}

func TestTheRuntimeHearsOfMovedNeighboursOnceTheOwnerHasStarted(t *testing.T) {
	for name, c := range map[string]struct{ startTakes, toldAfter time.Duration }{
		"quick start": {enforcer.HeadStart / 2, enforcer.HeadStart / 2},
		"slow start":  {time.Minute, enforcer.HeadStart},
	} {
		t.Run(name, func(t *testing.T) {
			withBystander(t, func(t *testing.T, n *node) {
				n.onCreate = func(*v1.Pod) { time.Sleep(c.startTakes) }
				require.Nil(t, n.add(newPod("owner", "cpu=2")))
				n.wait(c.toldAfter - time.Millisecond)
				assert.Equal(t, 6, cpusOf(n.kernelCPUs("shared")).Size())
				assert.NotEqual(t, n.kernelCPUs("shared"), n.cpus("shared"))
				n.wait(time.Millisecond)
				assert.Equal(t, n.kernelCPUs("shared"), n.cpus("shared"))
			})
		})
	}
}

func TestARestartedKubeletTellsTheRuntimeWhatTheLastHadPutOff(t *testing.T) {
	withBystander(t, func(t *testing.T, n *node) {
		n.onCreate = func(*v1.Pod) { time.Sleep(enforcer.HeadStart / 2) }
		require.Nil(t, n.add(newPod("owner", "cpu=2")))
		require.NotEqual(t, n.kernelCPUs("shared"), n.cpus("shared"))
		// With the pods known before their containers, it first sees the kernel's CPUs, and those are right.
		n.runtime.with(func() { n.runtime.failingLists = true })
		n.restartKubelet()
		n.runtime.with(func() { n.runtime.failingLists = false })
		n.wait(time.Minute)
		assertAlone(t, n, "owner", n.cpus("owner"))
		assert.Equal(t, n.kernelCPUs("shared"), n.cpus("shared"))
	})
}

func TestARunOfOwnersDoesNotKeepTheRuntimeFromBeingTold(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		n.onCreate = func(*v1.Pod) { time.Sleep(time.Minute) }
		for i := range 4 {
			require.Nil(t, n.add(newPod(fmt.Sprint("owner", i), "cpu=1")))
			n.wait(enforcer.HeadStart / 4)
		}
		assert.Equal(t, 4, cpusOf(n.cpus("shared")).Size())
	})
}

func TestTheRuntimeIsNotToldOfAMoveThatWasTakenBack(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, _ *fakePlugin) {
		// The runtime is given four updates at a time.
		const shared, underWay = 10, 4
		var resumes []func()
		for i := range shared {
			n.run(newPod(fmt.Sprint("shared", i)))
			resumes = append(resumes, n.runtime.stall(types.UID(fmt.Sprint("shared", i))))
		}
		require.Nil(t, n.add(newPod("owner", "cpu=2")))
		n.remove("owner")
		for _, resume := range resumes {
			resume()
		}
		n.wait(time.Minute)
		for i := range shared {
			assert.Equal(t, "0-7", n.kernelCPUs(types.UID(fmt.Sprint("shared", i))))
			assert.Equal(t, "0-7", n.cpus(types.UID(fmt.Sprint("shared", i))))
		}
		assert.EqualValues(t, 2*underWay, n.runtime.updateCount())
	})
}

func TestAContainerThatIsBeingCreatedNeverStartsOnATakenCPU(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, _ *fakePlugin) {
		n.onCreate = func(spec *v1.Pod) {
			if spec.Name == "slow" {
				time.Sleep(time.Minute)
			}
		}
		startedOn := make(chan string, 1)
		n.onStart = func(spec *v1.Pod, c *fakeContainer) {
			if spec.Name == "slow" {
				startedOn <- n.runtime.latest(spec.UID, c.name).resources.CpusetCpus
			}
		}
		require.Nil(t, n.add(newPod("slow")))
		n.run(newPod("owner", "cpu=2"))
		n.wait(time.Minute)
		assert.Equal(t, "0-7", n.runtime.latest("slow", mainContainer).birth.CpusetCpus)
		assert.Equal(t, n.cpus("slow"), <-startedOn)
		assertAlone(t, n, "owner", n.cpus("owner"))
	})
}

func TestTheOwnerWaitsForAContainerThatIsStarting(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, _ *fakePlugin) {
		n.onStart = func(spec *v1.Pod, c *fakeContainer) {
			if spec.Name == "slow" {
				time.Sleep(3 * time.Second)
			} else {
				assert.Contains(t, n.runsOn(), "slow/main")
				assertAlone(t, n, spec.UID, c.resources.CpusetCpus)
			}
		}
		require.Nil(t, n.add(newPod("slow")))
		require.Nil(t, n.add(newPod("owner", "cpu=2")))
		n.wait(2 * time.Second)
		assert.Equal(t, notRunning, n.cpus("owner"))
		n.wait(time.Second)
		assert.NotEqual(t, notRunning, n.cpus("owner"))
	})
}

func TestAContainerThatCannotBeMovedDelaysTheOwnerAndIsNamed(t *testing.T) {
	for name, take := range map[string]func(*node){
		"start":  func(n *node) { n.add(newPod("owner", "cpu=3")) },
		"growth": func(n *node) { _ = n.resize("owner", 3) },
	} {
		t.Run(name, func(t *testing.T) {
			withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
				n.run(newPod("stuck"))
				if name == "growth" {
					n.run(newPod("owner", "cpu=1"))
				}
				n.run(newPod("before", "cpu=2"))
				// The update that gives it those CPUs back may take effect at any time.
				resume := n.runtime.stall("stuck")
				n.remove("before")
				take(n)
				n.wait(fence.Patience - time.Millisecond)
				assert.NotEqual(t, "1-3", n.kernelCPUs("owner"))
				n.wait(time.Second)
				assert.Equal(t, "1-3", n.kernelCPUs("owner"))
				require.Len(t, n.eventsOf("owner", notify.Crowded), 1)
				assert.Contains(t, n.eventsOf("owner", notify.Crowded)[0], `container "main" of pod default/stuck could not be moved`)

				resume()
				n.wait(time.Minute)
				assertAlone(t, n, "owner", "1-3")
				assert.Equal(t, "0,4-7", n.cpus("stuck"))
			})
		})
	}
}

func TestTheKubeletsOwnUpdateDoesNotBringBackStoredCPUs(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		n.runtime.with(func() { n.runtime.failingUpdates = 1000 })
		n.run(newPod("owner", "cpu=1"))
		require.Equal(t, "0-7", n.cpus("shared"))
		update := &runtimeapi.LinuxContainerResources{CpuShares: 10}
		require.NoError(t, n.m.Update(n.runtime.latest("shared", mainContainer).id, update, func() error { return nil }))
		assert.Equal(t, "0,2-7", update.CpusetCpus)
	})
}

func TestTheRuntimeIsToldAfterACrashBetweenItAndTheKernel(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		resume := n.runtime.stall("shared")
		n.run(newPod("owner", "cpu=1"))
		n.killKubelet()
		resume()
		require.Equal(t, []string{"0,2-7", "0-7"}, []string{n.kernelCPUs("shared"), n.cpus("shared")})
		n.startKubelet()
		assert.Equal(t, "0,2-7", n.cpus("shared"))
	})
}

func TestATrespasserIsMovedBackAndReported(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		n.run(newPod("owner", "cpu=1"))
		require.NoError(t, os.WriteFile(n.runtime.kernel.file(n.runtime.latest("shared", mainContainer)), []byte("0-7"), 0o644))
		n.wait(auditEvery * period)
		assert.Equal(t, "0,2-7", n.kernelCPUs("shared"))
		assert.Len(t, n.eventsOf("shared", notify.Repaired), 1)
	})
}

func TestATrespasserIsMovedBackBeforeALateOwnerIsCreated(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		owner := newPod("owner", "cpu=1")
		n.run(owner)
		require.NoError(t, os.WriteFile(n.runtime.kernel.file(n.runtime.latest("shared", mainContainer)), []byte("0-7"), 0o644))
		n.wait(fence.LookLasts)
		require.Equal(t, "0-7", n.kernelCPUs("shared"))
		require.NoError(t, n.m.PreCreate(owner, mainContainer, &runtimeapi.LinuxContainerResources{}))
		assert.Equal(t, "0,2-7", n.kernelCPUs("shared"))
	})
}

func TestAPluginMayMeanPresumedCPUsToBeShared(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		cpus.change(func() {
			cpus.edit = func(a *pluginapi.ResourceAllocation) { a.ResourceAllocation[cpu].AllocationResult = "0-1" }
		})
		n.run(newPod("shared"))
		n.run(newPod("same size", "cpu=2"))
		n.run(newPod("another", "cpu=2"))
		assert.Equal(t, []string{"0-1", "0-1", "0-1"}, []string{n.kernelCPUs("shared"), n.kernelCPUs("same size"), n.kernelCPUs("another")})
		for _, pod := range n.m.Status().Pods {
			assert.Empty(t, pod.Containers[0].ExclusiveCpus)
		}
	})
}

func TestAnEphemeralContainerSharesTheMainOnesExclusiveCPUs(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		spec := newPod("owner", "cpu=2")
		spec.Spec.EphemeralContainers = []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug"}}}
		n.run(spec)
		assert.Equal(t, "1-2", n.runsOn()["owner/debug"].String())
		for _, container := range n.m.Status().Pods[0].Containers {
			assert.Equal(t, "1-2", container.ExclusiveCpus, container.Name)
		}
		assert.Len(t, n.m.Status().Pods[0].Containers, 2)
	})
}

func TestAFinishedInitContainerOwnsNothing(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("shared"))
		spec := newPod("job", "cpu=0")
		spec.Spec.InitContainers = []v1.Container{newContainer("init", "cpu=3")}
		n.run(spec)
		cpus.change(func() { delete(cpus.held, endpoint.Key{Pod: "job", Container: "init"}) })
		n.wait(10 * time.Minute)
		assert.Equal(t, "0-7", n.kernelCPUs("shared"))
	})
}

func TestOnlyOneOfTwoOwnersOfACPUStarts(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.onCreate = func(spec *v1.Pod) {
			if spec.Name == "first" {
				time.Sleep(50 * time.Second)
			}
		}
		require.Nil(t, n.add(newPod("first", "cpu=1")))
		cpus.change(func() {
			cpus.edit = func(a *pluginapi.ResourceAllocation) {
				info := a.ResourceAllocation[cpu]
				for key := range info.Annotations {
					info.AllocationResult, info.Annotations[key] = "1", "1"
				}
			}
		})
		require.Nil(t, n.add(newPod("second", "cpu=1")))
		n.wait(10 * time.Minute)
		assertAlone(t, n, "second", "1")
	})
}

func TestOwnersThatTradePlacesDoNotWaitForEachOther(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("a", "cpu=1"))
		n.run(newPod("b", "cpu=1"))
		cpus.change(func() {
			a, b := endpoint.Key{Pod: "a", Container: mainContainer}, endpoint.Key{Pod: "b", Container: mainContainer}
			cpus.held[a], cpus.held[b] = cpus.held[b], cpus.held[a]
		})
		n.wait(time.Second)
		assert.Equal(t, []string{"2", "1"}, []string{n.kernelCPUs("a"), n.kernelCPUs("b")})
		assert.Equal(t, []string{"2", "1"}, []string{n.cpus("a"), n.cpus("b")})
	})
}
