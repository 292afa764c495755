package main

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

// Allocations of memory stand for work, since they do not depend on the machine's speed.
func TestTenTimesThePodsCostTwelveTimesAsMuchAtMost(t *testing.T) {
	work := func(pods int) float64 {
		n := newNode(t, machinetest.Shape{Nodes: 2, CachesPerNode: 2, CoresPerCache: 8, Threads: 2}.Topology(), cpupool.Config{})
		n.ask(guaranteed("pinned", requests{"cpu": 4, "memory": gi}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range pods {
			n.ask(guaranteed(fmt.Sprint(i), requests{"cpu": 0.01, "memory": 1 << 20}))
		}
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs - before.Mallocs)
	}
	require.LessOrEqual(t, work(400)/work(40), 12.0)
}
