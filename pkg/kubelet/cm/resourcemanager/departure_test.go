package resourcemanager

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
)

func withExtra(requests ...string) func(*v1.Pod) {
	return func(spec *v1.Pod) {
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("extra", requests...))
	}
}

func withoutExtra(spec *v1.Pod) { spec.Spec.Containers = spec.Spec.Containers[:1] }

// heldByExtra returns the units that a plugin keeps for the container "extra" alone.
func heldByExtra(f *fakePlugin) (units string) {
	f.change(func() { units = f.held[endpoint.Key{Pod: "a", Container: "extra"}].String() })
	return units
}

func TestContainerJoinsAndLeavesARunningPod(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		n.run(newPod("a", "cpu=1"))
		require.NoError(t, n.update("a", withExtra("cpu=2")))
		n.syncPods(n.ctx, n.order)
		n.wait(time.Second)
		assert.Equal(t, "1-2", n.runtime.latest("a", "extra").birth.CpusetCpus)

		require.NoError(t, n.update("a", withoutExtra))
		n.restartKubelet()
		n.wait(time.Minute)
		assert.Equal(t, "1-2", heldByExtra(cpus), "it still runs")
		assert.Equal(t, "1-2", n.runtime.latest("a", "extra").resources.CpusetCpus)

		n.runtime.stop(func(c *fakeContainer) bool { return c.name == "extra" })
		require.Nil(t, n.add(newPod("b", "cpu=4")))
		require.Nil(t, n.add(newPod("c", "cpu=3")), "it waits for the room")
		n.wait(2 * period)
		assert.Equal(t, "1-3", n.cpus("c"))
		assert.Equal(t, "0", n.cpus("a"))
		assert.Empty(t, n.checkpoint().Pods["a"].Containers["extra"].Grants)
		// The main container hears of each new total.
		assert.Equal(t, []string{"1", "1true", "2", "1true", "4", "0true", "3"}, resizeCalls(cpus))
	})
}

func TestContainerThatNeverJoinsLeavesNothing(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		nics, _ := n.startPlugin(nic)
		n.run(newPod("a", "cpu=1"))
		nics.on(endpoint.MethodAllocate, func(ctx context.Context, c call) error {
			if c.request.ResourceRequests[nic] > 0 {
				return refuse(ctx, c)
			}
			return nil
		})
		require.ErrorContains(t, n.update("a", withExtra("cpu=2", nic+"=1")), "not today")
		n.cancelResize("a")
		assert.Equal(t, "1-2", heldByExtra(cpus))
		n.wait(2 * period)
		assert.Empty(t, heldByExtra(cpus))
		assert.Empty(t, n.checkpoint().Pods["a"].Containers["extra"].Grants)
	})
}

func TestPluginThatKeepsADepartedContainerIsReported(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		spec := newPod("a", "cpu=1")
		withExtra("cpu=2")(spec)
		n.run(spec)
		require.NoError(t, n.update("a", withoutExtra))
		cpus.on(endpoint.MethodAllocate, refuse)
		n.runtime.stop(func(c *fakeContainer) bool { return c.name == "extra" })
		n.wait(time.Hour)
		require.Len(t, n.eventsOf("a", notify.Ignored), 1)
		assert.Contains(t, n.eventsOf("a", notify.Ignored)[0], "may stay taken until the pod ends")
		assert.Len(t, resizeCalls(cpus), 4)
	})
}
