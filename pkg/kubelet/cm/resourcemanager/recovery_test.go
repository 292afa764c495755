package resourcemanager

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestContainerRestartsPinnedFromTheCheckpoint(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, first := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		n.kill(first)
		n.restartKubelet()
		n.crash("a")
		assert.Equal(t, "0-1", n.runtime.latest("a", mainContainer).birth.CpusetCpus)
		assert.Equal(t, "id000002", n.runtime.latest("a", mainContainer).id)

		n.start(cpus)
		n.wait(5 * time.Minute)
		assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 1)
		assert.Zero(t, n.runtime.updateCount())
	})
}

func TestStaleCheckpointIsNotForcedOnRunningContainers(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, first := n.startPlugin(cpu, seeingAll, pushing)
		n.run(newPod("shared"))
		cpus.change(func() { cpus.held[endpoint.Key{Pod: "other"}] = unitsOf(0) })
		n.wait(0)
		n.killKubelet()
		n.kill(first)
		require.Equal(t, "0-7", n.checkpoint().Pods["shared"].Containers[mainContainer].Grants[cpu].Entries[cpu].Value)
		n.startKubelet()
		n.wait(5 * time.Minute)
		assert.Equal(t, "4-7", n.cpus("shared"))
	})
}

func TestGrantsAreConfirmedAfterAReboot(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("filler", "cpu=4"))
		n.run(newPod("a", "cpu=4"))
		n.remove("filler")
		n.powerOff()
		cpus.forget()
		n.startKubelet()
		require.Nil(t, n.add(newPod("new", "cpu=4")))
		n.wait(30 * time.Second)
		// A second start in the same boot must not make the old grant look current.
		n.restartKubelet()
		assert.Equal(t, notRunning, n.cpus("a"))

		n.start(cpus)
		assert.Equal(t, []string{"4-7", "0-3"}, []string{n.cpus("a"), n.cpus("new")})
	})
}

func TestPluginThatLostItsStateIsAskedAgain(t *testing.T) {
	for name, option := range map[string]func(*state.Options){"polled": func(*state.Options) {}, "pushing": pushing} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, first := n.startPlugin(cpu, option)
				n.run(newPod("a", "cpu=4"))
				n.kill(first)
				require.Nil(t, n.add(newPod("new", "cpu=4")))
				cpus.forget()
				n.start(cpus)
				assert.Equal(t, []string{"0-3", "4-7"}, []string{n.cpus("a"), n.cpus("new")})
				assert.Empty(t, cpus.callsTo(endpoint.MethodRemovePod))
			})
		})
	}
}

func TestPluginThatKeepsForgettingIsAskedWithBackoff(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1"))
		cpus.change(func() {
			cpus.after = func(_ call, reply any) {
				if poll, ok := reply.(*pluginapi.GetResourcesAllocationResponse); ok {
					poll.PodResources = nil
				}
			}
		})
		n.wait(10 * time.Minute)
		assert.InDelta(t, 27, len(cpus.callsTo(endpoint.MethodAllocate)), 5)
		assert.Equal(t, "0", n.cpus("a"))
	})
}

func TestNothingIsReleasedOnIncompleteKnowledge(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1"))
		n.run(newPod("gone", "cpu=1"))
		n.killKubelet()
		n.remove("gone")
		n.stopContainers("a")
		n.apiServerAway, n.runtime.failingLists = true, true
		n.startKubelet()
		n.wait(time.Minute)
		assert.Len(t, n.m.View().Pods, 2)
		n.reachAPIServer()
		n.wait(time.Minute)
		assert.Empty(t, cpus.callsTo(endpoint.MethodRemovePod))

		n.runtime.with(func() { n.runtime.failingLists = false })
		n.wait(period)
		assert.Equal(t, []types.UID{"a"}, cpus.holders())
	})
}

func TestReleaseOutlivesBothSides(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, first := n.startPlugin(cpu, func(o *state.Options) { o.Reconcile = false })
		n.run(newPod("a", "cpu=1"))
		n.kill(first)
		n.remove("a")
		n.wait(2 * checkpointer.SaveDelay)
		n.restartKubelet()
		assert.Equal(t, []string{cpu}, n.m.Status().Pods[0].Releasing)

		cpus.on(endpoint.MethodRemovePod, refuse)
		n.start(cpus)
		n.wait(time.Minute)
		cpus.heal()
		n.wait(time.Minute)
		assert.Empty(t, cpus.holders())
		assert.Empty(t, n.checkpoint().Pods)
	})
}

func TestOldReleaseCannotUndoAReturningPodsGrant(t *testing.T) {
	for name, comeBack := range map[string]func(*node){
		"admitted": func(n *node) { n.add(newPod("static", "cpu=2")) },
		"admission skipped": func(n *node) {
			p := &fakePod{spec: newPod("static", "cpu=2"), wake: monitor.NewSignal()}
			n.with(func() { n.pods["static"] = p })
			n.startWorker(p)
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu, func(o *state.Options) { o.Reconcile = false })
				n.run(newPod("static", "cpu=2"))
				cpus.on(endpoint.MethodRemovePod, delay(8*time.Second))
				n.remove("static")
				assert.Empty(t, n.checkpoint().Pods["static"].Containers, "a crash must not bring back what is being released")
				comeBack(n)
				n.wait(3 * time.Second)
				assert.Equal(t, notRunning, n.cpus("static"))
				n.wait(10 * time.Second)
				assert.Equal(t, "0-1", n.cpus("static"))
				assert.Equal(t, []types.UID{"static"}, cpus.holders())
			})
		})
	}
}

func TestUnusableCheckpointIsSetAside(t *testing.T) {
	for name, tc := range map[string]struct {
		damage func([]byte) []byte
		reason string
	}{
		"empty":     {func([]byte) []byte { return []byte{} }, notify.SetAside},
		"truncated": {func(b []byte) []byte { return b[:len(b)/2] }, notify.SetAside},
		"flipped":   {func(b []byte) []byte { return bytes.Replace(b, []byte(`"4-5"`), []byte(`"4-7"`), 1) }, notify.SetAside},
		"newer":     {func(b []byte) []byte { return bytes.Replace(b, []byte(`"version": 1`), []byte(`"version": 2`), 1) }, notify.SetAside},
		"the fork's": {func([]byte) []byte {
			return []byte(`{"Data":{"PodResourceEntries":[{"PodUID":"a","ContainerName":"main","ResourceName":"cpu","AllocationInfo":"\ufffd"}]},"Checksum":1}`)
		}, notify.Migrated},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *Config) { c.TopologyPolicy = align.PolicyNone }, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				n.run(newPod("gone", "cpu=4"))
				n.run(newPod("a", "cpu=2"))
				n.killKubelet()
				n.remove("gone")
				path := filepath.Join(n.config.Dir, state.FileName)
				good, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(path, tc.damage(good), 0o600))

				n.startKubelet()
				n.wait(time.Minute)
				assert.Len(t, n.eventsOf("node", tc.reason), 1)
				backups, err := filepath.Glob(path + ".*")
				require.NoError(t, err)
				require.Len(t, backups, 1)
				kept, err := os.ReadFile(backups[0])
				require.NoError(t, err)
				assert.Equal(t, tc.damage(good), kept)
				assert.Zero(t, n.runtime.updateCount())
				assert.Equal(t, "4-5", n.checkpoint().Pods["a"].Containers[mainContainer].Grants[cpu].Entries[cpu].Value)
				assert.Equal(t, []types.UID{"a"}, cpus.holders())
			})
		})
	}
}

func TestRestartedPodsFitWhateverTheNodeSays(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		_, first := n.startPlugin(nic)
		a, b := newPod("a", nic+"=2"), newPod("b", nic+"=3")
		n.run(a)
		n.run(b)
		n.kill(first)
		n.wait(store.CapacityGrace + 2*period)
		n.restartKubelet()
		assert.Equal(t, map[v1.ResourceName]int64{nic: 5}, n.m.AllocatableFloor(b, []*v1.Pod{a}))
		assert.Equal(t, map[v1.ResourceName]int64{nic: 0}, n.m.AllocatableFloor(newPod("new", nic+"=1"), []*v1.Pod{a, b}))
	})
}

func TestGrantIsRestoredThoughNoLongerPreferred(t *testing.T) {
	for name, nodes := range map[string][]uint64{"on its node": {0}, "on the whole machine": {0, 1}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				offer := func(preferred bool) {
					cpus.change(func() {
						cpus.after = func(_ call, reply any) {
							if hints, ok := reply.(*pluginapi.ResourceHintsResponse); ok {
								hints.ResourceHints[0].Value.Hints = []*pluginapi.TopologyHint{{Nodes: nodes, Preferred: preferred}}
							}
						}
					})
				}
				offer(true)
				n.run(newPod("a", "cpu=2"))
				offer(false)
				cpus.forget()
				n.wait(2 * period)
				allocations := cpus.callsTo(endpoint.MethodAllocate)
				require.Len(t, allocations, 2)
				assert.Equal(t, nodes, allocations[1].request.Hint.Nodes)
			})
		})
	}
}

func TestImportedAccompanyingNameIsNotOwnedForEver(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.setProperty(pluginapi.PropertyCPUShares, "2")
		n.run(newPod("a", "cpu=1"))
		n.killKubelet()
		foreign := `{"Data":{"PodResourceEntries":[{"PodUID":"a","ResourceName":"cpu"},{"PodUID":"a","ResourceName":"extra"}]},"Checksum":1}`
		require.NoError(t, os.WriteFile(filepath.Join(n.config.Dir, state.FileName), []byte(foreign), 0o600))
		n.startKubelet()
		n.wait(2 * period)
		assert.Equal(t, []string{cpu}, sortedKeys(n.checkpoint().Resources))
	})
}

func TestNewPodWaitsWhileARunningOneIsBeingRestored(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, first := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=4"))
		n.kill(first)
		require.Nil(t, n.add(newPod("new", "cpu=4")))
		cpus.forget()
		var failed atomic.Bool
		cpus.on(endpoint.MethodHints, func(context.Context, call) error {
			if !failed.Swap(true) {
				return status.Error(codes.Unavailable, "warming up")
			}
			return nil
		})
		n.start(cpus)
		n.wait(time.Second)
		assert.Equal(t, []string{"0-3", "4-7"}, []string{n.cpus("a"), n.cpus("new")})
	})
}

func TestPodIsNotFailedForWhatAStrayHolds(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		require.Nil(t, n.add(newPod("a", "cpu=4")))
		cpus := newFakePlugin(cpu)
		cpus.held[endpoint.Key{Pod: "long-gone", Container: mainContainer}] = allUnits
		n.start(cpus)
		n.wait(2 * period)
		assert.Equal(t, "0-3", n.cpus("a"))
	})
}
