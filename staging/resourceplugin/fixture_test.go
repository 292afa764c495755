package resourceplugin

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	slots    = "example.com/slots"
	patience = time.Minute
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// slotPlugin has 4 slots on each of two nodes, and never splits a request.
func slotPlugin() Plugin {
	return Plugin{
		Resource: slots,
		Zones: func() []Zone {
			return []Zone{{Location: Location{Node: 0}, Capacity: 5, Reserved: 1}, {Location: Location{Node: 1}, Capacity: 4}}
		},
		Hints: func(_ context.Context, request Request, state *State) ([]Hint, error) {
			hints := []Hint{}
			for _, free := range state.Free(slots, request) {
				if free.Quantity >= request.Quantity {
					hints = append(hints, Hint{Nodes: []int{free.Node}, Preferred: true})
				}
			}
			return hints, nil
		},
		Allocate: func(_ context.Context, request Request, state *State) (Allocation, error) {
			for _, free := range state.Free(slots, request) {
				if free.Quantity >= request.Quantity && request.Allows(free.Node) {
					return Allocation{Amounts: []Amount{{free.Location, request.Quantity}}, Cgroup: Cgroup{Mems: fmt.Sprint(free.Node)}}, nil
				}
			}
			return Allocation{}, fmt.Errorf("no node has %v slots", request.Quantity)
		},
	}
}

// newOptions avoids t.TempDir, whose path is too long for a socket.
func newOptions(t *testing.T) Options {
	dir, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return Options{KubeletRootDir: dir, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

// instance is a running plugin and a client of it.
type instance struct {
	*Server
	api.ResourcePluginClient
	t    *testing.T
	conn *grpc.ClientConn
}

func start(t *testing.T, options Options, plugin Plugin) *instance {
	server, err := Start(context.Background(), options, plugin)
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+server.Socket(plugin.Resource), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &instance{Server: server, ResourcePluginClient: api.NewResourcePluginClient(conn), t: t, conn: conn}
}

func wireRequest(pod string, quantity float64) *api.ResourceRequest {
	return &api.ResourceRequest{
		PodUid: pod, PodNamespace: "ns", PodName: "name-" + pod, ContainerName: "main", ContainerType: api.ContainerType_MAIN,
		ResourceName: slots, ResourceRequests: map[string]float64{slots: quantity}, Hint: &api.TopologyHint{},
	}
}

func (i *instance) allocate(pod string, quantity float64) error {
	_, err := i.Allocate(i.t.Context(), wireRequest(pod, quantity))
	return err
}

func (i *instance) remove(pod string) error {
	_, err := i.RemovePod(i.t.Context(), &api.RemovePodRequest{PodUid: pod})
	return err
}

// held returns each pod's quantity, from a poll.
func (i *instance) held() map[string]float64 {
	reply, err := i.GetResourcesAllocation(i.t.Context(), &api.GetResourcesAllocationRequest{})
	require.NoError(i.t, err)
	held := map[string]float64{}
	for uid, pod := range reply.PodResources {
		held[uid] = pod.ContainerResources["main"].ResourceAllocation[slots].AllocatedQuantity
	}
	return held
}

// watch returns a function that reads the stream's next update.
func (i *instance) watch() func() *extension.Update {
	ctx, cancel := context.WithTimeout(i.t.Context(), patience)
	i.t.Cleanup(cancel)
	stream, err := extension.NewUpdatesClient(i.conn).WatchUpdates(ctx, &extension.WatchUpdatesRequest{})
	require.NoError(i.t, err)
	return func() *extension.Update {
		update, err := stream.Recv()
		require.NoError(i.t, err)
		return update
	}
}
