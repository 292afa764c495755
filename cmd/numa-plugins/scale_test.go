package main

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

func newLargeNode(t testingT) *node {
	n := newNode(t, machinetest.Shape{Nodes: 2, CachesPerNode: 2, CoresPerCache: 8, Threads: 2}.Topology(), cpupool.Config{})
	n.ask(guaranteed("pinned", requests{"cpu": 4, "memory": gi}))
	return n
}

func sharedPod(i int) *pod {
	return guaranteed(fmt.Sprint(i), requests{"cpu": 0.01, "memory": 1 << 20}).as("Burstable", "")
}

// Allocations of memory stand for work, since they do not depend on the machine's speed.
func TestTenTimesThePodsCostTwelveTimesAsMuchAtMost(t *testing.T) {
	work := func(pods int) float64 {
		n := newLargeNode(t)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range pods {
			n.ask(sharedPod(i))
		}
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs - before.Mallocs)
	}
	require.LessOrEqual(t, work(400)/work(40), 12.0)
}

// BenchmarkWaitingPods has the plugins come to a node whose shared pods all wait for them.
func BenchmarkWaitingPods(b *testing.B) {
	for _, pods := range []int{110, 1100} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) {
			var used time.Duration
			for b.Loop() {
				b.StopTimer()
				n := newLargeNode(b)
				k := n.booted()
				for _, resource := range n.resources {
					k.manager.DeregisterPlugin(resource, n.server.Socket(resource))
				}
				var specs []*v1.Pod
				for i := range pods {
					specs = append(specs, sharedPod(i).spec())
					n.pods.Store(specs[i].Name, specs[i])
					require.Nil(b, k.admit(specs[i]))
				}
				b.StartTimer()
				before := cpuTime(b)
				for _, resource := range n.resources {
					require.NoError(b, k.manager.RegisterPlugin(resource, n.server.Socket(resource)))
				}
				for _, spec := range specs {
					require.Nil(b, k.start(spec))
				}
				used += cpuTime(b) - before
				k.stop()
			}
			b.ReportMetric(float64(used)/float64(b.N), "cpu-ns/op")
		})
	}
}
