package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpuset"
)

// numaNode is a NUMA node that has CPUs.
type numaNode struct {
	id, socket int
	cpus       cpuset.CPUSet
	memory     float64
}

type machine []numaNode

func readMachine() (machine, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return nil, err
	}
	ids, err := readList("/sys/devices/system/node/has_cpu")
	if err != nil {
		return nil, err
	}

	var m machine
	for _, id := range ids.ToSlice() {
		cpus, err := readList(fmt.Sprintf("/sys/devices/system/node/node%d/cpulist", id))
		if err != nil {
			return nil, err
		}
		text, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/physical_package_id", cpus.ToSlice()[0]))
		if err != nil {
			return nil, err
		}
		socket, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			return nil, err
		}
		m = append(m, numaNode{id: id, socket: socket, cpus: cpus, memory: float64(int64(info.Totalram) / int64(ids.Size()))})
	}
	return m, nil
}

func readList(path string) (cpuset.CPUSet, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return cpuset.CPUSet{}, err
	}
	return cpuset.Parse(strings.TrimSpace(string(text)))
}

func (m machine) where(keep func(numaNode) bool) machine {
	var kept machine
	for _, node := range m {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}

// among returns the nodes that have these IDs.
func (m machine) among(ids []uint64) machine {
	return m.where(func(node numaNode) bool {
		for _, id := range ids {
			if int(id) == node.id {
				return true
			}
		}
		return false
	})
}

func (m machine) ids() []uint64 {
	var ids []uint64
	for _, node := range m {
		ids = append(ids, uint64(node.id))
	}
	return ids
}

func (m machine) cpus() cpuset.CPUSet {
	all := cpuset.NewCPUSet()
	for _, node := range m {
		all = all.Union(node.cpus)
	}
	return all
}

// subsets returns every non-empty set of nodes.
func (m machine) subsets() []machine {
	var sets []machine
	for _, node := range m {
		for _, set := range sets {
			sets = append(sets, append(machine{node}, set...))
		}
		sets = append(sets, machine{node})
	}
	return sets
}
