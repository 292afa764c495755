package cpupool

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// cpusBy returns the machine's CPUs by node, cache or core.
func cpusBy(topology *machine.Topology, key func(machine.Node, machine.Core) int) map[int]cpuset.CPUSet {
	groups := map[int]cpuset.CPUSet{}
	for _, node := range topology.Nodes {
		for _, core := range node.Cores {
			groups[key(node, core)] = groups[key(node, core)].Union(core.CPUs)
		}
	}
	return groups
}

// counts returns how many of the CPUs each group has, largest first and without zeros.
func counts(groups map[int]cpuset.CPUSet, cpus cpuset.CPUSet) []int {
	var sizes []int
	for _, members := range groups {
		if n := members.Intersection(cpus).Size(); n > 0 {
			sizes = append(sizes, n)
		}
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return sizes
}

func TestTakeOnAnyMachine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology := machinetest.Draw(t)
		nodes := cpusBy(topology, func(n machine.Node, _ machine.Core) int { return n.ID })
		caches := cpusBy(topology, func(_ machine.Node, c machine.Core) int { return c.L3 })
		cores := cpusBy(topology, func(_ machine.Node, c machine.Core) int { return c.CPUs.List()[0] })
		layout := rapid.IntRange(0, 2).Draw(t, "layout")
		config := Config{
			ReservedCPUs:      List{machinetest.Subset(t, lowest(topology.CPUs(), 3), "reserved")},
			StrictReservation: configfile.Bool(rapid.Bool().Draw(t, "strict")),
			WholeCores:        layout == 1,
			SpreadAcrossCores: layout == 2,
			SpreadAcrossNodes: configfile.Bool(rapid.Bool().Draw(t, "spreadAcrossNodes")),
			IsolatedCPUs:      rapid.SampledFrom([]IsolatedUse{IsolatedPrefer, IsolatedNever}).Draw(t, "isolatedCPUs"),
		}
		pool, err := New(topology, config)
		if err != nil {
			require.ErrorContains(t, err, "none for the shared pool")
			return
		}

		containers := make([]cpuset.CPUSet, 6)
		for range 20 {
			i := rapid.IntRange(0, len(containers)-1).Draw(t, "container")
			held := containers[i]
			taken := cpuset.New().Union(containers...).Difference(held)
			var on []int
			var offered cpuset.CPUSet
			for _, node := range topology.Nodes {
				if !node.CPUs().Intersection(held).IsEmpty() || rapid.Bool().Draw(t, "offered") {
					on, offered = append(on, node.ID), offered.Union(node.CPUs())
				}
			}
			free := pool.Free(taken)
			n := pool.unit() * rapid.IntRange(0, free.Most(on)/pool.unit()).Draw(t, "size")
			if n == 0 {
				containers[i] = cpuset.New()
				continue
			}
			got := free.Take(on, n, held)
			containers[i] = got

			require.Equal(t, n, got.Size())
			require.True(t, got.IsSubsetOf(offered.Difference(taken).Difference(config.ReservedCPUs.CPUSet)), got)
			require.True(t, free.Contains(got))
			shared := pool.Shared(taken.Union(got))
			require.False(t, shared.IsEmpty())
			require.True(t, shared.Intersection(taken.Union(got, topology.Isolated)).IsEmpty())
			class := offered.Difference(topology.Isolated)
			if !got.IsSubsetOf(class) {
				class = offered.Intersection(topology.Isolated)
				require.True(t, got.IsSubsetOf(class), "isolated and ordinary CPUs are mixed")
				require.NotEqual(t, IsolatedNever, config.IsolatedCPUs)
			}
			if config.WholeCores {
				require.Equal(t, slices.Repeat([]int{pool.threads}, n/pool.threads), counts(cores, got))
			}
			if !held.IsEmpty() {
				if n <= held.Size() || topology.Isolated.IsEmpty() {
					require.Equal(t, min(n, held.Size()), got.Intersection(held).Size(), "a resize moves no CPU")
				}
				continue
			}

			available := pool.usable(class.Intersection(pool.Grantable()).Difference(taken))
			if config.SpreadAcrossNodes {
				most := counts(nodes, got)[0]
				for _, cpus := range nodes {
					if !cpus.Intersection(available).IsSubsetOf(got) {
						require.GreaterOrEqual(t, cpus.Intersection(got).Size(), most-pool.unit(), "a node with room got too little")
					}
				}
				continue
			}
			fewest := 0
			for left := n; left > 0; fewest++ {
				left -= counts(nodes, available)[fewest]
			}
			require.Len(t, counts(nodes, got), fewest)
			if config.SpreadAcrossCores {
				for _, cpus := range nodes {
					here := cpus.Intersection(got)
					require.Len(t, counts(cores, here), min(here.Size(), len(counts(cores, cpus.Intersection(available)))))
				}
			} else if counts(caches, available)[0] >= n {
				require.Len(t, counts(caches, got), 1, "one cache had room")
			}
		}
	})
}

// rank states the documented order without the picker: lower is better.
func rank(topology *machine.Topology, config Config, cpus cpuset.CPUSet) []int {
	nodes := counts(cpusBy(topology, func(n machine.Node, _ machine.Core) int { return n.ID }), cpus)
	sockets := counts(cpusBy(topology, func(_ machine.Node, c machine.Core) int { return c.Socket }), cpus)
	caches := counts(cpusBy(topology, func(_ machine.Node, c machine.Core) int { return c.L3 }), cpus)
	byCore := cpusBy(topology, func(_ machine.Node, c machine.Core) int { return c.CPUs.List()[0] })
	cores, threads := counts(byCore, cpus), counts(byCore, topology.CPUs())[0]
	unevenness := func(sizes []int) (squares int) {
		for _, n := range sizes {
			squares += n * n
		}
		return squares
	}
	byNodes := len(nodes)
	if config.SpreadAcrossNodes {
		byNodes = unevenness(nodes)
	}
	if config.SpreadAcrossCores {
		return []int{byNodes, unevenness(cores), len(sockets), len(caches)}
	}
	whole := len(slices.DeleteFunc(slices.Clone(cores), func(n int) bool { return n < threads }))
	return []int{byNodes, len(sockets), len(caches), -whole, len(cores)}
}

func TestNoChoiceOfCPUsIsBetter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		topology := machinetest.Shape{
			Nodes: rapid.IntRange(1, 3).Draw(t, "nodes"), CachesPerNode: rapid.IntRange(1, 2).Draw(t, "caches"),
			CoresPerCache: rapid.IntRange(1, 2).Draw(t, "cores"), Threads: rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "threads"),
		}.Topology()
		layout := rapid.IntRange(0, 2).Draw(t, "layout")
		config := Config{WholeCores: layout == 1, SpreadAcrossCores: layout == 2, SpreadAcrossNodes: configfile.Bool(rapid.Bool().Draw(t, "spread"))}
		pool, err := New(topology, config)
		require.NoError(t, err)
		others := topology.CPUs().Difference(cpuset.New(0)).List()
		available := rapid.Permutation(others).Draw(t, "free")[:min(len(others), 9)]
		free, nodes := pool.Free(topology.CPUs().Difference(cpuset.New(append(available, 0)...))), []int{0, 1, 2}

		best := map[int][]int{}
		for subset := 1; subset < 1<<len(available); subset++ {
			var ids []int
			for i, cpu := range available {
				if subset>>i&1 == 1 {
					ids = append(ids, cpu)
				}
			}
			cpus := cpuset.New(ids...)
			if bool(config.WholeCores) && !pool.usable(cpus).Equals(cpus) {
				continue
			}
			if r := rank(topology, config, cpus); best[len(ids)] == nil || slices.Compare(r, best[len(ids)]) < 0 {
				best[len(ids)] = r
			}
		}
		for n := 1; n <= len(available); n++ {
			granted := pool.CheckSize(n) == nil && n <= free.Most(nodes)
			require.Equal(t, best[n] != nil, granted, "whether %d CPUs fit", n)
			if granted {
				got := free.Take(nodes, n, cpuset.New())
				require.Equal(t, best[n], rank(topology, config, got), got)
			}
		}
	})
}
