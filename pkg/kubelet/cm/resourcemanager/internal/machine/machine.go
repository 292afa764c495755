// Package machine follows the CPUs and NUMA nodes that come and go under a running kubelet.
// It needs no lock.
package machine

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Machine is what is known of the hardware at one moment. It is never changed.
type Machine struct {
	// CPUs and Nodes are all that have been online. A plugin may take a while to notice one that has gone.
	CPUs  cpuset.CPUSet
	Nodes numa.Mask
	// NodeSet is Nodes, in the form that every answer is checked against.
	NodeSet cpuset.CPUSet
	// Online holds the CPUs that are so now.
	Online cpuset.CPUSet
	// Usable holds those of them that pods can run on.
	Usable cpumask.Set
	// CPUNodes holds the NUMA node of each CPU.
	CPUNodes map[int]int
}

// Follower keeps a Machine up to date.
type Follower struct {
	system fs.FS
	allow  func(cpuset.CPUSet) bool

	mu      sync.Mutex
	current Machine
	// seen is the text of the two files that say what is online.
	seen string
}

// Follow starts from what the kubelet found. system is /sys/devices/system, or nil for a machine that never changes.
// New CPUs count only if allow can let pods use them: the kernel ignores a cpuset outside its parent's.
func Follow(found Machine, system fs.FS, allow func(cpuset.CPUSet) bool) *Follower {
	found.Online, found.Usable, found.NodeSet = found.CPUs, cpumask.From(found.CPUs), cpuset.New(found.Nodes.Nodes()...)
	return &Follower{system: system, allow: allow, current: found}
}

// Current returns the machine as of the last Refresh.
func (f *Follower) Current() Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// Refresh reads the machine again. What cannot be read stays as it was.
func (f *Follower) Refresh() {
	if f.system == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	// A kernel without NUMA has no second file.
	cpus, nodes := f.read("cpu/online"), f.read("node/online")
	seen := cpus + " " + nodes
	if seen == f.seen {
		return
	}
	online := parse(cpus)
	if online.IsEmpty() {
		return
	}
	m := Machine{CPUs: f.current.CPUs.Union(online), Nodes: f.current.Nodes, Online: online, CPUNodes: map[int]int{}}
	if !m.CPUs.Equals(f.current.CPUs) && !f.allow(m.CPUs) {
		m.CPUs = f.current.CPUs
	}
	m.Usable = cpumask.From(online.Intersection(m.CPUs))
	maps.Copy(m.CPUNodes, f.current.CPUNodes)
	for _, node := range slices.DeleteFunc(parse(nodes).List(), func(node int) bool { return node >= numa.MaxNodes }) {
		m.Nodes |= numa.MaskOf(node)
		for _, cpu := range parse(f.read(fmt.Sprintf("node/node%d/cpulist", node))).List() {
			m.CPUNodes[cpu] = node
		}
	}
	m.NodeSet = cpuset.New(m.Nodes.Nodes()...)
	f.current, f.seen = m, seen
}

func (f *Follower) read(name string) string {
	text, _ := fs.ReadFile(f.system, name)
	return strings.TrimSpace(string(text))
}

func parse(list string) cpuset.CPUSet {
	set, _ := cpuset.Parse(list)
	return set
}
