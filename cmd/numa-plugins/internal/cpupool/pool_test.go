package cpupool

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

// Node 0 has the caches {0-2,12-14} and {3-5,15-17}, and node 1 has {6-8,18-20} and
// {9-11,21-23}. CPU n+12 is the sibling of CPU n.
var shape = machinetest.Shape{Nodes: 2, CachesPerNode: 2, CoresPerCache: 3, Threads: 2}

func list(t *testing.T, text string) List {
	var l List
	require.NoError(t, l.UnmarshalText([]byte(text)))
	return l
}

func TestTake(t *testing.T) {
	for name, c := range map[string]struct {
		config                Config
		isolated, taken, held string
		nodes                 []int
		n                     int
		want                  string
	}{
		"one CPU fills a split core":          {nodes: []int{0}, n: 1, want: "12"},
		"two get a whole core":                {nodes: []int{0}, n: 2, want: "1,13"},
		"three get a core and a split one":    {nodes: []int{0}, n: 3, want: "1,12-13"},
		"the cache that fits":                 {nodes: []int{0}, n: 6, want: "3-5,15-17"},
		"the node with a cache that fits":     {taken: "3", nodes: []int{0, 1}, n: 6, want: "6-8,18-20"},
		"a whole core before a fuller cache":  {taken: "1-2", nodes: []int{0}, n: 2, want: "3,15"},
		"the larger node is emptied first":    {nodes: []int{0, 1}, n: 14, want: "1,6-11,13,18-23"},
		"spread across nodes":                 {config: Config{SpreadAcrossNodes: true}, nodes: []int{0, 1}, n: 4, want: "1,6,13,18"},
		"spread across cores":                 {config: Config{SpreadAcrossCores: true}, nodes: []int{1}, n: 3, want: "6-8"},
		"spread across the cores of 2 caches": {config: Config{SpreadAcrossCores: true}, nodes: []int{1}, n: 5, want: "6-10"},
		"whole cores avoid split ones":        {config: Config{WholeCores: true}, taken: "1", nodes: []int{0}, n: 2, want: "2,14"},
		"growth finishes the core":            {held: "4", nodes: []int{0}, n: 2, want: "4,16"},
		"growth stays in the cache":           {held: "4,16", nodes: []int{0}, n: 4, want: "3-4,15-16"},
		"shrinking keeps a whole core":        {held: "3-4,16", nodes: []int{0}, n: 2, want: "4,16"},
		"isolated CPUs come first":            {isolated: "5,17", nodes: []int{0}, n: 2, want: "5,17"},
		"isolated CPUs are not mixed in":      {isolated: "5,17", nodes: []int{0}, n: 4, want: "3-4,15-16"},
		"isolated CPUs can be left alone":     {config: Config{IsolatedCPUs: IsolatedNever}, isolated: "12", nodes: []int{0}, n: 1, want: "1"},
	} {
		t.Run(name, func(t *testing.T) {
			topology := shape.Topology()
			topology.Isolated = list(t, c.isolated).CPUSet
			pool, err := New(topology, c.config)
			require.NoError(t, err)
			require.Equal(t, c.want, pool.Free(list(t, c.taken).CPUSet).Take(c.nodes, c.n, list(t, c.held).CPUSet).String())
		})
	}
}

func TestTheSharedPoolOfAFullMachine(t *testing.T) {
	for want, config := range map[string]Config{
		"0":       {},
		"2,14":    {ReservedCPUs: list(t, "2, 14")},
		"0,12":    {WholeCores: true},
		"1":       {StrictReservation: true},
		"0,22-23": {SharedCPUs: list(t, "22-23")},
		"22-23":   {SharedCPUs: list(t, "22-23"), StrictReservation: true},
	} {
		pool, err := New(shape.Topology(), config)
		require.NoError(t, err)
		require.Equal(t, want, pool.Shared(pool.Grantable()).String())
		require.False(t, pool.Shared(shape.Topology().CPUs()).IsEmpty(), "even if older settings gave everything away")
	}
}

func TestNewSettingsNeverPutTheSharedPoolOnAnOldGrant(t *testing.T) {
	for name, c := range map[string]struct {
		config                  Config
		isolated, taken, shared string
		grantable               int
	}{
		"reserved":          {config: Config{ReservedCPUs: list(t, "1")}, taken: "1", shared: "0,2", grantable: 1},
		"shared":            {config: Config{SharedCPUs: list(t, "1"), StrictReservation: true}, taken: "1", shared: "2"},
		"strict":            {config: Config{StrictReservation: true}, taken: "1-2", shared: "0"},
		"all else isolated": {isolated: "1-2", taken: "0", shared: "1-2", grantable: 1},
	} {
		topology := machinetest.Shape{Nodes: 1, CachesPerNode: 1, CoresPerCache: 3, Threads: 1}.Topology()
		topology.Isolated = list(t, c.isolated).CPUSet
		pool, err := New(topology, c.config)
		require.NoError(t, err)
		taken := list(t, c.taken).CPUSet
		require.Equal(t, c.shared, pool.Shared(taken).String(), name)
		require.Equal(t, c.grantable, pool.Free(taken).Most([]int{0}), name)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]Config{
		"cpu.reservedCPUs: 24-25 is not among the online CPUs, 0-23": {ReservedCPUs: list(t, "23-25")},
		"cpu.strictReservation: every CPU":                           {ReservedCPUs: list(t, "0-23"), StrictReservation: true},
		"cpu.sharedCPUs: 0 is":                                       {SharedCPUs: list(t, "0-1"), StrictReservation: true},
		"cpu.wholeCores and cpu.spreadAcrossCores":                   {WholeCores: true, SpreadAcrossCores: true},
		"cpu.isolatedCPUs: Only, but":                                {IsolatedCPUs: IsolatedOnly},
		`cpu.isolatedCPUs: bad value "true"`:                         {IsolatedCPUs: "true"},
	} {
		_, err := New(shape.Topology(), config)
		require.ErrorContains(t, err, want)
	}
	for _, text := range []string{"1 2", "0-9999999999", "3-1", "0x3", "-1", "1,"} {
		require.Error(t, new(List).UnmarshalText([]byte(text)), text)
	}
}

func TestFreeGivesTheNumbers(t *testing.T) {
	topology := shape.Topology()
	topology.Isolated = cpuset.New(11, 23)
	pool, err := New(topology, Config{})
	require.NoError(t, err)
	require.Equal(t, "2 of 2 isolated CPUs are free (0 on NUMA node 0, 2 on NUMA node 1) and, apart from those, "+
		"19 of 21 CPUs are free (9 on NUMA node 0, 10 on NUMA node 1)", pool.Free(cpuset.New(1, 2)).String())
}
