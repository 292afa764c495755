package resourcemanager

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// servingCost is what it takes to serve waiting pods, in measures that do not depend on the machine.
type servingCost map[string]float64

// serveWaiting has two plugins come to a node with waiting pods. Their answers take a
// millisecond of the fake clock, and a write takes the longer the more pods it holds.
func serveWaiting(t *testing.T, pods int, option func(*state.Options)) (cost servingCost) {
	scenario(t, func(c *Config) {
		c.Settings.FailurePolicies = map[string]string{cpu: string(PolicyWait), nic: string(PolicyWait)}
		// Each period has its own cost, which is the same whether or not pods wait.
		c.Settings.ReconcilePeriod = time.Hour
	}, func(t *testing.T, n *node) {
		n.killKubelet()
		var written atomic.Int64
		n.write = func(_ *state.File, checkpoint *state.Checkpoint) (bool, error) {
			written.Add(int64(len(checkpoint.Pods)))
			time.Sleep(time.Duration(len(checkpoint.Pods)) * 73 * time.Microsecond)
			return true, nil
		}
		for i := range pods {
			n.add(newPod(string(podName(i)), "cpu=0", nic+"=0"))
		}
		n.startKubelet()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		start := time.Now()
		for _, name := range []string{cpu, nic} {
			plugin := newFakePlugin(name)
			option(&plugin.options)
			plugin.on(endpoint.MethodAllocate, delay(time.Millisecond))
			n.start(plugin)
		}
		took := n.awaitRunning(podName(pods-1), start)
		runtime.ReadMemStats(&after)
		cost = servingCost{"seconds": took.Seconds(), "pods written": float64(written.Load()), "allocations": float64(after.Mallocs - before.Mallocs)}
		for i := range pods {
			require.True(t, n.runtime.running(podName(i)))
		}
	})
	return cost
}

func TestTenTimesThePodsCostTwelveTimesAsMuchAtMost(t *testing.T) {
	for name, option := range map[string]func(*state.Options){"polled": func(*state.Options) {}, "pushing": pushing} {
		t.Run(name, func(t *testing.T) {
			few, many := serveWaiting(t, 40, option), serveWaiting(t, 400, option)
			t.Log(few, many)
			for measure := range few {
				assert.LessOrEqual(t, many[measure]/few[measure], 12.0, measure)
			}
		})
	}
}

func TestACrashAmongWaitingPodsLeaksNothing(t *testing.T) {
	scenario(t, withPolicy(nic, PolicyWait), func(t *testing.T, n *node) {
		for i := range 8 {
			require.Nil(t, n.add(newPod(string(podName(i)), nic+"=1")))
		}
		nics := newFakePlugin(nic)
		// One that is never polled can't tell a later kubelet what it holds.
		nics.options.Reconcile = false
		nics.on(endpoint.MethodAllocate, func(_ context.Context, c call) error {
			assert.Contains(t, n.checkpoint().Pods[c.uid].Holders, nic, "the hold must be on disk first")
			time.Sleep(100 * time.Millisecond)
			return nil
		})
		n.start(nics)
		n.wait(450 * time.Millisecond)
		n.killKubelet()
		n.wait(time.Second)
		require.Len(t, nics.holders(), 5)
		for i := range 7 {
			n.remove(podName(i))
		}

		n.startKubelet()
		n.wait(time.Minute)
		assert.Equal(t, []types.UID{"p7"}, nics.holders())
		assert.True(t, n.runtime.running("p7"))
		assert.Len(t, n.checkpoint().Pods, 1)
	})
}
