package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func (o *options) topologyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "topology",
		Short: "Draw the sockets, NUMA nodes, cores and devices, and who has each",
		Long: `Draw the sockets, NUMA nodes, cores and devices, and who has each.

Each bracket is a core. Under each of its CPUs is the key of the cpuset that has
it: a capital for one pod's own CPUs, a small letter for a pool, a dot for none.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			topology, err := machine.Discover()
			if err != nil {
				return err
			}
			snapshot, err := ask(command, o, func(kubelet *client.Client, ctx context.Context) (*zones.Snapshot, error) {
				return zones.Read(ctx, kubelet, topology)
			})
			if err != nil {
				return err
			}
			view, problems := newTopologyView(snapshot)
			for _, problem := range problems {
				_, _ = fmt.Fprintln(command.ErrOrStderr(), "resourcectl: warning:", printable(problem.Error()))
			}
			return o.format.print(command.OutOrStdout(), view, view.draw)
		},
	}
}

type topologyView struct {
	Policy  string        `json:"policy"`
	Scope   string        `json:"scope"`
	Cores   []coreView    `json:"cores"`
	CPUSets []*cpusetView `json:"cpusets"`
	Zones   []*zones.Zone `json:"zones"`
	Devices []*deviceView `json:"devices"`
}

type coreView struct {
	Socket   int   `json:"socket"`
	NUMANode int   `json:"numaNode"`
	CPUs     []int `json:"cpus"`
}

// cpusetView is one pod's dedicated CPUs, or a pool with all of its pods.
type cpusetView struct {
	Key       string `json:"key"`
	Dedicated bool   `json:"dedicated"`
	Use       use    `json:"use"`
	CPUs      string `json:"cpus"`
	// Mems lists the different cpuset.mems of its containers.
	Mems []string `json:"mems"`
	Pods []string `json:"pods"`

	set cpuset.CPUSet
}

// use is what a cpuset is for.
type use string

const (
	useDedicated use = "dedicated"
	// useMixed is the dedicated part of a container that is in a pool too.
	useMixed use = "mixed"
	// useIdle is one pod's, but none of its containers runs there.
	useIdle      use = "kept-idle"
	useShared    use = "shared"
	useNUMABound use = "numa-bound"
	useReserved  use = "reserved"
)

// part is some of a placement's CPUs.
type part struct {
	zones.Placement
	use use
}

func partsOf(placements []zones.Placement) (parts []part) {
	running := map[zones.PodName]cpuset.CPUSet{}
	for _, p := range placements {
		running[p.Pod] = running[p.Pod].Union(p.CPUs)
	}
	for _, p := range placements {
		add := func(cpus cpuset.CPUSet, dedicated bool, u use) {
			if !cpus.IsEmpty() {
				parts = append(parts, part{zones.Placement{Pod: p.Pod, CPUs: cpus, Mems: p.Mems, Dedicated: dedicated}, u})
			}
		}
		switch pooled := p.CPUs.Difference(p.Exclusive); {
		case !p.Exclusive.IsEmpty() && !pooled.IsEmpty():
			add(p.CPUs.Intersection(p.Exclusive), true, useMixed)
			add(pooled, false, useShared)
		case p.Dedicated:
			add(p.CPUs, true, useDedicated)
		case p.NUMABound:
			add(p.CPUs, false, useNUMABound)
		default:
			add(p.CPUs, false, useShared)
		}
		add(p.Exclusive.Difference(running[p.Pod]), true, useIdle)
	}
	return parts
}

// markReserved tells a pool on the reserved CPUs from a shared pool that has shrunk
// to them, by there being a wider one.
func markReserved(groups []*cpusetView, allocatable []int64) {
	offered := func(group *cpusetView) bool {
		return group.Use == useShared && slices.ContainsFunc(allocatable, func(cpu int64) bool { return group.set.Contains(int(cpu)) })
	}
	if slices.ContainsFunc(groups, offered) {
		for _, group := range groups {
			if group.Use == useShared && !offered(group) {
				group.Use = useReserved
			}
		}
	}
}

func newTopologyView(snapshot *zones.Snapshot) (*topologyView, []error) {
	view := &topologyView{
		Policy:  snapshot.Status.GetTopologyPolicy(),
		Scope:   snapshot.Status.GetTopologyScope(),
		CPUSets: groupByCPUs(snapshot.Placements()),
		Devices: devicesOf(snapshot),
	}
	markReserved(view.CPUSets, snapshot.Allocatable.GetCpuIds())
	for _, node := range snapshot.Machine.Nodes {
		for _, core := range node.Cores {
			view.Cores = append(view.Cores, coreView{Socket: core.Socket, NUMANode: node.ID, CPUs: core.CPUs.List()})
		}
	}
	var problems []error
	view.Zones, problems = snapshot.Zones()
	return view, problems
}

func groupByCPUs(placements []zones.Placement) []*cpusetView {
	groups := []*cpusetView{}
	for _, placement := range partsOf(placements) {
		pod := placement.Pod.String()
		// A sidecar on its main container's CPUs is no pool. Two pods that are
		// given the same dedicated CPUs stay apart, so that the map shows it.
		i := slices.IndexFunc(groups, func(group *cpusetView) bool {
			return group.set.Equals(placement.CPUs) &&
				(slices.Equal(group.Pods, []string{pod}) || !group.Dedicated && group.Use == placement.use)
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, &cpusetView{Use: placement.use, CPUs: placement.CPUs.String(), set: placement.CPUs, Mems: []string{}})
		}
		group := groups[i]
		if placement.Dedicated && !group.Dedicated {
			group.Dedicated, group.Use = true, placement.use
		}
		group.Pods = insertOnce(group.Pods, pod)
		if placement.Mems != "" {
			group.Mems = insertOnce(group.Mems, placement.Mems)
		}
	}

	slices.SortFunc(groups, func(a, b *cpusetView) int {
		return cmp.Or(slices.Compare(a.set.List(), b.set.List()), slices.Compare(a.Pods, b.Pods))
	})
	var dedicated, pools []*cpusetView
	for _, group := range groups {
		if group.Dedicated {
			group.Key = key('A', len(dedicated))
			dedicated = append(dedicated, group)
		} else {
			group.Key = key('a', len(pools))
			pools = append(pools, group)
		}
	}
	return append(append(groups[:0], dedicated...), pools...)
}

func insertOnce(sorted []string, value string) []string {
	if i, found := slices.BinarySearch(sorted, value); !found {
		return slices.Insert(sorted, i, value)
	}
	return sorted
}

// key counts A to Z, then A2 to Z2, so that keys can be run together.
func key(first rune, index int) string {
	letter := string(first + rune(index%26))
	if index < 26 {
		return letter
	}
	return fmt.Sprint(letter, index/26+1)
}
