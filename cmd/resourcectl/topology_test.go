package main

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

// drawn maps a machine with one NUMA node to a socket and two threads to a core.
func drawn(sockets, cores int, placements ...zones.Placement) string {
	topology := &machine.Topology{}
	for socket := range sockets {
		node := machine.Node{ID: socket, Memory: 1900 << 20}
		for core := socket * cores; core < (socket+1)*cores; core++ {
			node.Cores = append(node.Cores, machine.Core{CPUs: cpuset.New(2*core, 2*core+1), Socket: socket})
		}
		topology.Nodes = append(topology.Nodes, node)
	}
	view, _ := newTopologyView(&zones.Snapshot{Machine: topology})
	view.CPUSets = groupByCPUs(placements)
	markReserved(view.CPUSets, []int64{1, 2, 3, 4, 5, 6, 7})
	var p page
	view.draw(&p)
	return p.text.String()
}

func placement(pod string, dedicated bool, mems string, cpus ...int) zones.Placement {
	return zones.Placement{Pod: zones.PodName{Namespace: "ns", Name: pod}, Dedicated: dedicated, Mems: mems, CPUs: cpuset.New(cpus...)}
}

func TestMap(t *testing.T) {
	placements := []zones.Placement{placement("db", false, "0", 2, 3), placement("db", true, "0", 2, 3), placement("reclaimed", false, "1", 6, 7)}
	for _, pod := range []string{"a", "b", "c", "d", "e"} {
		placements = append(placements, placement(pod, false, "", 1, 4, 5, 6))
	}
	expectText(t, drawn(2, 2, placements...), `
Socket 0
  NUMA node 0   held: 0/4 cpu, 0/1.9Gi memory
    CPUs   [ 0  1] [ 2  3]
    owner    .  a    A  A
Socket 1
  NUMA node 1   held: 0/4 cpu, 0/1.9Gi memory
    CPUs   [ 4  5] [ 6  7]
    owner    a  a   ab  b

KEY   USE         CPUS    MEMORY-NODES   PODS
A     dedicated   2-3     0              ns/db
a     shared      1,4-6   any            ns/a, ns/b, ns/c and 2 more
b     shared      6-7     1              ns/reclaimed
`)
}

func TestMapShowsEachKindOfUse(t *testing.T) {
	mixed, alone, bound := placement("mixed", true, "0", 0, 1, 2), placement("alone", true, "1", 4), placement("bound", false, "1", 6, 7)
	mixed.Exclusive, alone.Exclusive, bound.NUMABound = cpuset.New(2), cpuset.New(4, 5), true
	_, legend, _ := strings.Cut(drawn(2, 2, mixed, alone, bound, placement("dns", false, "", 0)), "\n\n")
	expectText(t, legend, `
KEY   USE          CPUS   MEMORY-NODES   PODS
A     mixed        2      0              ns/mixed
B     dedicated    4      1              ns/alone
C     kept-idle    5      1              ns/alone
a     reserved     0      any            ns/dns
b     shared       0-1    0              ns/mixed
c     numa-bound   6-7    1              ns/bound
`)
}

func TestMapShowsADoubleBooking(t *testing.T) {
	if got := drawn(1, 1, placement("a", true, "", 1), placement("b", true, "", 1)); !strings.Contains(got, " . AB\n") {
		t.Errorf("got:\n%s", got)
	}
}

func TestMapOfALargeMachine(t *testing.T) {
	var placements []zones.Placement
	for cpu := range 60 {
		placements = append(placements, placement(fmt.Sprint(cpu), true, "", cpu))
	}
	got := drawn(12, 16, placements...)
	for line := range strings.Lines(got) {
		if len(line) > 81 {
			t.Errorf("too wide: %s", line)
		}
	}
	if strings.Index(got, "Socket 2") > strings.Index(got, "Socket 10") || !strings.Contains(got, "\nH3    dedicated   59 ") {
		t.Errorf("got:\n%s", got)
	}
}
