package resourcemanager

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/session"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// fullNode returns a node on the real clock, with two plugins that serve every one of its pods.
func fullNode(b *testing.B, pods int) *node {
	n := newNode(b, b.TempDir())
	n.wait = func(time.Duration) {}
	n.config.Settings.ReconcilePeriod = time.Hour
	n.config.Settings.FailurePolicies = map[string]string{cpu: string(PolicyWait), nic: string(PolicyWait)}
	b.Cleanup(n.close)
	for i := range pods {
		n.add(newPod(fmt.Sprint("p", i), "cpu=0", nic+"=0"))
	}
	// The disk is not what is measured, and filling the node would take minutes.
	n.write = func(*state.File, *state.Checkpoint) (bool, error) { return false, nil }
	n.startKubelet()
	n.startPlugin(cpu, pushing)
	n.startPlugin(nic, pushing)
	require.Eventually(b, func() bool { return n.runtime.running(types.UID(fmt.Sprint("p", pods-1))) }, 10*time.Minute, 50*time.Millisecond)
	return n
}

func BenchmarkManager(b *testing.B) {
	for _, pods := range []int{110, 1100} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			n := fullNode(b, pods)
			m := n.m
			b.Run("reconcile", func(b *testing.B) {
				m.mon.Lock()
				pl := m.store.Plugin(cpu)
				s := session.New(n.ctx, m.mon, m.store, m.checkpoint, m.notifier, pl)
				m.mon.Unlock()
				for b.Loop() {
					s.Poll()
					m.mon.Locked(func() { m.store.FindOrphans(pl) })
					m.sweeper.ReleaseDeleted(n.ctx)
				}
			})
			b.Run("view", func(b *testing.B) {
				for b.Loop() {
					m.mon.Locked(func() { m.store.Changed(m.store.Pod("p0")) })
					require.Len(b, m.View().Pods, pods)
				}
			})
			withManager := liveHeap()
			n.killKubelet()
			m = nil
			live := withManager - liveHeap()
			b.Run("memory", func(b *testing.B) {
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(live)/1024, "live-KiB")
			})
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	// The second collection empties the pools that the first one only demotes.
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
