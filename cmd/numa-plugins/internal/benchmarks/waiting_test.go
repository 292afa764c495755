package benchmarks

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

func (k *kubelet) admitShared(count int) (pods []*v1.Pod) {
	for i := range count {
		pods = append(pods, newPod(fmt.Sprint("shared-", i), map[v1.ResourceName]string{"cpu": "10m", "memory": "1Mi"}))
		k.admit(pods[i])
	}
	return pods
}

// BenchmarkWaitingPods has the plugins come to a node whose shared pods all wait for them.
func BenchmarkWaitingPods(b *testing.B) {
	topology := machinetest.Shape{Nodes: 2, CachesPerNode: 2, CoresPerCache: 8, Threads: 2}.Topology()
	for _, count := range []int{110, 1100} {
		b.Run(fmt.Sprint("pods=", count), func(b *testing.B) {
			var used time.Duration
			for b.Loop() {
				b.StopTimer()
				k := startKubelet(b, topology)
				pods := k.admitShared(count)
				b.StartTimer()
				before := cpuTime(b)
				k.registerPlugins()
				for _, pod := range pods {
					k.awaitGrants(pod)
				}
				used += cpuTime(b) - before
			}
			b.ReportMetric(float64(used)/float64(b.N), "cpu-ns/op")
		})
	}
}
