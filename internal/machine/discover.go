package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	cadvisor "github.com/google/cadvisor/lib/model"
	"github.com/google/cadvisor/lib/utils/sysfs"
	"github.com/google/cadvisor/lib/utils/sysinfo"
	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

const isolatedFile = "/sys/devices/system/cpu/isolated"

// Discover reads the topology from /sys.
func Discover() (*Topology, error) {
	sys := sysfs.NewRealSysFs()
	nodes, _, err := sysinfo.GetNodesInfo(sys)
	if err != nil {
		return nil, fmt.Errorf("read the machine's topology: %w", err)
	}
	if paths, err := sys.GetNodesPaths(); err == nil && len(paths) == 0 {
		node, err := onlyNode(sys, nodes)
		if err != nil {
			return nil, fmt.Errorf("read the machine's memory: %w", err)
		}
		nodes = []cadvisor.Node{node}
	}
	isolated, err := readIsolated(isolatedFile)
	if err != nil {
		return nil, err
	}
	return fromCAdvisor(nodes, isolated)
}

// onlyNode describes a kernel built without NUMA. There cAdvisor makes up a node
// with no memory for each socket, but the only valid cpuset.mems is 0.
func onlyNode(sys sysfs.SysFs, sockets []cadvisor.Node) (cadvisor.Node, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return cadvisor.Node{}, err
	}
	pages, err := sysinfo.GetHugePagesInfo(sys, "/sys/kernel/mm/hugepages/")
	node := cadvisor.Node{Memory: info.Totalram * uint64(info.Unit), HugePages: pages}
	for _, socket := range sockets {
		node.Cores = append(node.Cores, socket.Cores...)
	}
	return node, err
}

func readIsolated(path string) (cpuset.CPUSet, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return cpuset.New(), nil
	}
	if err != nil {
		return cpuset.New(), err
	}
	cpus, err := cpuset.Parse(strings.TrimSpace(string(text)))
	if err != nil {
		return cpuset.New(), fmt.Errorf("%s: %w", path, err)
	}
	return cpus, nil
}

func fromCAdvisor(nodes []cadvisor.Node, isolated cpuset.CPUSet) (*Topology, error) {
	type cache struct{ node, socket, id int }
	caches := map[cache]int{}
	topology := &Topology{}
	// cAdvisor lists in the order of file names, where 10 comes before 2.
	slices.SortFunc(nodes, func(a, b cadvisor.Node) int { return cmp.Compare(a.Id, b.Id) })
	for _, in := range nodes {
		node := Node{ID: in.Id, Memory: in.Memory}
		slices.SortFunc(in.Cores, func(a, b cadvisor.Core) int {
			return cmp.Compare(slices.Min(a.Threads), slices.Min(b.Threads))
		})
		for _, core := range in.Cores {
			// A core lists its L3 only if that is not the whole node's.
			key := cache{node: in.Id, socket: core.SocketID, id: -1}
			if i := slices.IndexFunc(core.UncoreCaches, func(c cadvisor.Cache) bool { return c.Level == 3 }); i >= 0 {
				key.id = core.UncoreCaches[i].Id
			}
			if _, seen := caches[key]; !seen {
				caches[key] = len(caches)
			}
			node.Cores = append(node.Cores, Core{CPUs: cpuset.New(core.Threads...), Socket: core.SocketID, L3: caches[key]})
		}
		if len(in.Distances) == len(nodes) {
			node.Distances = map[int]uint64{}
			for i, distance := range in.Distances {
				node.Distances[nodes[i].Id] = distance
			}
		}
		for _, pool := range in.HugePages {
			node.HugePages = append(node.HugePages, HugePages{Size: pool.PageSize * 1024, Count: pool.NumPages})
		}
		slices.SortFunc(node.HugePages, func(a, b HugePages) int { return cmp.Compare(a.Size, b.Size) })
		topology.Nodes = append(topology.Nodes, node)
	}
	online := topology.CPUs()
	if online.IsEmpty() {
		return nil, errors.New("/sys/devices/system shows no online CPU: is /sys mounted?")
	}
	topology.Isolated = isolated.Intersection(online)
	return topology, nil
}
