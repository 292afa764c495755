package resourcemanager

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

func under(policy string, spec *v1.Pod) *v1.Pod {
	spec.Annotations[extensionapi.AnnotationTopologyPolicy] = policy
	return spec
}

func draScenario(t *testing.T, configure func(*Config), test func(t *testing.T, n *node, api *fakeDRA)) {
	t.Helper()
	api := &fakeDRA{}
	scenario(t, func(c *Config) {
		if api.configure(c); configure != nil {
			configure(c)
		}
	}, func(t *testing.T, n *node) { test(t, n, api) })
}

func (n *node) why(name string) string {
	found := n.m.Explain("", name)
	require.Len(n.t, found, 1)
	return found[0].State + ": " + found[0].Summary
}

func TestClaimedDevicesArePreferred(t *testing.T) {
	draScenario(t, nil, func(t *testing.T, n *node, api *fakeDRA) {
		n.startPlugin(cpu)
		n.run(newPod("plain", "cpu=1"))
		api.with(func() { assert.Zero(t, api.requests) })

		n.run(claiming("1", newPod("near", "cpu=3")))
		assert.Equal(t, "4-6", n.cpus("near"))
		assert.Equal(t, `Placed: Container "main" is on NUMA node 1 under topology policy restricted, beside its claimed devices on NUMA node 1.`, n.why("near"))

		n.run(claiming("1", newPod("far", "cpu=2")))
		assert.Equal(t, "1-2", n.cpus("far"))
		assert.Contains(t, n.why("far"), "away from its claimed devices on NUMA node 1, where there is no room for cpu.")
		assert.Len(t, n.eventsOf("far", notify.NotAligned), 1)

		n.run(claiming("2", newPod("unknown-node", "cpu=1")))
		assert.Equal(t, "3", n.cpus("unknown-node"))

		api.with(func() { api.away = true })
		began := time.Now()
		n.restartKubelet()
		assert.Less(t, time.Since(began), admissionBudget)
		n.wait(period)
		assert.Equal(t, "4-6", n.cpus("near"))
		assert.Equal(t, `Placed: Container "main" stays on NUMA node 1, where it was placed before the kubelet restarted.`, n.why("near"))
	})
}

func TestAPodsPolicyBindsItToItsDevices(t *testing.T) {
	draScenario(t, func(c *Config) { c.TopologyPolicy = align.PolicyNone }, func(t *testing.T, n *node, _ *fakeDRA) {
		n.startPlugin(cpu)
		n.run(under("restricted", claiming("1", newPod("near", "cpu=3"))))
		assert.Equal(t, "4-6", n.cpus("near"))

		rejection := n.add(under("restricted", claiming("1", newPod("far", "cpu=2"))))
		require.NotNil(t, rejection)
		assert.Equal(t, ReasonUnaligned, rejection.Reason)
		assert.Contains(t, rejection.Message, "its claimed devices are on NUMA nodes {1}")
		assert.Equal(t, `Refused: Container "main" has no placement under topology policy restricted, because no set of NUMA nodes suits all that it needs: `+
			"cpu fits on {0}; its claimed devices are on {1}.", n.why("far"))

		n.run(under("restricted", claiming("01", newPod("both", "cpu=1"))))
		rejection = n.add(under("single-numa-node", claiming("01", newPod("split"))))
		require.NotNil(t, rejection)
		assert.Contains(t, rejection.Message, "because its claimed devices are on NUMA nodes 0-1")

		n.run(claiming("1", newPod("unaligned", "cpu=1")))
		assert.Contains(t, n.why("unaligned"), "Nothing is aligned under topology policy none")
	})
}

func TestAPodCannotLoosenOrMisspellThePolicy(t *testing.T) {
	draScenario(t, nil, func(t *testing.T, n *node, _ *fakeDRA) {
		n.startPlugin(cpu)
		rejection := n.add(under("none", newPod("bad", "cpu=1")))
		require.NotNil(t, rejection)
		assert.Contains(t, rejection.Message, `topology-policy: bad value "none": want one of best-effort, restricted, single-numa-node`)
		assert.Contains(t, n.why("bad"), "Refused: The pod was refused: annotation")

		n.run(under("best-effort", newPod("loose", "cpu=1")))
		assert.Equal(t, "restricted", n.m.Explain("default", "loose")[0].TopologyPolicy)
		assert.Empty(t, n.m.Explain("other", "loose"))

		n.with(func() { under("oops", n.pods["loose"].spec) })
		n.restartKubelet()
		assert.Nil(t, n.failure("loose"), "a pod that has run")
	})
}

func TestPreferringDevicesNeverCostsAPodItsPlace(t *testing.T) {
	draScenario(t, nil, func(t *testing.T, n *node, _ *fakeDRA) {
		n.startPlugin(cpu)
		n.run(newPod("first", "cpu=1"))
		spec := claiming("1", newPod("two", "cpu=3"))
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("large", "cpu=4"))
		require.Nil(t, n.add(spec))
		n.wait(time.Second)
		assert.Equal(t, "1-3", n.cpus("two"))
		assert.Contains(t, n.why("two"), "the pod did not fit with its containers beside their claimed devices")
	})
}

func TestPodScopeGoesToAnyContainersDevices(t *testing.T) {
	draScenario(t, func(c *Config) { c.TopologyScope = align.ScopePod }, func(t *testing.T, n *node, _ *fakeDRA) {
		n.startPlugin(cpu)
		spec := claiming("1", newPod("a", "cpu=1"))
		spec.Spec.Containers = append([]v1.Container{newContainer("first", "cpu=1")}, spec.Spec.Containers...)
		n.run(spec)
		assert.Equal(t, "5", n.cpus("a"))
		assert.Equal(t, "Placed: The pod is on NUMA node 1 under topology policy restricted, beside its claimed devices on NUMA node 1.", n.why("a"))
	})
}

func TestALatePluginStillFollowsTheDevices(t *testing.T) {
	draScenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node, _ *fakeDRA) {
		require.Nil(t, n.add(claiming("1", newPod("a", "cpu=2"))))
		assert.Equal(t, `Waiting: The pod has no cpu yet: resource plugin "cpu" is not connected.`, n.why("a"))
		n.startPlugin(cpu)
		n.wait(period)
		assert.Equal(t, "4-5", n.cpus("a"))
		assert.Contains(t, n.why("a"), "beside its claimed devices")
	})
}

func TestASlowAPIServerHoldsTheSyncLoopBriefly(t *testing.T) {
	for name, fault := range map[string]func(*fakeDRA){
		"absent":   func(api *fakeDRA) { api.away = true },
		"slow":     func(api *fakeDRA) { api.delay = 10 * time.Second },
		"sluggish": func(api *fakeDRA) { api.delay = 450 * time.Millisecond },
	} {
		t.Run(name, func(t *testing.T) {
			draScenario(t, nil, func(t *testing.T, n *node, api *fakeDRA) {
				n.startPlugin(cpu)
				api.with(func() { fault(api) })
				began := time.Now()
				for i := range 4 {
					require.Nil(t, n.add(claiming("1", newPod(fmt.Sprint(i), "cpu=1"))))
				}
				assert.LessOrEqual(t, time.Since(began), 3*time.Second)
				n.run(newPod("plain", "cpu=1"))

				n.wait(2 * time.Minute)
				api.with(func() { api.away = false })
				n.wait(time.Minute)
				for i := range 4 {
					assert.Contains(t, []string{"4", "5", "6", "7"}, n.cpus(types.UID(fmt.Sprint(i))))
				}
			})
		})
	}
}

func TestDevicesThatAreFoundLateOrNever(t *testing.T) {
	draScenario(t, nil, func(t *testing.T, n *node, api *fakeDRA) {
		n.startPlugin(cpu)
		api.with(func() { api.delay = 10 * time.Second })
		n.deviceHints["placed"] = []numa.Hint{{Mask: 0b01, Preferred: true}}
		require.Nil(t, n.add(under("restricted", claiming("1", newPod("placed")))))
		assert.False(t, n.runtime.running("placed"))
		assert.Contains(t, n.why("placed"), "Waiting: The API server has yet to say")
		n.wait(time.Minute)
		require.NotNil(t, n.failure("placed"))
		assert.Contains(t, n.failure("placed").Message, "its claimed devices are on NUMA nodes {1}, and its other resources on {0}")

		api.with(func() { api.delay, api.hideSlices = 0, true })
		require.Nil(t, n.add(under("restricted", claiming("1", newPod("bound", "cpu=1")))))
		require.Nil(t, n.add(claiming("1", newPod("free", "cpu=1"))))
		require.Nil(t, n.add(claiming("1", newPod("deleted", "cpu=1"))))
		n.remove("deleted")
		n.wait(2 * time.Minute)
		require.NotNil(t, n.failure("bound"))
		assert.Contains(t, n.failure("bound").Message, "list the node's ResourceSlices")
		assert.Equal(t, "0", n.cpus("free"))
		assert.Len(t, n.eventsOf("free", notify.NotAligned), 1)
		n.m.mon.Locked(func() { assert.Empty(t, n.m.lookups) })
	})
}

func TestSlicesThatTheKubeletsStartDeletedAreWaitedFor(t *testing.T) {
	draScenario(t, nil, func(t *testing.T, n *node, api *fakeDRA) {
		n.startPlugin(cpu)
		api.with(func() { api.wiped = true })
		require.Nil(t, n.add(claiming("1", newPod("early", "cpu=1"))))
		n.wait(35 * time.Second)
		api.with(func() { api.wiped = false })
		n.wait(10 * time.Second)
		assert.Equal(t, "4", n.cpus("early"))

		// Later on, such a driver is one whose slices are not the node's own.
		n.wait(time.Hour)
		api.with(func() { api.wiped = true })
		n.run(claiming("1", newPod("late", "cpu=1")))
	})
}
