package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpuset"
)

// cpuPolicy gives NUMA-bound pods the highest free CPUs of their nodes. The
// other CPUs are pooled: the last for reclaimed_cores, the rest for
// shared_cores and system_cores.
type cpuPolicy struct {
	machine machine
	rampUp  time.Duration
	// wholeNodes leaves those pods' nodes out of the pools.
	wholeNodes bool
}

func (cpuPolicy) resource() string { return "cpu" }

func cpuCount(node numaNode) float64 { return float64(node.cpus.Size()) }

func (c cpuPolicy) free(held grants) cpuset.CPUSet {
	free := c.machine.cpus()
	for _, g := range held.boundMains() {
		free = free.Difference(cpuset.MustParse(g.CPUs))
	}
	return free
}

func (c cpuPolicy) hints(held grants, want *grant) (*pluginapi.ListOfTopologyHints, error) {
	switch {
	case want.Bound:
		free := c.free(held)
		return fittingHints(c.machine, want.Quantity, cpuCount, func(node numaNode) float64 {
			return float64(node.cpus.Intersection(free).Size())
		}), nil
	case want.Level == pluginapi.KatalystQoSLevelDedicatedCores:
		return nil, errors.New("dedicated_cores needs numa_binding")
	case want.Quantity > float64(c.machine.cpus().Size()):
		// Allocate has no such check.
		return nil, fmt.Errorf("the pool is too small for %v CPUs", want.Quantity)
	}
	return nil, nil
}

func (c cpuPolicy) place(held grants, want *grant, nodes []uint64) error {
	if !want.Bound {
		if want.Level == pluginapi.KatalystQoSLevelSharedCores {
			want.RampUpUntil = time.Now().Add(c.rampUp)
		}
		return nil
	}
	free, count := c.machine.among(nodes).cpus().Intersection(c.free(held)).ToSlice(), int(math.Ceil(want.Quantity))
	if len(free) < count {
		return fmt.Errorf("nodes %v have %d free CPUs, not %d", nodes, len(free), count)
	}
	want.Nodes, want.CPUs = nodes, cpuset.NewCPUSet(free[len(free)-count:]...).String()
	return nil
}

func (c cpuPolicy) pooled(held grants) cpuset.CPUSet {
	if c.wholeNodes {
		return held.unbound(c.machine).cpus()
	}
	return c.free(held)
}

// cpus is empty for a request of zero, and once NUMA-bound pods have left nothing to pool.
func (c cpuPolicy) cpus(held grants, g *grant) cpuset.CPUSet {
	pooled := c.pooled(held).ToSlice()
	switch {
	case g.Bound:
		return cpuset.MustParse(g.CPUs)
	case g.Quantity == 0:
		return cpuset.NewCPUSet()
	case len(pooled) < 2 || !g.RampUpUntil.IsZero():
		return cpuset.NewCPUSet(pooled...)
	case g.Level == pluginapi.KatalystQoSLevelReclaimedCores:
		return cpuset.NewCPUSet(pooled[len(pooled)-1])
	}
	return cpuset.NewCPUSet(pooled[:len(pooled)-1]...)
}

func (c cpuPolicy) entries(held grants, g *grant, _ bool) entries {
	cpus := c.cpus(held, g)
	return entries{c.resource(): {
		OciPropertyName: "CpusetCpus", IsScalarResource: true,
		AllocatedQuantity: float64(cpus.Size()), AllocationResult: cpus.String(),
	}}
}

func (c cpuPolicy) allocated(held grants, g *grant) []*pluginapi.TopologyAwareQuantity {
	cpus := c.cpus(held, g)
	return perNode(c.machine, func(node numaNode) float64 { return float64(node.cpus.Intersection(cpus).Size()) })
}

func (c cpuPolicy) allocatable() *pluginapi.AllocatableTopologyAwareResource {
	return allAllocatable(perNode(c.machine, cpuCount))
}
