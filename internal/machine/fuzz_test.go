package machine

import (
	"maps"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzRead replaces one file of a good tree.
func FuzzRead(f *testing.F) {
	const pages = "node/node0/hugepages/hugepages-2048kB/nr_hugepages"
	good := tree{
		"cpu/online": "0-3", "cpu/present": "0-4", "cpu/isolated": "3",
		"node/node0/cpulist": "0-1", "node/node0/meminfo": "Node 0 MemTotal: 4194304 kB", "node/node0/distance": "10 20", pages: "512",
		"node/node1/cpumap": "c", "cpu/cpu2/topology/core_siblings_list": "2-3",
	}.each("0-1", "topology/thread_siblings_list", "0-1").each("0", "topology/physical_package_id", "0").
		each("0", "cache/index3/level", "3").each("0", "cache/index3/shared_cpu_list", "0-3")
	paths := slices.Sorted(maps.Keys(good))
	for i, path := range paths {
		f.Add(uint8(i), good[path])
		f.Add(uint8(i), "0-2000000000")
	}
	f.Add(uint8(slices.Index(paths, pages)), "18446744073709551615")
	f.Fuzz(func(t *testing.T, file uint8, text string) {
		path, files := paths[int(file)%len(paths)], maps.Clone(good)
		files[path] = text
		online := (&sysfs{tree: files.fs()}).list(cpuDir + "/online")
		if online.Size() > 256 {
			t.Skip("too slow to read")
		}
		topology, err := Read(files.fs())
		if err != nil {
			require.Regexp(t, regexp.QuoteMeta(path)+"|no online CPU", err.Error(), "the error must name the file")
			return
		}
		var cpus []int
		for _, node := range topology.Nodes {
			for _, core := range node.Cores {
				require.False(t, core.CPUs.IsEmpty())
				cpus = append(cpus, core.CPUs.List()...)
			}
			require.LessOrEqual(t, node.RegularMemory(), node.Memory)
		}
		require.ElementsMatch(t, online.List(), cpus, "each online CPU must be in one core")
		require.True(t, topology.Isolated.IsSubsetOf(online))
		require.Empty(t, topology.Offline.Intersection(online).List())
	})
}
