package resourcemanager

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// resizeCalls lists the quantities that Allocate was called with, marking those sent as a resize.
func resizeCalls(f *fakePlugin) (calls []string) {
	for _, c := range f.callsTo(endpoint.MethodAllocate) {
		calls = append(calls, fmt.Sprint(c.request.ResourceRequests[f.name], c.request.Annotations[pluginapi.AnnotationResizing]))
	}
	return calls
}

func TestResizeAsksOnlyThePluginsConcerned(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		nics, _ := n.startPlugin(nic)
		n.run(newPod("a", "cpu=2", nic+"=1"))
		require.NoError(t, n.resize("a", 3))
		assert.Equal(t, "0-2", n.cpus("a"))
		require.NoError(t, n.resize("a", 1))
		assert.Equal(t, "0", n.cpus("a"))
		assert.Equal(t, []string{"2", "3true", "1true"}, resizeCalls(cpus))
		assert.Equal(t, []string{"1"}, resizeCalls(nics))
		assert.Empty(t, cpus.callsTo(endpoint.MethodRemovePod))
	})
}

func TestResizeStaysOnItsNodeAndIsRetriedWhenThereIsRoom(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		n.run(newPod("neighbour", "cpu=2"))
		assert.ErrorContains(t, n.resize("a", 3), "it is already bound to NUMA nodes {0}")
		assert.Equal(t, "0-1", n.cpus("a"))
		n.remove("neighbour")
		assert.Equal(t, "0-2", n.cpus("a"))
	})
}

func TestFailedResizeIsUndone(t *testing.T) {
	onResize := func(fault func(context.Context, call) error) func(context.Context, call) error {
		return func(ctx context.Context, c call) error {
			if c.request.ResourceRequests[cpu] == 4 {
				return fault(ctx, c)
			}
			return nil
		}
	}
	for name, tc := range map[string]struct {
		fault func(*node, *fakePlugin)
		calls []string
	}{
		"refused":     {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodAllocate, onResize(refuse)) }, []string{"2", "4true", "2"}},
		"late":        {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodAllocate, onResize(delay(5*time.Second))) }, []string{"2", "4true", "2true"}},
		"bad hints":   {func(_ *node, f *fakePlugin) { f.on(endpoint.MethodHints, onResize(refuse)) }, []string{"2"}},
		"no disk":     {func(n *node, _ *fakePlugin) { n.diskFails.Store(true) }, []string{"2"}},
		"plugin down": {func(n *node, _ *fakePlugin) { n.kill(n.liveInstances()[0]) }, []string{"2"}},
		"kubelet killed": {func(n *node, f *fakePlugin) {
			cancel := n.cancel
			f.on(endpoint.MethodAllocate, onResize(func(context.Context, call) error { cancel(); return nil }))
		}, []string{"2", "4true", "2true"}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				n.run(newPod("a", "cpu=2"))
				tc.fault(n, cpus)
				require.Error(t, n.resize("a", 4))
				n.cancelResize("a")
				if n.ctx.Err() != nil {
					n.restartKubelet()
				}
				n.wait(time.Minute)
				assert.Equal(t, tc.calls, resizeCalls(cpus))
				held, _ := cpus.unitsHeld("a", mainContainer)
				assert.Equal(t, "0-1", held.String())
				assert.Zero(t, n.runtime.updateCount())
				n.crash("a")
				assert.Equal(t, "0-1", n.cpus("a"))
			})
		})
	}
}

func TestResizeOfAWaitingPodCallsNobody(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		require.Nil(t, n.add(newPod("a", "cpu=2")))
		require.NoError(t, n.resize("a", 3))
		cpus, _ := n.startPlugin(cpu)
		assert.Equal(t, []string{"3"}, resizeCalls(cpus))
	})
}

func TestOneSlowCallDoesNotDeferResizesForEver(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.on(endpoint.MethodAllocate, delay(3*time.Second))
		require.Nil(t, n.add(newPod("a", "cpu=2")))
		n.wait(period)
		cpus.heal()
		// The kubelet is not kept waiting for a plugin that was slow.
		require.ErrorContains(t, n.resize("a", 3), "working on the resize")
		assert.Equal(t, "0-2", n.cpus("a"))
	})
}

func TestSlowResizeLandsOnce(t *testing.T) {
	for _, perCall := range []time.Duration{1300 * time.Millisecond, 8 * time.Second} {
		scenario(t, nil, func(t *testing.T, n *node) {
			cpus, _ := n.startPlugin(cpu)
			n.run(newPod("a", "cpu=2"))
			cpus.change(func() {
				cpus.before = func(ctx context.Context, c call) error {
					if c.request != nil {
						time.Sleep(perCall)
					}
					return nil
				}
			})
			began := time.Now()
			require.ErrorContains(t, n.resize("a", 3), "working on the resize")
			assert.LessOrEqual(t, time.Since(began), admissionBudget)
			assert.Equal(t, "0-1", n.cpus("a"))

			n.wait(time.Until(began.Add(2*perCall + time.Second)))
			assert.Equal(t, "0-2", n.cpus("a"))
			n.wait(time.Hour)
			assert.Equal(t, []string{"2", "3true"}, resizeCalls(cpus))
			assert.Equal(t, 1, n.runtime.updateCount())
		})
	}
}

func TestSlowResizeGivesWayToANewerOne(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		cpus.on(endpoint.MethodAllocate, delay(5*time.Second))
		require.Error(t, n.resize("a", 3))
		require.Error(t, n.resize("a", 4))
		n.wait(time.Minute)
		assert.Equal(t, "0-3", n.cpus("a"))
		assert.Equal(t, 1, n.runtime.updateCount())
	})
}

func TestRefusedResizeIsRetriedWithAGrowingBackoff(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		cpus.on(endpoint.MethodHints, refuse)
		require.ErrorContains(t, n.resize("a", 3), "not today")
		n.wait(30 * time.Second)
		cpus.heal()
		n.wait(5 * time.Second)
		assert.Equal(t, "0-2", n.cpus("a"))

		cpus.on(endpoint.MethodHints, refuse)
		n.with(func() { n.resizeRetries = 0 })
		require.Error(t, n.resize("a", 4))
		n.wait(time.Hour)
		n.with(func() { assert.Equal(t, 32, n.resizeRetries) })
	})
}

func TestSlowRefusedResizesDoNotRetryEachOther(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1"))
		n.run(newPod("b", "cpu=1"))
		cpus.on(endpoint.MethodHints, func(ctx context.Context, c call) error {
			time.Sleep(3 * time.Second)
			return refuse(ctx, c)
		})
		require.Error(t, n.resize("a", 2))
		require.Error(t, n.resize("b", 2))
		n.wait(time.Hour)
		assert.Less(t, len(cpus.callsTo(endpoint.MethodHints)), 2*32)
	})
}

func TestLateRefusalOfAResizeReachesTheKubelet(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		cpus.on(endpoint.MethodHints, func(ctx context.Context, c call) error {
			time.Sleep(4 * time.Second)
			return refuse(ctx, c)
		})
		require.ErrorContains(t, n.resize("a", 3), "working on the resize")
		n.wait(2500 * time.Millisecond)
		n.with(func() { assert.ErrorContains(t, n.pods["a"].resizeErr, "not today") })
	})
}

func TestResizeOfANonResizableResourceCallsNobody(t *testing.T) {
	scenario(t, func(c *Config) { c.Settings.NonResizable = []string{cpu} }, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		err := n.resize("a", 1)
		require.ErrorIs(t, err, ErrInfeasible)
		assert.ErrorContains(t, err, "cpu is not resizable on this node")
		assert.NoError(t, n.resize("a", 2), "a resize of something else")
		assert.Len(t, cpus.callsTo(endpoint.MethodHints), 1)
		assert.Equal(t, []string{"2"}, resizeCalls(cpus))
	})
}

func TestResizeOfASidecarTellsTheMainContainerThePodsTotal(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		spec := newPod("a", "cpu=1")
		spec.Spec.Containers = slices.Insert(spec.Spec.Containers, 0, newContainer("sidecar", "cpu=1"))
		spec.Annotations[pluginapi.AnnotationMainContainer] = mainContainer
		n.run(spec)
		require.NoError(t, n.resize("a", 2))
		cpus.on(endpoint.MethodHints, func(ctx context.Context, c call) error {
			if c.request.ResourceRequests[cpu] == 3 {
				return refuse(ctx, c)
			}
			return nil
		})
		require.Error(t, n.resize("a", 3))
		n.cancelResize("a")

		var calls []string
		for _, c := range cpus.callsTo(endpoint.MethodAllocate) {
			calls = append(calls, c.request.ContainerName+c.request.Annotations[pluginapi.AnnotationPodTotal]+c.request.Annotations[pluginapi.AnnotationResizing])
		}
		assert.Equal(t, []string{
			`main{"cpu":"2"}`, `sidecar{"cpu":"2"}`, `main{"cpu":"3"}true`, `sidecar{"cpu":"3"}true`,
			`main{"cpu":"4"}true`, `main{"cpu":"3"}true`, `sidecar{"cpu":"3"}`,
		}, calls)
	})
}

func TestACPUMovesBetweenAPodsContainersInOneResize(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, _ *fakePlugin) {
		spec := newPod("a", "cpu=1")
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("second", "cpu=2"))
		n.run(spec)
		require.NoError(t, n.update("a", func(spec *v1.Pod) {
			first, second := &spec.Spec.Containers[0], &spec.Spec.Containers[1]
			first.Resources, second.Resources = second.Resources, first.Resources
		}))
		n.wait(fence.Patience)
		assert.Equal(t, []string{"1,3", "2"}, []string{n.kernelCPUs("a"), n.runsOn()["a/second"].String()})
		assert.Empty(t, n.eventsOf("a", notify.Crowded))
	})
}

func TestAContainerRestartsAsItWasWhileItsResizeHangs(t *testing.T) {
	withEitherCPUPlugin(t, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("shared"))
		n.run(newPod("a", "cpu=2"))
		own := n.cpus("a")
		// The plugin acts, and its answer is lost.
		cpus.change(func() {
			cpus.after = func(c call, _ any) {
				if c.method == endpoint.MethodAllocate {
					time.Sleep(15 * time.Second)
				}
			}
		})
		require.Error(t, n.resize("a", 1))
		for _, fault := range []func(){func() {}, func() { n.kill(n.liveInstances()[0]) }, n.restartKubelet} {
			fault()
			n.crash("a")
			assert.Equal(t, own, n.cpus("a"))
			assertAlone(t, n, "a", own)
		}
	})
}

func TestWhatAResizeGivesUpIsKeptUntilTheKubeletTakesIt(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("full", "cpu=4"))
		n.run(newPod("a", "cpu=3"))
		cpus.on(endpoint.MethodHints, delay(1500*time.Millisecond))
		cpus.change(func() { cpus.after = func(call, any) { time.Sleep(time.Second) } })
		require.Error(t, n.resize("a", 1))
		// The kubelet is too busy to ask again, and meanwhile the resize is taken back.
		n.admitting <- struct{}{}
		n.cancelResize("a")
		cpus.heal()
		n.wait(5 * time.Second)
		require.Nil(t, n.add(newPod("next", "cpu=2")))
		n.wait(time.Second)
		<-n.admitting
		n.wait(time.Minute)
		held, _ := cpus.unitsHeld("a", mainContainer)
		assert.Equal(t, []string{"1-3", "1-3", notRunning}, []string{held.String(), n.kernelCPUs("a"), n.cpus("next")})
	})
}

func TestAContainerRestartsWithItsEntriesWhileAResizeIsOffered(t *testing.T) {
	withCPUPlugin(t, true, func(t *testing.T, n *node, cpus *fakePlugin) {
		cpus.change(func() {
			cpus.edit = func(a *pluginapi.ResourceAllocation) { a.ResourceAllocation[cpu].Envs = map[string]string{"A": "b"} }
		})
		n.run(newPod("owner", "cpu=2"))
		first := n.runtime.latest("owner", mainContainer)
		require.Len(t, first.entries, 1)
		cpus.on(endpoint.MethodAllocate, delay(3*time.Second))
		require.Error(t, n.resize("owner", 1))
		n.admitting <- struct{}{}
		n.wait(2 * time.Second)
		n.crash("owner")
		second := n.runtime.latest("owner", mainContainer)
		<-n.admitting
		require.NotEqual(t, first.id, second.id)
		assert.Len(t, second.entries, 1)
	})
}
