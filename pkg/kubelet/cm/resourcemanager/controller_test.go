package resourcemanager

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
)

func newReplica(kind, controller, name string, requests ...string) *v1.Pod {
	spec := newPod(name, requests...)
	spec.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: controller, UID: types.UID(controller), Controller: ptr.To(true)}}
	return spec
}

func TestAControllersPodsFailSlowly(t *testing.T) {
	for name, tc := range map[string]struct {
		configure     func(*Config)
		kind, request string
		replicas, fit int
		reason        string
	}{
		"fits no NUMA node": {nil, "ReplicaSet", nic + "=5", 1, 0, ReasonUnaligned},
		"some replicas fit": {nil, "ReplicaSet", nic + "=3", 20, 2, ReasonUnaligned},
		"refused":           {func(c *Config) { c.TopologyPolicy = align.PolicyNone }, "StatefulSet", nic + "=5", 4, 1, ReasonRefused},
		"pod scope":         {func(c *Config) { c.TopologyScope = align.ScopePod }, "Job", nic + "=5", 3, 0, ReasonUnaligned},
		"plugin down":       {withPolicy("example.com/gone", PolicyReject), "DaemonSet", "example.com/gone=1", 1, 0, ReasonUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, tc.configure, func(t *testing.T, n *node) {
				nics, _ := n.startPlugin(nic)
				n.wait(policy.RegistrationGrace)
				var (
					live            []types.UID
					created, failed int
				)
				for start := time.Now(); time.Since(start) < 10*time.Minute; n.wait(time.Second) {
					live = slices.DeleteFunc(live, func(uid types.UID) bool {
						rejection := n.failure(uid)
						if rejection != nil {
							failed++
							assert.Equal(t, tc.reason, rejection.Reason)
						}
						return rejection != nil
					})
					for ; len(live) < tc.replicas; created++ {
						spec := newReplica(tc.kind, "web", fmt.Sprint("web-", created), tc.request)
						assert.Equal(t, created == tc.fit, n.add(spec) != nil, "only the first refused pod fails at once")
						live = append(live, spec.UID)
					}
					require.Len(t, nics.holders(), tc.fit, "a waiting pod must hold nothing")
				}
				assert.Equal(t, 7, failed)
			})
		})
	}
}

func TestAThrottledPodStartsIfRoomAppears(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=2"))
		n.run(newPod("b", "cpu=3"))
		require.NotNil(t, n.add(newReplica("ReplicaSet", "web", "first", "cpu=3")))
		require.Nil(t, n.add(newReplica("ReplicaSet", "web", "second", "cpu=3")))
		assert.NotNil(t, n.add(newReplica("ReplicaSet", "db", "unrelated", "cpu=3")))
		assert.NotNil(t, n.add(newPod("bare", "cpu=3")))
		n.wait(4 * time.Second)
		assert.Equal(t, []string{`Waiting for a grant: no NUMA placement for container "main" satisfies topology policy restricted: resource plugin "cpu" has room on no NUMA node. ` +
			`Another pod of ReplicaSet "web" has failed on this node, so this one waits at least 5s before it fails, and starts if it can be served by then`,
		}, n.eventsOf("second", notify.Waiting))
		assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 2)

		n.remove("b")
		assert.Equal(t, "4-6", n.cpus("second"))
	})
}
