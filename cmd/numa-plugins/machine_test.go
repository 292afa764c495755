package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// withCPULess adds nodes 2 and 3 to twoNodes. They have memory only, and are near nodes 1 and 0.
func withCPULess(bytes uint64) *machine.Topology {
	topology := twoNodes.Topology()
	topology.Nodes = append(topology.Nodes, machine.Node{ID: 2, Memory: bytes}, machine.Node{ID: 3, Memory: bytes})
	for i := range topology.Nodes {
		topology.Nodes[i].Distances = map[int]uint64{0: 28, 1: 28, 2: 28, 3: 28}
		topology.Nodes[i].Distances[i], topology.Nodes[i].Distances[3-i] = 10, 17
	}
	return topology
}

func (n *node) becomes(topology *machine.Topology) {
	n.hardware.Store(topology)
	n.server.Refresh()
}

func (n *node) eventually(container, want string) {
	require.EventuallyWithT(n.t, func(t *assert.CollectT) { assert.Equal(t, want, n.where(container)) }, time.Minute, 5*time.Millisecond)
}

func TestMemoryWithoutCPUsIsUsedOnlyIfAskedFor(t *testing.T) {
	large := requests{"cpu": 1, "memory": 12 * gi}
	for _, c := range []struct {
		setting     pinning.CPULessUse
		annotations []string
		want        string
		charged     map[uint64]uint64
	}{
		{"", nil, "1 on 0-1", map[uint64]uint64{0: 8 * gi, 1: 4 * gi}},
		{"OnRequest", nil, "1 on 0-1", map[uint64]uint64{0: 8 * gi, 1: 4 * gi}},
		{"OnRequest", []string{"cpuless-memory=true"}, "1 on 0,2-3", map[uint64]uint64{0: 8 * gi, 3: 22 * gi}},
		{"Always", nil, "1 on 0,3", map[uint64]uint64{0: 8 * gi, 3: 22 * gi}},
	} {
		n := newNode(t, withCPULess(100*gi), cpupool.Config{})
		n.memory.CPULessNodes = c.setting
		n.restart(n.topology, cpupool.Config{})
		p, huge := guaranteed("a", large), guaranteed("a", requests{"cpu": 1, "memory": 30 * gi}).asking(c.annotations...)
		if _, err := n.admit(huge); c.charged[3] == 0 {
			require.ErrorContains(t, err, "30720Mi requested, but 16384Mi is free")
			n.run(p)
		}
		require.Equal(t, c.want+" quota -1", n.where("a/main"), c)
		require.Equal(t, c.charged, n.poll()["a/main"].amounts["memory"], c)
	}
}

func TestAGPUsMemoryIsReachedOnceItIsOnline(t *testing.T) {
	n := newNode(t, withCPULess(0), cpupool.Config{})
	n.restricted = true
	n.run(guaranteed("web", nil).as("BestEffort", ""))
	n.run(guaranteed("db", cpus(1)))
	trainer := n.run(guaranteed("trainer", requests{"cpu": 4, "memory": gi, "nvidia.com/gpu": 1}))
	n.becomes(withCPULess(16 * gi))
	n.eventually("web/main", "0,2-3 on 0-3")
	require.Equal(t, "4-7 on 1-3 quota -1", n.where("trainer/main"))
	require.Equal(t, "1 on 0 quota -1", n.where("db/main"))

	n.restart(withCPULess(16*gi), cpupool.Config{})
	n.resume(trainer)
	require.Equal(t, "4-7 on 1-3 quota -1", n.where("trainer/main"))
}

func TestNodesThatTheKubeletCannotNameAreExplainedAndLeftOut(t *testing.T) {
	topology := twoNodes.Topology()
	require.NoError(t, pinning.CheckNodeIDs(topology))
	topology.Nodes = append(topology.Nodes, machine.Node{ID: 250, Memory: gi})
	require.ErrorContains(t, pinning.CheckNodeIDs(topology), "NUMA node 250, and a kubelet with resource plugins on does not start")
	require.Equal(t, "0-1", newNode(t, topology, cpupool.Config{}).defaults("memory").Mems)
}

func TestCPUsThatGoOfflineAreReplaced(t *testing.T) {
	config := cpupool.Config{ReservedCPUs: reserving(0, 7)}
	n := newNode(t, twoNodes.Topology(), config)
	n.run(guaranteed("web", nil).as("BestEffort", ""))
	n.run(guaranteed("a", cpus(2)))
	n.run(guaranteed("b", cpus(1)))
	require.Equal(t, []string{"1-2", "3"}, []string{n.exclusive("a/main"), n.exclusive("b/main")})

	n.becomes(twoNodes.WithOffline(3, 7))
	n.eventually("b/main", "4 on 0-1 quota -1")
	n.becomes(twoNodes.WithOffline(2, 7))
	n.eventually("a/main", "1,3 on 0 quota -1")
	require.Equal(t, "0,5-6 on 0-1", n.where("web/main"))

	n.restart(twoNodes.WithOffline(2, 7), config)
	n.becomes(twoNodes.Topology())
	n.eventually("web/main", "0,2,5-7 on 0-1")
}

func TestAContainersOnlyCPUIsReplacedUnderAStrictPolicy(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	n.restricted = true
	n.run(guaranteed("a", cpus(1)))
	require.Equal(t, "1", n.exclusive("a/main"))
	n.becomes(twoNodes.WithOffline(1))
	n.eventually("a/main", "2 on 0 quota -1")
}

func TestTheFirstHugePagesOfASizeGetAPlugin(t *testing.T) {
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(root) }()
	write := func(path, text string) {
		path = filepath.Join(root, "sys/devices/system", path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	write("cpu/online", "0-1")
	write("node/node0/meminfo", "Node 0 MemTotal: 1048576 kB")
	hardware, err := machine.Follow(os.DirFS(filepath.Join(root, "sys")))
	require.NoError(t, err)
	s, err := newService(options{plugins: []string{"cpu", "memory"}, rootDir: root}, config{}, hardware, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	s.period = 10 * time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- s.run(ctx) }()
	serving := func(count int) func() bool {
		return func() bool {
			sockets, _ := filepath.Glob(filepath.Join(root, "plugins_registry/*"))
			return len(sockets) == count
		}
	}
	require.Eventually(t, serving(2), time.Minute, 10*time.Millisecond)
	write("node/node0/hugepages/hugepages-2048kB/nr_hugepages", "8")
	require.Eventually(t, serving(3), time.Minute, 10*time.Millisecond)

	// A server that stops by itself ends the service too.
	newer := filepath.Join(root, "newer")
	header := `{"format":"resource-plugin-state","version":99}`
	require.NoError(t, os.WriteFile(newer, fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE([]byte(header)), header), 0o600))
	require.NoError(t, os.Rename(newer, filepath.Join(root, "plugins/cpu/state")))
	require.ErrorContains(t, <-ended, "newer version")
}
