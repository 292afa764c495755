package resourcemanager

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics/testutil"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestWaitHoldsContainersUntilThePluginIsThere(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		nics, _ := n.startPlugin(nic)
		n.deviceHints["a"] = []numa.Hint{{Mask: 0b10, Preferred: true}}
		require.Nil(t, n.add(newPod("a", "cpu=2", nic+"=1")))
		n.wait(10 * time.Minute)
		assert.Equal(t, notRunning, n.cpus("a"))
		assert.Empty(t, nics.holders(), "a waiting pod must hold nothing")
		assert.Equal(t, []string{`Waiting for a grant: resource plugin "cpu" is not connected`}, n.eventsOf("a", notify.Waiting))
		assert.Equal(t, `resource plugin "cpu" is not connected`, n.m.Status().Pods[0].Containers[0].Allocations[0].WaitingFor)
		waiting, err := testutil.GetGaugeMetricValue(metrics.WaitingContainers.WithLabelValues(cpu))
		require.NoError(t, err)
		assert.EqualValues(t, 1, waiting)

		n.startPlugin(cpu)
		assert.Equal(t, "4-5", n.cpus("a"), "the CPUs must go with the device that admission chose")
	})
}

func TestOlderWaitingPodGetsTheLastNode(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, first := n.startPlugin(cpu)
		n.run(newPod("running", "cpu=4"))
		n.kill(first)
		for _, name := range []string{"older", "newer"} {
			require.Nil(t, n.add(newPod(name, "cpu=4")))
			n.wait(time.Second)
		}
		n.start(cpus)
		assert.Equal(t, "4-7", n.cpus("older"))
		// It is not failed while the other's grant could still be undone.
		n.wait(time.Second)
		require.NotNil(t, n.failure("newer"))
		assert.Contains(t, n.failure("newer").Message, `resource plugin "cpu" has room on no NUMA node`)
	})
}

func TestRejectFailsOnlyNewPods(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyReject), func(t *testing.T, n *node) {
		n.wait(policy.RegistrationGrace)
		assert.Equal(t, &Rejection{Reason: ReasonUnavailable, Message: `resource plugin "cpu" is not connected`}, n.add(newPod("early", "cpu=1")))
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1"))
		n.powerOff()
		n.startKubelet()
		n.wait(time.Minute)
		assert.Nil(t, n.failure("a"))
		n.start(cpus)
		assert.Equal(t, "0", n.cpus("a"))
	})
}

func TestIgnoreStartsAndRepairs(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyIgnore), func(t *testing.T, n *node) {
		n.run(newPod("down", "cpu=1"))
		assert.Empty(t, n.cpus("down"))
		assert.Len(t, n.eventsOf("down", notify.Ignored), 1)
		dedicated := newPod("dedicated", "cpu=1")
		dedicated.Annotations[pluginapi.AnnotationQoSLevel] = pluginapi.QoSLevelDedicated
		require.Nil(t, n.add(dedicated))
		assert.Equal(t, notRunning, n.cpus("dedicated"))

		cpus, _ := n.startPlugin(cpu)
		assert.Equal(t, []string{"0", "1"}, []string{n.cpus("down"), n.cpus("dedicated")})

		cpus.on(endpoint.MethodAllocate, refuse)
		n.run(newPod("refused", "cpu=1"))
		assert.Equal(t, "2-7", n.cpus("refused"))
		cpus.heal()
		n.wait(record.MaxRetryDelay)
		assert.Equal(t, "2", n.cpus("refused"))
	})
}

func TestExemptPodsNeitherWaitNorFail(t *testing.T) {
	for name, exempt := range map[string]func(*v1.Pod){
		"critical":  func(p *v1.Pod) { p.Spec.PriorityClassName = "system-node-critical" },
		"skipping":  func(p *v1.Pod) { p.Annotations[pluginapi.AnnotationSkipAdmission] = "true" },
		"DaemonSet": func(p *v1.Pod) { p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}} },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, withPolicy(cpu, PolicyReject), func(t *testing.T, n *node) {
				add := func(name string) {
					spec := newPod(name, "cpu=1")
					exempt(spec)
					n.run(spec)
				}
				cpus, first := n.startPlugin(cpu, seeingAll)
				cpus.change(func() {
					cpus.after = func(_ call, reply any) {
						if hints, ok := reply.(*pluginapi.ResourceHintsResponse); ok {
							hints.ResourceHints[0].Value = &pluginapi.ListOfTopologyHints{}
						}
					}
				})
				add("fits-nowhere")
				n.kill(first)
				add("plugin-down")
				cpus.heal()
				n.start(cpus)
				assert.NotEmpty(t, n.cpus("fits-nowhere"))
				assert.NotEmpty(t, n.cpus("plugin-down"))
			})
		})
	}
}

func TestUnwritableCheckpointUndoesTheGrant(t *testing.T) {
	for name, breakDisk := range map[string]func(*node, *fakePlugin){
		"before the intent": func(n *node, _ *fakePlugin) { n.diskFails.Store(true) },
		"after Allocate": func(n *node, f *fakePlugin) {
			f.on(endpoint.MethodAllocate, func(context.Context, call) error { n.diskFails.Store(true); return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				breakDisk(n, cpus)
				require.Nil(t, n.add(newPod("a", "cpu=2")))
				n.wait(5 * time.Minute)
				assert.Equal(t, notRunning, n.cpus("a"))
				assert.Empty(t, cpus.holders())
				require.Len(t, n.eventsOf("a", notify.Waiting), 1)
				assert.Contains(t, n.eventsOf("a", notify.Waiting)[0], "no space left on device")
				assert.Len(t, n.eventsOf("node", notify.WriteFailed), 1)

				cpus.heal()
				n.diskFails.Store(false)
				n.wait(2 * checkpointer.SaveDelay)
				assert.Equal(t, "0-1", n.cpus("a"))
			})
		})
	}
}

func TestRefusalWaitsForAForceDeletedPod(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.run(newPod("a", "cpu=4"))
		n.run(newPod("b", "cpu=4"))
		n.forceDelete("a")
		require.Nil(t, n.add(newPod("replacement", "cpu=4")))
		n.wait(5 * time.Minute)
		assert.Equal(t, notRunning, n.cpus("replacement"))
		n.stopContainers("a")
		n.wait(period)
		assert.Equal(t, "0-3", n.cpus("replacement"))
	})
}

func TestPreStart(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		nics, first := n.startPlugin(nic, func(o *state.Options) { o.PreStart = true })
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1", nic+"=1"))
		assert.Len(t, nics.callsTo(endpoint.MethodPreStart), 1)
		assert.Empty(t, cpus.callsTo(endpoint.MethodPreStart))

		n.kill(first)
		n.crash("a")
		assert.Equal(t, notRunning, n.cpus("a"))
		n.start(nics)
		assert.Equal(t, "0", n.cpus("a"))

		nics.on(endpoint.MethodPreStart, refuse)
		n.crash("a")
		assert.Equal(t, notRunning, n.cpus("a"))
	})
}

func TestIgnoreDoesNotCoverARefusalThatBecameAWait(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyIgnore), func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.run(newPod("a", "cpu=4"))
		n.run(newPod("b", "cpu=4"))
		n.forceDelete("a")
		require.Nil(t, n.add(newPod("replacement", "cpu=4")))
		assert.Equal(t, notRunning, n.cpus("replacement"))
	})
}

func TestUnansweredPodsDoNotStarveTheRest(t *testing.T) {
	for _, onFailure := range []FailurePolicy{PolicyWait, PolicyIgnore} {
		t.Run(string(onFailure), func(t *testing.T) {
			scenario(t, withPolicy(cpu, onFailure), func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				cpus.on(endpoint.MethodHints, func(ctx context.Context, c call) error {
					if c.uid == "last" && onFailure == PolicyWait {
						return nil
					}
					return hang(ctx, c)
				})
				for i := range 6 {
					require.Nil(t, n.add(newPod(fmt.Sprint("stuck", i), "cpu=1")))
				}
				n.wait(5 * time.Minute)
				require.Nil(t, n.add(newPod("last", "cpu=1")))
				n.wait(endpoint.CallTimeout + time.Second)
				assert.NotEqual(t, notRunning, n.cpus("last"))
			})
		})
	}
}
