package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestGrantIsOnDiskAndInForceFromBirth(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		nics, _ := n.startPlugin(nic)
		n.run(newPod("first", nic+"=4"))
		n.onStart = func(spec *v1.Pod, _ *fakeContainer) {
			assert.Len(t, n.checkpoint().Pods[spec.UID].Containers[mainContainer].Grants, 2)
		}
		n.run(newPod("a", "cpu=2", nic+"=1"))

		c := n.runtime.latest("a", mainContainer)
		assert.Equal(t, "4-5", c.birth.CpusetCpus, "the CPUs must follow the NIC to the node that has one left")
		assert.Equal(t, map[string]string{"UNITS": "4"}, c.entries[1].Envs)
		assert.NotContains(t, n.runtime.updates, c.id)

		n.remove("a")
		assert.Equal(t, []types.UID{"first"}, nics.holders())
	})
}

func TestRefusalFailsThePodAndReleasesItsOtherGrants(t *testing.T) {
	for _, method := range []string{endpoint.MethodHints, endpoint.MethodAllocate} {
		t.Run(method, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				nics, _ := n.startPlugin(nic)
				nics.on(method, func(ctx context.Context, c call) error {
					if c.request.ContainerName == "second" {
						return errors.New("no \x1b[31mroom")
					}
					return nil
				})
				spec := newPod("a", "cpu=1", nic+"=1")
				spec.Spec.Containers = append(spec.Spec.Containers, newContainer("second", "cpu=1", nic+"=1"))

				assert.Equal(t, &Rejection{Reason: ReasonRefused, Message: `resource plugin "example.com/nic" refused ` + method + ": no  [31mroom"}, n.add(spec))
				assert.Empty(t, cpus.holders())
				assert.Empty(t, nics.holders())
				assert.Empty(t, n.m.Status().Pods)
			})
		})
	}
}

func TestLaterHandlerRejects(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.laterHandler = &Rejection{Reason: "OutOfmemory"}
		require.NotNil(t, n.add(newPod("a", "cpu=2")))
		assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 1)
		assert.Empty(t, cpus.holders())
	})
}

func TestAPodIsAdmittedUntilItEnds(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		pinned, plain, rejected := newPod("pinned", "cpu=2"), newPod("plain"), newPod("rejected", "cpu=1")
		assert.False(t, n.m.Admitted(pinned.UID))
		n.run(pinned)
		n.run(plain)
		n.laterHandler = &Rejection{Reason: "OutOfmemory"}
		require.NotNil(t, n.add(rejected))
		assert.True(t, n.m.Admitted(pinned.UID))
		assert.True(t, n.m.Admitted(plain.UID))
		assert.False(t, n.m.Admitted(rejected.UID))
		n.remove("pinned")
		assert.False(t, n.m.Admitted(pinned.UID))
	})
}

func TestHintsThatDoNotMergeAreExplained(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=3"))
		n.deviceHints["b"] = []numa.Hint{{Mask: 0b01, Preferred: true}}
		assert.Equal(t, &Rejection{Reason: ReasonUnaligned, Message: `no NUMA placement for container "main" satisfies topology policy restricted: resource plugin "cpu" offers NUMA nodes {1}`},
			n.add(newPod("b", "cpu=2")))
		assert.Contains(t, n.add(newPod("c", "cpu=5")).Message, "has room on no NUMA node")
		assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 1)
	})
}

func TestAdmissionKeepsToItsBudget(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.on(endpoint.MethodAllocate, delay(5*time.Second))
		took := func(name string) time.Duration {
			start := time.Now()
			require.Nil(t, n.add(newPod(name, "cpu=1")))
			return time.Since(start)
		}
		assert.Equal(t, admissionBudget, took("a"))
		assert.Zero(t, took("b"), "a slow plugin must not be waited for")
		assert.Equal(t, notRunning, n.cpus("a"))

		n.wait(9 * time.Second)
		assert.Equal(t, []string{"0", "1"}, []string{n.cpus("a"), n.cpus("b")})
		assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 2, "a call that outlasts admission must be used, not repeated")

		cpus.heal()
		n.run(newPod("c", "cpu=1"))
		assert.NotNil(t, n.add(newPod("d", "cpu=9")), "after a timely answer, admission waits again")
	})
}

func TestHungPluginHoldsUpOnlyItsOwnPods(t *testing.T) {
	for _, method := range []string{endpoint.MethodHints, endpoint.MethodAllocate, endpoint.MethodPoll, endpoint.MethodRemovePod, endpoint.MethodPlacements, endpoint.MethodSupplies} {
		t.Run(method, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				n.startPlugin(cpu, seeingAll)
				nics := newFakePlugin(nic)
				nics.on(method, hang)
				n.start(nics)
				start := time.Now()
				for i := range 5 {
					require.Nil(t, n.add(newPod(fmt.Sprint("stuck", i), nic+"=1")))
				}
				n.remove("stuck0")
				require.Nil(t, n.add(newPod("unrelated", "cpu=1")))
				assert.Equal(t, "0", n.cpus("unrelated"))
				assert.LessOrEqual(t, time.Since(start), 3*time.Second)

				nics.heal()
				n.wait(time.Minute)
				assert.Equal(t, []types.UID{"stuck1", "stuck2", "stuck3", "stuck4"}, nics.holders())
				assert.Equal(t, "1-7", n.cpus("stuck4"))
			})
		})
	}
}

func TestHintsAreNotUsedAfterAnotherPodOvertook(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		nics, _ := n.startPlugin(nic)
		nics.on(endpoint.MethodHints, delay(4*time.Second))
		require.Nil(t, n.add(newPod("slow", "cpu=4", nic+"=1")))
		n.run(newPod("quick", "cpu=4"))
		n.wait(10 * time.Second)
		assert.Equal(t, []string{"0-3", "4-7"}, []string{n.cpus("quick"), n.cpus("slow")})
	})
}

func TestGrantAfterTheDeadlineIsReleased(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.on(endpoint.MethodAllocate, delay(15*time.Second))
		require.Nil(t, n.add(newPod("a", "cpu=2")))
		n.remove("a")
		assert.Empty(t, cpus.callsTo(endpoint.MethodRemovePod), "RemovePod must wait for the pod's call to end")
		n.wait(13 * time.Second)
		require.Equal(t, []types.UID{"a"}, cpus.holders())
		n.wait(3 * period)
		assert.Empty(t, cpus.holders())
		assert.Empty(t, n.checkpoint().Pods)
	})
}

func TestOrderOfCalls(t *testing.T) {
	spec := func() *v1.Pod {
		spec := newPod("a", "cpu=1")
		sidecar := newContainer("proxy", "cpu=1")
		sidecar.RestartPolicy = ptr.To(v1.ContainerRestartPolicyAlways)
		spec.Spec.InitContainers = []v1.Container{sidecar, newContainer("setup", "cpu=0")}
		spec.Spec.Containers = []v1.Container{newContainer("logs", "cpu=1"), spec.Spec.Containers[0]}
		spec.Spec.EphemeralContainers = []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug"}}}
		spec.Annotations[pluginapi.AnnotationMainContainer] = mainContainer
		return spec
	}
	for scope, want := range map[string][]string{
		"container": {
			"GetTopologyHints setup INIT 0", "Allocate setup INIT 0", "GetTopologyHints main MAIN 1", "Allocate main MAIN 1",
			"GetTopologyHints proxy SIDECAR 1", "Allocate proxy SIDECAR 1", "GetTopologyHints logs SIDECAR 1", "Allocate logs SIDECAR 1",
		},
		align.ScopePod: {"GetTopologyHints main MAIN 3", "Allocate setup INIT 0", "Allocate main MAIN 1", "Allocate proxy SIDECAR 1", "Allocate logs SIDECAR 1"},
	} {
		t.Run(scope, func(t *testing.T) {
			scenario(t, func(c *Config) { c.TopologyScope = scope }, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				require.Nil(t, n.add(spec()))
				var got []string
				for _, c := range cpus.callsTo("") {
					if r := c.request; r != nil {
						got = append(got, fmt.Sprint(c.method, " ", r.ContainerName, " ", r.ContainerType, " ", r.ResourceRequests[cpu]))
					}
				}
				assert.Equal(t, want, got)
				assert.Equal(t, "1", n.runtime.latest("a", "proxy").birth.CpusetCpus)
				assert.Equal(t, "0", n.runtime.latest("a", "debug").birth.CpusetCpus)
			})
		})
	}
}

func TestHintSentInAllocate(t *testing.T) {
	noAffinity := func(map[string][]numa.Hint) (numa.Hint, bool) { return numa.Hint{Preferred: true}, true }
	for name, tc := range map[string]struct {
		configure func(*Config)
		request   string
		hintCalls int
		nodes     []uint64
	}{
		"aligned":       {request: "cpu=1", hintCalls: 1, nodes: []uint64{0}},
		"no preference": {request: "cpu=0", hintCalls: 1},
		"policy none":   {configure: func(c *Config) { c.TopologyPolicy = align.PolicyNone }, request: "cpu=1"},
		"one node under single-numa-node": {
			configure: func(c *Config) { c.NUMANodes, c.Merge = 0b01, noAffinity }, request: "cpu=1", hintCalls: 1, nodes: []uint64{0},
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, tc.configure, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				cpus.change(func() { cpus.held[endpoint.Key{Pod: "other"}] = unitsOf(1) })
				n.run(newPod("a", tc.request))
				assert.Len(t, cpus.callsTo(endpoint.MethodHints), tc.hintCalls)
				hint := cpus.callsTo(endpoint.MethodAllocate)[0].request.Hint
				require.NotNil(t, hint)
				assert.Equal(t, tc.nodes, hint.Nodes)
			})
		})
	}
}

func TestInvalidAnswerFailsThePod(t *testing.T) {
	for want, edit := range map[string]func(*pluginapi.ResourceAllocationInfo){
		"quantity NaN":                func(i *pluginapi.ResourceAllocationInfo) { i.AllocatedQuantity = math.NaN() },
		"exceeds the limit of 16 MiB": func(i *pluginapi.ResourceAllocationInfo) { i.AllocationResult = strings.Repeat("1", 17<<20) },
		`which resource plugin "cpu" sets`: func(i *pluginapi.ResourceAllocationInfo) {
			i.OciPropertyName, i.AllocationResult = pluginapi.PropertyCpusetCpus, "7"
		},
	} {
		t.Run(want, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				nics, _ := n.startPlugin(nic)
				nics.change(func() { nics.edit = func(a *pluginapi.ResourceAllocation) { edit(a.ResourceAllocation[nic]) } })
				rejection := n.add(newPod("a", "cpu=1", nic+"=1"))
				require.NotNil(t, rejection)
				assert.Equal(t, ReasonInvalidAnswer, rejection.Reason)
				assert.Contains(t, rejection.Message, `resource plugin "example.com/nic"`)
				assert.Contains(t, rejection.Message, want)
				assert.Empty(t, slices.Concat(cpus.holders(), nics.holders()))
			})
		})
	}
}

func TestAdmissionTakesTwoWrites(t *testing.T) {
	for name, option := range map[string]func(*state.Options){"polled": func(*state.Options) {}, "pushing": pushing} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				n.startPlugin(cpu, seeingAll, option)
				n.startPlugin(nic, option)
				n.run(newPod("shared"))
				n.wait(time.Minute)
				before := n.writes.Load()
				spec := newPod("a", "cpu=1", nic+"=1")
				spec.Spec.Containers = append(spec.Spec.Containers, newContainer("b", "cpu=1", nic+"=1"), newContainer("c", "cpu=1"))
				n.run(spec)
				n.wait(time.Minute)
				assert.Equal(t, "3-7", n.cpus("shared"))
				assert.EqualValues(t, 2, n.writes.Load()-before)
			})
		})
	}
}

func TestAPollDuringAnAdmissionAddsNoWrite(t *testing.T) {
	const callTakes = 100 * time.Millisecond
	for name, pollAfter := range map[string]time.Duration{"after the first grant": callTakes / 2, "after the last grant": callTakes * 3 / 2} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				nics, _ := n.startPlugin(nic)
				nics.on(endpoint.MethodAllocate, delay(callTakes))
				cpus.on(endpoint.MethodPlacements, delay(time.Millisecond))
				n.wait(10*period - pollAfter)
				before := n.writes.Load()
				spec := newPod("a", "cpu=1", nic+"=1")
				spec.Spec.Containers = append(spec.Spec.Containers, newContainer("b", "cpu=1", nic+"=1"))
				n.run(spec)
				n.wait(time.Minute)
				assert.EqualValues(t, 2, n.writes.Load()-before)
			})
		})
	}
}
