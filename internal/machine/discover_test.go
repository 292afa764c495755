package machine

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

// tree holds files by their path under /sys/devices/system.
type tree map[string]string

func (t tree) fs() fstest.MapFS {
	files := fstest.MapFS{}
	for path, text := range t {
		files["devices/system/"+path] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return files
}

// each gives some CPUs the same file.
func (t tree) each(cpus, file, text string) tree {
	set, _ := cpuset.Parse(cpus)
	for _, cpu := range set.List() {
		t[fmt.Sprintf("cpu/cpu%d/%s", cpu, file)] = text
	}
	return t
}

// layout gives each core as "node/socket/cache:CPUs".
func layout(topology *Topology) string {
	var cores []string
	for _, node := range topology.Nodes {
		for _, core := range node.Cores {
			cores = append(cores, fmt.Sprintf("%d/%d/%d:%s", node.ID, core.Socket, core.L3, core.CPUs))
		}
	}
	return strings.Join(cores, " ")
}

func TestDiscoverAgreesWithTheKernel(t *testing.T) {
	topology, err := Discover()
	require.NoError(t, err)
	online, err := os.ReadFile("/sys/devices/system/cpu/online")
	require.NoError(t, err)
	require.Equal(t, strings.TrimSpace(string(online)), topology.CPUs().String())
	var memory uint64
	for _, node := range topology.Nodes {
		memory += node.Memory
	}
	require.NotZero(t, memory)
}

func TestCPUsAreGroupedByWhatTheyShare(t *testing.T) {
	const threads, socket, level, shared = "topology/thread_siblings_list", "topology/physical_package_id", "cache/index3/level", "cache/index3/shared_cpu_list"
	four := func() tree { return tree{"cpu/online": "0-3", "node/node0/cpulist": "0-3"} }
	for name, c := range map[string]struct {
		tree tree
		want string
	}{
		"caches with no id": {
			four().each("0-3", level, "3").each("0-1", shared, "0-1").each("2-3", shared, "2-3"), "0/0/0:0 0/0/0:1 0/0/1:2 0/0/1:3",
		},
		"a cache that is not at index 3": {
			four().each("0-3", "cache/index2/level", "3").each("0", "cache/index2/shared_cpu_map", "1").each("1-3", "cache/index2/shared_cpu_map", "e"),
			"0/0/0:0 0/0/1:1 0/0/1:2 0/0/1:3",
		},
		"one core_id for different cores, and two for one": {
			four().each("0,2", "topology/core_id", "0").each("1,3", "topology/core_id", "1").each("0-1", threads, "0-1"), "0/0/0:0-1 0/0/0:2 0/0/0:3",
		},
		"masks only": {
			tree{"cpu/online": "0-1,32", "node/node0/cpumap": "00000000,00000002", "node/node1/cpumap": "00000001,00000001"}.
				each("0,32", "topology/thread_siblings", "00000001,00000001"), "0/0/0:1 1/0/1:0,32",
		},
		"a cache that spans nodes, whose numbers have gaps": {
			tree{"cpu/online": "0-1", "node/node10/cpulist": "0", "node/node2/cpulist": "1"}.each("0-1", level, "3").each("0-1", shared, "0-1"), "2/0/0:1 10/0/1:0",
		},
		"offline threads that are still listed": {
			tree{"cpu/online": "0,2\n\x00", "node/node0/cpulist": "0-3"}.each("0", threads, "0-1").each("2", threads, "2-3"), "0/0/0:0 0/0/0:2",
		},
		"sockets with no number": {
			four().each("0-3", socket, "-1").each("0-1", "topology/core_siblings_list", "0-1").each("2-3", "topology/core_siblings_list", "2-3"),
			"0/0/0:0 0/0/0:1 0/2/1:2 0/2/1:3",
		},
		"a kernel without NUMA": {tree{"cpu/online": "0-1"}.each("1", socket, "1"), "0/0/0:0 0/1/1:1"},
	} {
		topology, err := Read(c.tree.fs())
		require.NoError(t, err, name)
		require.Equal(t, c.want, layout(topology), name)
	}
}

func TestMemoryAndUnusualCPUs(t *testing.T) {
	topology, err := Read(tree{
		"cpu/online": "0-1", "cpu/present": "0-3", "cpu/isolated": "1-2",
		"node/node0/cpulist": "0-1", "node/node0/meminfo": "\nNode 0 MemTotal:  4194304 kB\nNode 0 MemFree: 1 kB", "node/node0/distance": "10 80",
		"node/node0/hugepages/hugepages-1048576kB/nr_hugepages": "1", "node/node0/hugepages/hugepages-2048kB/nr_hugepages": "512",
		"node/node250/cpulist": "", "node/node250/meminfo": "Node 250 MemTotal: 1024 kB",
	}.fs())
	require.NoError(t, err)
	require.Equal(t, "1 2-3", fmt.Sprint(topology.Isolated, topology.Offline))
	require.Equal(t, []HugePages{{Size: 2 << 20, Count: 512}, {Size: 1 << 30, Count: 1}}, topology.Nodes[0].HugePages)
	require.EqualValues(t, 2<<30, topology.Nodes[0].RegularMemory())
	require.Equal(t, map[int]uint64{0: 10, 250: 80}, topology.Nodes[0].Distances)
	require.Equal(t, Node{ID: 250, Memory: 1 << 20}, topology.Nodes[1])
}

func TestOnlyNodesBelow64AreNameable(t *testing.T) {
	topology := Topology{Nodes: []Node{{ID: 0}, {ID: 63}, {ID: 64}}}
	require.Equal(t, []int{0, 63}, topology.NameableNodeIDs())
}

func TestAnUnreadableTreeIsNamed(t *testing.T) {
	for want, files := range map[string]tree{
		"no online CPU": {},
		"node0/cpumap":  {"cpu/online": "0", "node/node0/cpumap": "xyz"},
		"cpu/isolated":  {"cpu/online": "0", "cpu/isolated": "a"},
	} {
		_, err := Read(files.fs())
		require.ErrorContains(t, err, want)
	}
}

func TestAFollowerReadsAgainOnlyAfterAChange(t *testing.T) {
	const pages = "devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages"
	files := tree{"cpu/online": "0-1", "node/node0/cpulist": "0-1"}.fs()
	follower, err := Follow(files)
	require.NoError(t, err)
	require.Same(t, follower.Current(), follower.Current())

	files["devices/system/cpu/online"].Data = []byte("0")
	require.Equal(t, "0", follower.Current().CPUs().String())
	files[pages] = &fstest.MapFile{Data: []byte("7")}
	last := follower.Current()
	require.Equal(t, []HugePages{{Size: 2 << 20, Count: 7}}, last.Nodes[0].HugePages)
	files["devices/system/cpu/online"].Data = nil
	require.Same(t, last, follower.Current())
}
