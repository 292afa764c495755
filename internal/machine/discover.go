package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

const (
	cpuDir  = "devices/system/cpu"
	nodeDir = "devices/system/node"
)

// Discover reads the topology from /sys.
func Discover() (*Topology, error) { return Read(os.DirFS("/sys")) }

// Read reads the topology from a sysfs tree.
//
// CPUs are grouped by the kernel's lists of which share a core or a cache. The ID
// files beside those lists may be missing, and repeat within a socket or a node.
func Read(tree fs.FS) (*Topology, error) {
	sys := &sysfs{tree: tree}
	online := sys.list(cpuDir + "/online")
	if online.IsEmpty() {
		return nil, cmp.Or(sys.err, errors.New("/sys/devices/system shows no online CPU: is /sys mounted?"))
	}
	topology := &Topology{
		Isolated: sys.list(cpuDir + "/isolated").Intersection(online),
		Offline:  sys.list(cpuDir + "/present").Difference(online),
	}
	ids, homeless := sys.numbered(nodeDir, "node"), online
	cpus := make([]cpuset.CPUSet, max(1, len(ids)))
	for i, id := range ids {
		dir := fmt.Sprint(nodeDir, "/node", id)
		// The list may have offline CPUs, and emulated nodes repeat each other's.
		cpus[i] = sys.cpus(dir+"/cpulist", dir+"/cpumap").Intersection(homeless)
		homeless = homeless.Difference(cpus[i])
		topology.Nodes = append(topology.Nodes, Node{ID: id, Memory: sys.memory(dir), HugePages: sys.hugePages(dir), Distances: sys.distances(dir, ids)})
	}
	if len(ids) == 0 {
		topology.Nodes = []Node{sys.onlyNode()}
	}
	cpus[0] = cpus[0].Union(homeless)
	caches := 0
	for i := range topology.Nodes {
		topology.Nodes[i].Cores, caches = sys.cores(cpus[i], caches)
	}
	if sys.err != nil {
		return nil, fmt.Errorf("read the machine's topology: %w", sys.err)
	}
	return topology, nil
}

// onlyNode describes a kernel built without NUMA, where the only valid cpuset.mems is 0.
func (s *sysfs) onlyNode() Node {
	var info unix.Sysinfo_t
	s.check("sysinfo", unix.Sysinfo(&info))
	return Node{Memory: info.Totalram * uint64(info.Unit), HugePages: s.hugePages("kernel/mm")}
}

// cores groups one node's CPUs. It numbers their caches from firstCache, and returns the next number.
func (s *sysfs) cores(cpus cpuset.CPUSet, firstCache int) (cores []Core, nextCache int) {
	type cache struct {
		socket int
		shared string
	}
	caches, rest := map[cache]int{}, cpus
	for _, cpu := range cpus.List() {
		if !rest.Contains(cpu) {
			continue
		}
		dir := fmt.Sprint(cpuDir, "/cpu", cpu)
		threads := s.cpus(dir+"/topology/thread_siblings_list", dir+"/topology/thread_siblings").Intersection(rest).Union(cpuset.New(cpu))
		key := cache{s.socket(dir), s.level3(dir).String()}
		if _, seen := caches[key]; !seen {
			caches[key] = firstCache + len(caches)
		}
		cores, rest = append(cores, Core{CPUs: threads, Socket: key.socket, L3: caches[key]}), rest.Difference(threads)
	}
	return cores, firstCache + len(caches)
}

// socket names a package that the firmware has not numbered after its lowest CPU.
func (s *sysfs) socket(cpu string) int {
	if id, err := strconv.Atoi(s.text(cpu + "/topology/physical_package_id")); err == nil && id >= 0 {
		return id
	}
	if siblings := s.cpus(cpu+"/topology/core_siblings_list", cpu+"/topology/core_siblings"); !siblings.IsEmpty() {
		return siblings.List()[0]
	}
	return 0
}

func (s *sysfs) level3(cpu string) cpuset.CPUSet {
	for _, index := range slices.Backward(s.numbered(cpu+"/cache", "index")) {
		if dir := fmt.Sprint(cpu, "/cache/index", index); s.text(dir+"/level") == "3" {
			return s.cpus(dir+"/shared_cpu_list", dir+"/shared_cpu_map")
		}
	}
	return cpuset.New()
}

func (s *sysfs) memory(node string) uint64 {
	_, rest, found := strings.Cut(s.text(node+"/meminfo"), "MemTotal:")
	if !found {
		return 0
	}
	kibibytes, _, _ := strings.Cut(rest, "kB")
	return s.number(node+"/meminfo", kibibytes) << 10
}

func (s *sysfs) hugePages(parent string) []HugePages {
	var pools []HugePages
	for _, name := range s.names(parent + "/hugepages") {
		dir := path.Join(parent, "hugepages", name)
		size := s.number(dir, strings.TrimSuffix(strings.TrimPrefix(name, "hugepages-"), "kB")) << 10
		pools = append(pools, HugePages{Size: size, Count: s.number(dir+"/nr_hugepages", cmp.Or(s.text(dir+"/nr_hugepages"), "0"))})
	}
	slices.SortFunc(pools, func(a, b HugePages) int { return cmp.Compare(a.Size, b.Size) })
	return pools
}

// distances reads a row that has a column for each online node.
func (s *sysfs) distances(node string, ids []int) map[int]uint64 {
	row := strings.Fields(s.text(node + "/distance"))
	if len(row) != len(ids) {
		return nil
	}
	distances := map[int]uint64{}
	for i, text := range row {
		distances[ids[i]] = s.number(node+"/distance", text)
	}
	return distances
}
