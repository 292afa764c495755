package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Node n has CPUs 4n to 4n+3.
var threeNodes = machinetest.Shape{Nodes: 3, CachesPerNode: 1, CoresPerCache: 4, Threads: 1}

// defaults returns what a plugin states for containers that have no grant.
func (n *node) defaults(resource string) *extension.Cpusets {
	conn, err := grpc.NewClient("unix://"+n.server.Socket(resource), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(n.t, err)
	defer func() { _ = conn.Close() }()
	stream, err := extension.NewUpdatesClient(conn).WatchUpdates(n.t.Context(), &extension.WatchUpdatesRequest{})
	require.NoError(n.t, err)
	update, err := stream.Recv()
	require.NoError(n.t, err)
	return update.Defaults
}

func TestAContainerStaysWhereItRunsIfThatIsValid(t *testing.T) {
	for name, c := range map[string]struct {
		cpus, mems, taken string
		want              string
		footprint         []uint64
	}{
		"on another node than the kubelet's": {cpus: "5,7", mems: "1", want: "5,7 on 1", footprint: []uint64{1}},
		"across nodes":                       {cpus: "3-4", mems: "0-1", want: "3-4 on 0-1", footprint: []uint64{0, 1}},
		"with memory elsewhere":              {cpus: "5,7", mems: "2", want: "5,7 on 2", footprint: []uint64{1, 2}},
		"with memory on more nodes":          {cpus: "5,7", mems: "1-2", want: "5,7 on 1-2", footprint: []uint64{1, 2}},
		"with memory that was not bound":     {cpus: "5,7", mems: "0-2", want: "5,7 on 1", footprint: []uint64{1}},
		"not on a reserved CPU":              {cpus: "0,5", mems: "2", want: "1-2 on 0", footprint: []uint64{0}},
		"not on another pod's":               {cpus: "5,7", mems: "1", taken: "1,7", want: "2-3 on 0", footprint: []uint64{0}},
		"not on the shared pool":             {cpus: "0-11", mems: "0-2", want: "1-2 on 0", footprint: []uint64{0}},
	} {
		for _, order := range [][]string{{"cpu", "memory", hugePages}, {"memory", hugePages, "cpu"}, {hugePages, "cpu", "memory"}} {
			n := newNode(t, threeNodes.Topology(), cpupool.Config{})
			p := guaranteed("a", requests{"cpu": 2, "memory": gi, hugePages: 2 << 20}).on(c.cpus, c.mems)
			p.taken = c.taken
			require.Equal(t, c.footprint, n.preferred(p, order[0])[0], name)
			for _, resource := range order {
				require.NoError(t, n.allocate(p, resource, 0))
			}
			require.Equal(t, c.want+" quota -1", n.where("a/main"), "%s, %v", name, order)
		}
	}
}

func TestAContainerThatMustMoveLeavesItsSiblingsCPUsAlone(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	one := requests{"cpu": 1, "memory": gi}
	n.ask(guaranteed("a", one).on("0", "0").with("side", api.ContainerType_SIDECAR, one).on("1", "0"))
	require.Equal(t, "2 on 0 quota -1", n.where("a/main"))
	require.Equal(t, "1 on 0 quota -1", n.where("a/side"))
}

func TestAnUndoGivesBackWhatTheContainerRunsOn(t *testing.T) {
	n := newNode(t, threeNodes.Topology(), cpupool.Config{})
	p := guaranteed("a", requests{"cpu": 2, "memory": gi}).on("5,7", "2")
	n.ask(p)
	p.resizing = true
	for _, detour := range [][]requests{
		{{"cpu": 6, "memory": gi}, {"cpu": 1, "memory": gi}},
		{{"cpu": 0.5, "memory": gi}},
		{{"cpu": 2, "memory": 12 * gi}},
	} {
		for _, r := range append(detour, requests{"cpu": 2, "memory": gi}) {
			p.containers[0].Requests = r
			n.ask(p)
		}
		require.Equal(t, "5,7 on 2 quota -1", n.where("a/main"), detour)
	}
}

func TestForgottenCPUsStayOutOfTheSharedPool(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	web := guaranteed("web", nil).as("BestEffort", "")
	web.taken = "5"
	n.ask(web)
	require.Equal(t, "0-4,6-7 on 0-1", n.where("web/main"))
	require.Equal(t, "0-4,6-7", n.defaults("cpu").Cpus)
	require.Equal(t, "0-1", n.defaults("memory").Mems)

	n.ask(guaranteed("a", requests{"cpu": 1, "memory": gi}).on("5", "1"))
	web.uid = "late"
	n.ask(web)
	_, err := n.clients["cpu"].RemovePod(t.Context(), &api.RemovePodRequest{PodUid: "a"})
	require.NoError(t, err)
	require.Equal(t, "0-7 on 0-1", n.where("web/main"))
}

func TestTheOnlyExclusiveCPU(t *testing.T) {
	topology := machinetest.Shape{Nodes: 1, CachesPerNode: 1, CoresPerCache: 2, Threads: 1}.Topology()
	one, half := requests{"cpu": 1, "memory": gi}, requests{"cpu": 0.5, "memory": gi}
	n := newNode(t, topology, cpupool.Config{})
	p := guaranteed("a", half).on("0", "0").with("side", api.ContainerType_SIDECAR, one).on("1", "0")
	n.ask(p)

	p.resizing, p.containers[0].Requests, p.containers[1].Requests = true, one, half
	n.ask(p, "side", "main")
	require.Equal(t, "1 on 0 quota -1", n.where("a/main"))
	require.Equal(t, "0 on 0 quota 50000", n.where("a/side"))

	n.restart(topology, cpupool.Config{ReservedCPUs: cpupool.List{CPUSet: cpuset.New(1)}})
	require.ErrorContains(t, n.allocate(guaranteed("b", one), "cpu"), "not enough exclusive CPUs")
	require.Equal(t, "0 on 0 quota 50000", n.where("a/side"))
}
