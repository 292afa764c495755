package machine

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	cadvisor "github.com/google/cadvisor/lib/model"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

func TestDiscoverAgreesWithTheKernel(t *testing.T) {
	topology, err := Discover()
	require.NoError(t, err)
	online, err := os.ReadFile("/sys/devices/system/cpu/online")
	require.NoError(t, err)
	require.Equal(t, strings.TrimSpace(string(online)), topology.CPUs().String())
	var memory uint64
	for _, node := range topology.Nodes {
		memory += node.Memory
	}
	require.NotZero(t, memory)
}

func TestFromCAdvisor(t *testing.T) {
	l3 := func(id int) []cadvisor.Cache { return []cadvisor.Cache{{Id: id, Level: 3}} }
	topology, err := fromCAdvisor([]cadvisor.Node{
		{Id: 10, Memory: 1 << 30, Distances: []uint64{30, 20, 10}},
		{Id: 2, Cores: []cadvisor.Core{{Threads: []int{3, 13}, SocketID: 1}}},
		{
			Id: 0, Memory: 4 << 30,
			HugePages: []cadvisor.HugePagesInfo{{PageSize: 1 << 20, NumPages: 1}, {PageSize: 2048, NumPages: 512}},
			Cores: []cadvisor.Core{
				{Threads: []int{12, 2}, UncoreCaches: l3(7)},
				{Threads: []int{0, 10}, UncoreCaches: l3(4)},
				{Threads: []int{1, 11}, UncoreCaches: l3(4)},
			},
		},
	}, cpuset.New(3, 99))
	require.NoError(t, err)
	require.Equal(t, &Topology{
		Nodes: []Node{
			{
				ID: 0, Memory: 4 << 30,
				HugePages: []HugePages{{Size: 2 << 20, Count: 512}, {Size: 1 << 30, Count: 1}},
				Cores:     []Core{{CPUs: cpuset.New(0, 10)}, {CPUs: cpuset.New(1, 11)}, {CPUs: cpuset.New(2, 12), L3: 1}},
			},
			{ID: 2, Cores: []Core{{CPUs: cpuset.New(3, 13), Socket: 1, L3: 2}}},
			{ID: 10, Memory: 1 << 30, Distances: map[int]uint64{0: 30, 2: 20, 10: 10}},
		},
		Isolated: cpuset.New(3),
	}, topology)
	require.EqualValues(t, 2<<30, topology.Nodes[0].RegularMemory())
	require.Equal(t, []int{1}, topology.Nodes[1].Sockets())

	_, err = fromCAdvisor(nil, cpuset.New())
	require.ErrorContains(t, err, "no online CPU")
}

func TestReadIsolated(t *testing.T) {
	path := filepath.Join(t.TempDir(), "isolated")
	cpus, err := readIsolated(path)
	require.NoError(t, err)
	require.True(t, cpus.IsEmpty())
	for text, want := range map[string]string{"\n": "", "2-3,6\n": "2-3,6"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		cpus, err := readIsolated(path)
		require.NoError(t, err)
		require.Equal(t, want, cpus.String())
	}
}
