package resourcemanager

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func guaranteed(spec *v1.Pod) *v1.Pod {
	spec.Status.QOSClass = v1.PodQOSGuaranteed
	return spec
}

// refuseAllocate refuses some pods.
func refuseAllocate(f *fakePlugin, names ...string) {
	f.on(endpoint.MethodAllocate, func(ctx context.Context, c call) error {
		if slices.Contains(names, c.request.PodName) {
			return refuse(ctx, c)
		}
		return nil
	})
}

func lastAllocate(t *testing.T, f *fakePlugin, name string) (last call) {
	t.Helper()
	for _, c := range f.callsTo(endpoint.MethodAllocate) {
		if c.request.PodName == name {
			last = c
		}
	}
	require.NotNil(t, last.request)
	return last
}

func TestNothingIsWidenedOntoAGrantThatAPluginHasLost(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("shared"))
		n.run(newPod("owner", "cpu=2"))
		own := n.cpus("owner")
		refuseAllocate(cpus, "owner")
		cpus.forget()
		n.wait(time.Minute)
		n.run(newPod("late"))
		assertAlone(t, n, "owner", own)

		require.Nil(t, n.add(newPod("rival", "cpu=2")))
		n.wait(time.Minute)
		assert.Equal(t, notRunning, n.cpus("rival"))
		assert.Contains(t, n.eventsOf("rival", notify.Crowded)[0], "still exclusive to another pod and in use by container \"main\" of pod default/owner")
		n.remove("owner")
		n.wait(2 * workerBackoff)
		assert.Equal(t, own, n.cpus("rival"))
	})
}

func TestAPluginIsToldWhereContainersRun(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *node){
		"its own state": func(*testing.T, *node) {},
		"the checkpoint too": func(t *testing.T, n *node) {
			require.NoError(t, os.Remove(filepath.Join(n.config.Dir, state.FileName)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
				n.run(newPod("shared"))
				n.run(guaranteed(newPod("owner", "cpu=2")))
				n.killKubelet()
				cpus.forget()
				lose(t, n)
				refuseAllocate(cpus, "owner")
				// The API server gives the pods one at a time.
				n.with(func() { n.apiServerAway = true })
				n.startKubelet()
				n.admit(n.pods["shared"])
				n.wait(time.Minute)
				assertAlone(t, n, "owner", "1-2")
				n.reachAPIServer()
				n.run(newPod("late"))
				n.wait(time.Minute)

				assertAlone(t, n, "owner", "1-2")
				assert.Equal(t, "1-2", n.kernelCPUs("owner"))
				assert.Equal(t, "1-2", lastAllocate(t, cpus, "owner").pod.Containers[0].Current.Cpus)
				assert.Empty(t, lastAllocate(t, cpus, "owner").pod.TakenCpus)
				assert.Equal(t, "1-2", lastAllocate(t, cpus, "late").pod.TakenCpus)
				assert.Nil(t, lastAllocate(t, cpus, "late").pod.Containers[0].Current)
			})
		})
	}
}

func TestAReportOfAnotherQuantityIsNotBelieved(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("owner", "cpu=1"))
		require.NoError(t, n.resize("owner", 2))
		own, updates := n.cpus("owner"), n.runtime.updateCount()
		for range 2 {
			cpus.change(func() { cpus.held[endpoint.Key{Pod: "owner", Container: mainContainer}] = cpuset.New(3) })
			n.wait(2 * period)
			held, _ := cpus.unitsHeld("owner", mainContainer)
			assert.Equal(t, own, held.String())
		}
		assert.Equal(t, updates, n.runtime.updateCount())
		assert.Equal(t, []string{`Resource plugin "cpu" reports 1 for container "main", to which it granted 2; asking it again`}, n.eventsOf("owner", notify.Mismatch))
	})
}

// A call of an earlier kubelet can reach the plugin just after the one that replaces it.
func TestAReportOfAnotherQuantityIsNotBelievedWhileTheGrantIsSaved(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		overtake := sync.OnceFunc(func() {
			cpus.change(func() { cpus.held[endpoint.Key{Pod: "owner", Container: mainContainer}] = cpuset.New(3) })
		})
		cpus.change(func() {
			cpus.after = func(c call, _ any) {
				if c.method == endpoint.MethodAllocate {
					overtake()
				}
			}
		})
		require.Nil(t, n.add(newPod("owner", "cpu=2")))
		n.wait(time.Minute)
		held, _ := cpus.unitsHeld("owner", mainContainer)
		assert.Equal(t, 2, held.Size())
		assert.Equal(t, held.String(), n.kernelCPUs("owner"))
	})
}

func TestAPluginThatInsistsOnAnotherQuantityIsBelieved(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		cpus.change(func() {
			cpus.after = func(_ call, reply any) {
				if poll, ok := reply.(*pluginapi.GetResourcesAllocationResponse); ok && poll.PodResources["owner"] != nil {
					info := poll.PodResources["owner"].ContainerResources[mainContainer].ResourceAllocation[cpu]
					info.AllocationResult, info.AllocatedQuantity = "0", 1
				}
			}
		})
		n.run(newPod("owner", "cpu=2"))
		n.wait(time.Minute)
		assert.Equal(t, "0", n.cpus("owner"))
		assert.LessOrEqual(t, len(cpus.callsTo(endpoint.MethodAllocate)), 2)
	})
}

func TestAPodThatIsNotAdmittedYetKeepsItsCPUs(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		n.run(newPod("shared"))
		n.run(guaranteed(newPod("owner", "cpu=2")))
		n.killKubelet()
		require.NoError(t, os.Remove(filepath.Join(n.config.Dir, state.FileName)))
		n.with(func() { n.apiServerAway = true })
		n.startKubelet()
		n.wait(time.Second)
		assert.Equal(t, "1-2", n.kernelCPUs("owner"))
	})
}

func TestANeighbourThatItsPluginHasLostIsMovedToo(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("shared"))
		refuseAllocate(cpus, "shared")
		cpus.forget()
		n.wait(time.Minute)
		n.run(newPod("owner", "cpu=2"))
		n.wait(10 * time.Minute)
		assertAlone(t, n, "owner", n.cpus("owner"))
	})
}

func TestADedicatedPodThatRunsUnpinnedOwnsNothing(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("owner", "cpu=2"))
		refuseAllocate(cpus, "dedicated")
		spec := critical(newPod("dedicated", "cpu=1"))
		spec.Annotations[pluginapi.AnnotationQoSLevel] = pluginapi.QoSLevelDedicated
		n.run(spec)
		n.restartKubelet()
		n.wait(time.Minute)
		require.Nil(t, n.add(newPod("next", "cpu=1")))
		n.wait(10 * time.Minute)
		assert.NotEqual(t, notRunning, n.cpus("next"), n.eventsOf("next", notify.Crowded))
	})
}

func TestAContainerThatWaitsToGrowStillMakesWay(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("grower", "cpu=0"))
		n.run(newPod("lost", "cpu=2"))
		refuseAllocate(cpus, "lost")
		cpus.forget()
		n.wait(time.Minute)
		require.NoError(t, n.resize("grower", 2))
		n.wait(time.Minute)
		require.Nil(t, n.add(newPod("owner", "cpu=1")))
		n.wait(10 * time.Minute)
		assertAlone(t, n, "owner", n.cpus("owner"))
	})
}

func TestADeletedPodThatStillRunsStopsNoGrowth(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		refuseAllocate(cpus, "orphan")
		n.run(critical(newPod("orphan")))
		n.run(newPod("owner", "cpu=1"))
		n.forceDelete("orphan")
		n.restartKubelet()
		n.wait(time.Minute)
		require.NoError(t, n.resize("owner", 3))
		n.wait(10 * time.Minute)
		assert.Equal(t, "1-3", n.kernelCPUs("owner"), n.eventsOf("owner", notify.Crowded))
	})
}

// grantOneCPUTwice leaves the pod "moved" on CPU 2, waiting for CPU 1, which "lost" still runs on.
func grantOneCPUTwice(n *node, cpus *fakePlugin) {
	n.run(newPod("shared"))
	n.run(newPod("lost", "cpu=1"))
	n.run(newPod("moved", "cpu=1"))
	refuseAllocate(cpus, "lost")
	cpus.forget()
	n.wait(time.Minute)
}

func TestAnOwnerThatWaitsForOtherCPUsKeepsItsOwn(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		grantOneCPUTwice(n, cpus)
		require.Equal(t, "1", n.kernelCPUs("lost"))
		require.NotEmpty(t, n.eventsOf("moved", notify.Crowded))
		n.run(newPod("late"))
		assert.Equal(t, "2", n.kernelCPUs("moved"))
		assertAlone(t, n, "moved", "2")

		n.remove("lost")
		n.wait(time.Minute)
		assert.Equal(t, "1", n.kernelCPUs("moved"))
		assert.Equal(t, "0,2-7", n.kernelCPUs("shared"))
	})
}

func TestAnOwnerThatIsForgottenWhileItWaitsForOtherCPUsKeepsItsOwn(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		grantOneCPUTwice(n, cpus)
		require.NotEmpty(t, n.eventsOf("moved", notify.Crowded))
		refuseAllocate(cpus, "lost", "moved")
		cpus.forget()
		n.wait(time.Minute)
		assertAlone(t, n, "moved", "2")
		require.Nil(t, n.add(newPod("rival", "cpu=2")))
		n.wait(time.Minute)
		assert.Equal(t, "2", n.kernelCPUs("moved"))

		n.remove("rival")
		n.remove("lost")
		n.wait(time.Minute)
		assert.Equal(t, "1", n.kernelCPUs("moved"))
		assertAlone(t, n, "moved", "1")
	})
}

func TestAnOwnerThatWaitsForOtherCPUsStaysOutOfTheSharedPoolAtARestart(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		grantOneCPUTwice(n, cpus)
		require.Nil(t, n.add(newPod("next", "cpu=1")))
		n.wait(time.Minute)
		n.kill(n.liveInstances()[0])
		n.restartKubelet()
		n.wait(time.Minute)
		n.start(cpus)
		n.wait(time.Minute)
		assert.Equal(t, "2", n.kernelCPUs("moved"))
		assertAlone(t, n, "moved", "2")
	})
}

func TestAFirstUpdateThatPredatesAReleaseMakesNoOrphan(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("left", "cpu=1"))
		n.kill(n.liveInstances()[0])
		n.remove("left")
		cpus.change(func() {
			cpus.before = func(ctx context.Context, c call) error {
				return delay(map[string]time.Duration{endpoint.MethodRemovePod: time.Millisecond, endpoint.MethodWatch: 10 * time.Millisecond}[c.method])(ctx, c)
			}
		})
		n.start(cpus)
		n.wait(time.Minute)
		assert.Len(t, cpus.callsTo(endpoint.MethodRemovePod), 1)
	})
}

func TestOwnersTradePlacesOnANodeWhoseEveryCPUIsExclusive(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		refuseAllocate(cpus, "ungranted")
		n.run(critical(newPod("ungranted")))
		for _, spec := range []*v1.Pod{newPod("large", "cpu=4"), newPod("a", "cpu=2"), newPod("b", "cpu=2")} {
			require.Nil(t, n.add(spec))
			n.wait(time.Minute)
		}
		a, b := n.kernelCPUs("a"), n.kernelCPUs("b")
		cpus.change(func() {
			ofA, ofB := endpoint.Key{Pod: "a", Container: mainContainer}, endpoint.Key{Pod: "b", Container: mainContainer}
			cpus.held[ofA], cpus.held[ofB] = cpus.held[ofB], cpus.held[ofA]
		})
		n.wait(time.Minute)
		assert.Equal(t, []string{b, a}, []string{n.kernelCPUs("a"), n.kernelCPUs("b")})
	})
}
