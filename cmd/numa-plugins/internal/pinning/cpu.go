package pinning

import (
	"context"
	"errors"
	"math"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	noQuota = -1
	// The kubelet's default CFS period and the kernel's least quota, in microseconds.
	quotaPeriod = 100_000
	leastQuota  = 1_000

	// noteBeside marks a container that runs on its main container's CPUs.
	noteBeside = "besideMain"
	// notePrevious holds the CPUs from before the last resize.
	notePrevious = "previousCPUs"
)

// cpuPlugin stores a cpuset only for exclusive grants. The others' are derived, so
// a change of the shared pool writes nothing for its members.
func (p *pinner) cpuPlugin() resourceplugin.Plugin {
	return resourceplugin.Plugin{
		Resource:      resourceCPU,
		AllContainers: true,
		Zones:         p.cpuZones,
		Hints:         p.hints(resourceCPU),
		Allocate:      p.allocateCPUs,
		Adjust:        p.deriveCpusets,
		Keep:          p.stillGrantable,
		Defaults: func(state *resourceplugin.State) resourceplugin.Cpusets {
			return resourceplugin.Cpusets{CPUs: p.pool.Shared(exclusiveCPUs(state.Grants(resourceCPU)...)).String()}
		},
	}
}

// stillGrantable notices that a reboot has brought other settings, taken CPUs
// offline or put them on other NUMA nodes.
func (p *pinner) stillGrantable(_ resourceplugin.Request, grant resourceplugin.Grant, _ *resourceplugin.State) bool {
	cpus := exclusiveCPUs(grant)
	return cpus.IsEmpty() || p.pool.Free(cpuset.New()).Contains(cpus) && slices.Equal(grant.Amounts, p.cpuAmounts(cpus))
}

func (p *pinner) cpuZones() []resourceplugin.Zone {
	var zones []resourceplugin.Zone
	for _, node := range p.topology.Nodes {
		if cpus := node.CPUs(); !cpus.IsEmpty() {
			zones = append(zones, resourceplugin.Zone{
				Location: resourceplugin.Location{Node: node.ID},
				Capacity: float64(cpus.Size()),
				Reserved: float64(cpus.Difference(p.pool.Grantable()).Size()),
			})
		}
	}
	return zones
}

func (p *pinner) allocateCPUs(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	old, _ := state.Grant(resourceCPU, request.Container)
	container := containersOf(request)[0]
	m := modeOf(request, container)
	allocation := resourceplugin.Allocation{Notes: map[string]string{}}
	if held := exclusiveCPUs(old); !held.IsEmpty() {
		allocation.Notes[notePrevious] = held.String()
	}
	if m == shared {
		if old.Cgroup.CPUQuota != 0 {
			// The kubelet keeps a plugin's quota until it is given another.
			if request.QoSClass != guaranteed {
				return allocation, errors.New("the container cannot leave its exclusive CPUs while it runs: recreate the pod")
			}
			allocation.Cgroup.CPUPeriod = quotaPeriod
			allocation.Cgroup.CPUQuota = max(leastQuota, int64(math.Round(request.Quantity*quotaPeriod)))
		}
		p.unbindMemory(request.Container, state)
		return allocation, nil
	}

	pl := p.newPlacement(resourceCPU, request, state)
	if err := errors.Join(pl.add(container, m), pl.check()); err != nil {
		return allocation, err
	}
	allocation.Cgroup.CPUQuota = noQuota
	if m == besideMain {
		allocation.Notes[noteBeside] = "true"
		return allocation, nil
	}
	cpus, nodes := pl.takeCPUs(old)
	allocation.Cgroup.CPUs, allocation.Amounts = cpus.String(), p.cpuAmounts(cpus)
	return allocation, pl.bindMemory(nodes)
}

// takeCPUs returns the container's CPUs, and the nodes that it may use in all.
func (pl *placement) takeCPUs(old resourceplugin.Grant) (cpuset.CPUSet, []int) {
	n, held := int(pl.total[resourceCPU]), exclusiveCPUs(old)

	// A resize that the kubelet defers is undone before the runtime has seen it, so
	// going back to the last size goes back to the very same CPUs.
	if previous := parseCPUs(old.Notes[notePrevious]); previous.Size() == n && pl.room.cpus.Contains(previous) {
		nodes := union(resourceplugin.Allocation{Amounts: pl.cpuAmounts(previous)}.Nodes(), pl.footprint(resourceCPU))
		allowed := !slices.ContainsFunc(nodes, func(node int) bool { return !pl.request.Allows(node) })
		if (allowed || !held.IsEmpty()) && pl.room.fits(pl.open, nodes) {
			return previous, nodes
		}
	}
	// A container that shrinks keeps the CPUs next to its memory.
	required := pl.footprint(resourceCPU)
	near := 0.0
	for _, amount := range old.Amounts {
		if slices.Contains(required, amount.Node) {
			near += amount.Quantity
		}
	}
	if near < float64(n) {
		required = pl.footprint("")
	}
	nodes := pl.choose(required)
	return pl.room.cpus.Take(nodes, n, held), nodes
}

func (p *pinner) cpuAmounts(cpus cpuset.CPUSet) []resourceplugin.Amount {
	var amounts []resourceplugin.Amount
	for _, node := range p.topology.Nodes {
		if n := node.CPUs().Intersection(cpus).Size(); n > 0 {
			amounts = append(amounts, resourceplugin.Amount{Location: resourceplugin.Location{Node: node.ID}, Quantity: float64(n)})
		}
	}
	return amounts
}

func (p *pinner) deriveCpusets(state *resourceplugin.State) {
	grants := state.Grants(resourceCPU)
	pool := p.pool.Shared(exclusiveCPUs(grants...)).String()
	for _, grant := range grants {
		owner := grant
		if grantedMode(grant) == besideMain {
			owner = mainOf(grant.Container, grants)
		}
		grant.Cgroup.CPUs, grant.ExclusiveCPUs = pool, ""
		if grantedMode(owner) == exclusive {
			grant.Cgroup.CPUs, grant.ExclusiveCPUs = owner.Cgroup.CPUs, owner.Cgroup.CPUs
		}
		state.Revise(grant)
	}
}

func grantedMode(cpu resourceplugin.Grant) mode {
	switch {
	case len(cpu.Amounts) > 0:
		return exclusive
	case cpu.Notes[noteBeside] != "":
		return besideMain
	default:
		return shared
	}
}

// mainOf returns the grant of the main container of a container's pod, or a zero one.
func mainOf(container resourceplugin.Container, grants []resourceplugin.Grant) resourceplugin.Grant {
	for _, grant := range grants {
		if grant.Container.PodUID == container.PodUID && grant.Container.Type == resourceplugin.Main {
			return grant
		}
	}
	return resourceplugin.Grant{}
}

func exclusiveCPUs(grants ...resourceplugin.Grant) cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, grant := range grants {
		if grantedMode(grant) == exclusive {
			sets = append(sets, parseCPUs(grant.Cgroup.CPUs))
		}
	}
	return cpuset.New().Union(sets...)
}

// parseCPUs reads a list that this plugin wrote and the SDK has checksummed.
func parseCPUs(list string) cpuset.CPUSet {
	cpus, _ := cpuset.Parse(list)
	return cpus
}
