package main

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

var (
	cpuRequests    = rapid.SampledFrom([]float64{1, 2, 0.5, 4, 1.5, 3, 8, 16})
	memoryRequests = rapid.SampledFrom([]float64{gi, 3*gi + 1, 6 * gi, 12 * gi})
)

func drawPod(t *rapid.T, uid string) *pod {
	draw := func() requests {
		return requests{
			"cpu": cpuRequests.Draw(t, "cpu"), "memory": memoryRequests.Draw(t, "memory"),
			hugePages: rapid.SampledFrom([]float64{0, 0, 6 << 20, gi * 3 / 4}).Draw(t, "huge pages"),
		}
	}
	p := guaranteed(uid, draw())
	if rapid.IntRange(0, 2).Draw(t, "dedicated") == 2 {
		p.level = api.QoSLevelDedicated
	}
	for i := range rapid.IntRange(0, 2).Draw(t, "others") {
		p.with(fmt.Sprint("c", i), rapid.SampledFrom([]api.ContainerType{api.ContainerType_SIDECAR, api.ContainerType_INIT}).Draw(t, "type"), draw())
	}
	return p
}

func TestPodsComeGoAndResizeOnAnyMachine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology := machinetest.Draw(t)
		config := cpupool.Config{SpreadAcrossNodes: configfile.Bool(rapid.Bool().Draw(t, "spread")), AlignBySocket: configfile.Bool(rapid.Bool().Draw(t, "bySocket"))}
		n := newNode(t, topology, config)
		n.restricted, n.podScope = rapid.Bool().Draw(t, "restricted"), rapid.Bool().Draw(t, "podScope")
		var pods []*pod
		before := n.poll()
		for step := range 12 {
			action := rapid.SampledFrom([]string{"admit", "resize", "admit", "remove", "reboot"}).Draw(t, "action")
			var p *pod
			var affinities map[string]numa.Mask
			var err error
			if action == "admit" || len(pods) == 0 {
				action, p = "admit", drawPod(t, fmt.Sprint("pod", step))
			} else {
				p = pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")]
			}
			switch action {
			case "admit":
				if affinities, err = n.admit(p); err == nil {
					pods = append(pods, p)
				}
			case "resize":
				err = n.resize(p, requests{"cpu": cpuRequests.Draw(t, "cpu"), "memory": memoryRequests.Draw(t, "memory")})
			case "remove":
				n.remove(p)
				pods = slices.DeleteFunc(pods, func(other *pod) bool { return other == p })
			case "reboot":
				n.restart(topology, config)
				n.resume(pods...)
			}

			after := n.poll()
			checkMachine(t, topology, pods, after)
			if action == "reboot" || action == "admit" && err != nil {
				require.Equal(t, before, after)
			}
			for name, o := range after {
				old, existed := before[name]
				if existed && old.amounts["cpu"] != nil && (name != p.uid+"/main" || err != nil) {
					require.Equal(t, old.cgroup[api.PropertyCpusetCpus], o.cgroup[api.PropertyCpusetCpus], "%s was moved", name)
				}
			}
			for name, affinity := range affinities {
				for resource, amounts := range after[p.uid+"/"+name].amounts {
					for id := range amounts {
						require.True(t, affinity == 0 || affinity.Contains(numa.MaskOf(int(id))), "%s of %s is on %d, not on %v", resource, name, id, affinity)
					}
				}
			}
			before = after
		}
	})
}

// checkMachine states the rules without the plugins' own code.
func checkMachine(t *rapid.T, topology *machine.Topology, pods []*pod, outcomes map[string]outcome) {
	var taken, withMemory cpuset.CPUSet
	for _, node := range topology.Nodes {
		if node.Memory > 0 {
			withMemory = withMemory.Union(cpuset.New(node.ID))
		}
	}
	used := map[string]map[uint64]uint64{"memory": {}, hugePages: {}}
	var shared []outcome
	containers := 0
	for _, p := range pods {
		for _, c := range p.containers {
			containers++
			o, cpu := outcomes[p.uid+"/"+c.Name], c.Requests["cpu"]
			cpus := o.set(api.PropertyCpusetCpus)
			dedicated := p.level == api.QoSLevelDedicated
			switch {
			case c.Type == api.ContainerType_INIT && outcomes[p.uid+"/main"].amounts["cpu"] != nil:
				main := outcomes[p.uid+"/main"].set(api.PropertyCpusetCpus)
				require.True(t, main.IsSubsetOf(cpus) && (cpu > float64(main.Size()) || cpus.Equals(main)), "%s is not on %s", cpus, main)
				require.Empty(t, o.amounts)
				continue
			case c.Type == api.ContainerType_INIT || !dedicated && cpu != math.Trunc(cpu):
				shared = append(shared, o)
				continue
			case c.Type == api.ContainerType_MAIN || cpu == math.Trunc(cpu):
				require.EqualValues(t, math.Ceil(cpu), cpus.Size())
				require.True(t, cpus.Intersection(taken).IsEmpty(), "a CPU has two owners")
				taken = taken.Union(cpus)
			default:
				require.Equal(t, outcomes[p.uid+"/main"].set(api.PropertyCpusetCpus), cpus)
			}
			require.Equal(t, "-1", o.cgroup[api.PropertyCPUQuota])
			var nodes []int
			for _, node := range topology.Nodes {
				if !node.CPUs().Intersection(cpus).IsEmpty() {
					nodes = append(nodes, node.ID)
				}
			}
			for resource := range used {
				total := uint64(0)
				for id, bytes := range o.amounts[resource] {
					used[resource][id] += bytes
					total, nodes = total+bytes, append(nodes, int(id))
					require.True(t, resource != hugePages || bytes%(2<<20) == 0, "a huge page is split")
				}
				require.EqualValues(t, c.Requests[resource], total, resource)
			}
			require.Equal(t, cpuset.New(nodes...).Intersection(withMemory).String(), o.cgroup[api.PropertyCpusetMems])
		}
	}
	require.Len(t, outcomes, containers, "a leak")
	pool := topology.CPUs().Difference(taken.Union(topology.Isolated))
	require.True(t, pool.Contains(0))
	for _, o := range shared {
		require.Equal(t, pool.String(), o.cgroup[api.PropertyCpusetCpus])
		require.Equal(t, withMemory.String(), o.cgroup[api.PropertyCpusetMems])
		require.NotEqual(t, "-1", o.cgroup[api.PropertyCPUQuota])
		require.Empty(t, o.amounts)
	}
	for _, node := range topology.Nodes {
		require.LessOrEqual(t, used["memory"][uint64(node.ID)], node.RegularMemory())
		require.LessOrEqual(t, used[hugePages][uint64(node.ID)], node.Memory-node.RegularMemory())
	}
}
