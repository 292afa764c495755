package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// countingPlugin derives every container's CPU shares from the number of grants.
func countingPlugin() Plugin {
	plugin := slotPlugin()
	plugin.Adjust = func(state *State) {
		grants := state.Grants(slots)
		for _, grant := range grants {
			grant.Cgroup.CPUShares = int64(len(grants))
			state.Revise(grant)
		}
	}
	return plugin
}

func TestErrorsSayWhetherToRetry(t *testing.T) {
	for cause, want := range map[error]codes.Code{
		errors.New("full"):                        codes.Unknown,
		status.Error(codes.Unavailable, "remote"): codes.Unknown,
		fmt.Errorf("warming: %w", ErrUnavailable): codes.Unavailable,
		context.DeadlineExceeded:                  codes.Unavailable,
	} {
		plugin := slotPlugin()
		plugin.Allocate = func(context.Context, Request, *State) (Allocation, error) { return Allocation{}, cause }
		err := start(t, newOptions(t), plugin).allocate("a", 1)
		require.Equal(t, want, status.Code(err))
		require.Equal(t, cause.Error(), status.Convert(err).Message())
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	i := start(t, newOptions(t), slotPlugin())
	for _, err := range []error{i.allocate("", 1), i.allocate("a", -1), i.allocate("a", math.NaN()), i.allocate("a", math.Inf(1))} {
		require.Equal(t, codes.InvalidArgument, status.Code(err))
	}
	require.Empty(t, i.held())
}

func TestAnUnusableStateFileIsAnOutage(t *testing.T) {
	options := newOptions(t)
	options.StateDir = filepath.Join(options.KubeletRootDir, "link")
	point := func(target string) {
		require.NoError(t, os.Symlink(target, options.StateDir+".new"))
		require.NoError(t, os.Rename(options.StateDir+".new", options.StateDir))
	}
	good := t.TempDir()
	point(good)
	i := start(t, options, slotPlugin())
	require.NoError(t, i.allocate("a", 1))
	point("/dev/null")
	require.Equal(t, codes.Unavailable, status.Code(i.allocate("b", 1)))
	point(good)
	require.NoError(t, i.allocate("c", 1))
	require.Equal(t, map[string]float64{"a": 1, "c": 1}, i.held())
}

func TestAnAllocationThatIsNotSavedIsReleased(t *testing.T) {
	var released atomic.Int32
	plugin := slotPlugin()
	plugin.Allocate = func(context.Context, Request, *State) (Allocation, error) {
		return Allocation{Amounts: []Amount{{Quantity: math.NaN()}}}, nil
	}
	plugin.Release = func(context.Context, Grant) error {
		released.Add(1)
		return nil
	}
	i := start(t, newOptions(t), plugin)
	require.ErrorContains(t, i.allocate("a", 1), "impossible NaN")
	require.EqualValues(t, 1, released.Load())
	require.Empty(t, i.held())
}

func TestAFailedReleaseKeepsTheGrant(t *testing.T) {
	var attempts atomic.Int32
	plugin := slotPlugin()
	plugin.Release = func(context.Context, Grant) error {
		if attempts.Add(1) == 1 {
			return errors.New("busy")
		}
		return nil
	}
	i := start(t, newOptions(t), plugin)
	require.NoError(t, i.allocate("a", 1))
	require.ErrorContains(t, i.remove("a"), "busy")
	require.Len(t, i.held(), 1)
	require.NoError(t, i.remove("a"))
	require.Empty(t, i.held())
}

func TestKeepDecidesWhetherARepeatReachesThePlugin(t *testing.T) {
	var calls atomic.Int32
	var keep atomic.Bool
	plugin := slotPlugin()
	plugin.Keep = func(Request, Grant, *State) bool { return keep.Load() }
	plugin.Allocate = func(context.Context, Request, *State) (Allocation, error) {
		calls.Add(1)
		return Allocation{}, nil
	}
	i := start(t, newOptions(t), plugin)
	for _, kept := range []bool{true, true, false} {
		keep.Store(kept)
		require.NoError(t, i.allocate("a", 1))
	}
	require.EqualValues(t, 2, calls.Load())
}

func TestRevisionsAreStoredWithTheGrantOrNotAtAll(t *testing.T) {
	plugin := slotPlugin()
	allocate := plugin.Allocate
	plugin.Allocate = func(ctx context.Context, request Request, state *State) (Allocation, error) {
		for _, grant := range state.Grants(slots) {
			grant.Amounts[0].Quantity--
			state.Revise(grant)
		}
		return allocate(ctx, request, state)
	}
	options := newOptions(t)
	i := start(t, options, plugin)
	require.NoError(t, i.allocate("a", 4))
	require.Error(t, i.allocate("b", 9))
	require.Equal(t, map[string]float64{"a": 4}, i.held())
	require.NoError(t, i.allocate("b", 1))
	require.Equal(t, map[string]float64{"a": 3, "b": 1}, start(t, options, plugin).held())
}

func TestEachChangeIsOneLineWhateverItAdjusts(t *testing.T) {
	i := start(t, newOptions(t), countingPlugin())
	for n := range 20 {
		require.NoError(t, i.allocate(fmt.Sprint(n), 0))
		require.NoError(t, i.allocate(fmt.Sprint(n), 0))
		require.NoError(t, i.remove("unknown"))
	}
	data, err := os.ReadFile(i.ledger.journal.Path())
	require.NoError(t, err)
	require.Equal(t, 1+20, strings.Count(string(data), "\n"))
	require.NotContains(t, string(data), "cpuShares")
}

func TestRefreshPushesNewZones(t *testing.T) {
	var capacity atomic.Int32
	plugin := slotPlugin()
	plugin.Zones = func() []Zone { return []Zone{{Capacity: float64(capacity.Load())}} }
	i := start(t, newOptions(t), plugin)
	next := i.watch()
	require.Zero(t, next().Allocatable.AllocatableResources[slots].AggregatedAllocatableQuantity)
	capacity.Store(7)
	i.Refresh()
	require.EqualValues(t, 7, next().Allocatable.AllocatableResources[slots].AggregatedAllocatableQuantity)
	require.NoError(t, i.allocate("a", 7))
	require.Nil(t, next().Allocatable)
}

// slowStream stands in each Send until it is let go.
type slowStream struct {
	grpc.ServerStream
	ctx    context.Context
	sent   chan *extension.Update
	resume chan struct{}
}

func (s slowStream) Context() context.Context { return s.ctx }

func (s slowStream) Send(update *extension.Update) error {
	s.sent <- update
	<-s.resume
	return nil
}

func TestASlowStreamGetsOneMergedUpdate(t *testing.T) {
	i := start(t, newOptions(t), countingPlugin())
	require.NoError(t, i.allocate("stays", 0))
	require.NoError(t, i.allocate("leaves", 0))
	stream := slowStream{ctx: t.Context(), sent: make(chan *extension.Update), resume: make(chan struct{})}
	go func() { _ = (&service{plugin: countingPlugin(), ledger: i.ledger}).WatchUpdates(nil, stream) }()
	defer close(stream.resume)
	require.Len(t, (<-stream.sent).Changed, 2)

	for range 10 {
		require.NoError(t, i.allocate("passes", 0))
		require.NoError(t, i.remove("passes"))
	}
	require.NoError(t, i.remove("leaves"))
	var trailer metadata.MD
	_, err := i.Allocate(t.Context(), wireRequest("comes", 0), grpc.Trailer(&trailer))
	require.NoError(t, err)

	stream.resume <- struct{}{}
	update := <-stream.sent
	require.Equal(t, []string{fmt.Sprint(update.Revision)}, trailer.Get(extension.RevisionTrailer))
	require.Len(t, update.Removed, 1)
	require.Equal(t, "leaves", update.Removed[0].PodUid)
	require.Len(t, update.Changed, 2, "a value that changed and changed back is sent too")
}

func TestHintsKeepNilApartFromEmpty(t *testing.T) {
	for _, hints := range [][]Hint{nil, {}} {
		plugin := slotPlugin()
		plugin.Hints = func(context.Context, Request, *State) ([]Hint, error) { return hints, nil }
		reply, err := start(t, newOptions(t), plugin).GetTopologyHints(t.Context(), wireRequest("a", 1))
		require.NoError(t, err)
		require.Equal(t, hints == nil, reply.ResourceHints[0].Value == nil)
	}
}

func TestPodScopeHintsReuseThePodsGrants(t *testing.T) {
	i := start(t, newOptions(t), slotPlugin())
	require.NoError(t, i.allocate("other", 4))
	sidecar := wireRequest("a", 1)
	sidecar.ContainerName = "sidecar"
	_, err := i.Allocate(t.Context(), sidecar)
	require.NoError(t, err)
	pod, err := proto.Marshal(&extension.PodRequests{PodScope: true, Containers: []*extension.ContainerRequests{
		{Name: "main", Requests: map[string]float64{slots: 3}}, {Name: "sidecar", Requests: map[string]float64{slots: 1}},
		{Name: "idle"}, {Name: "zero", Requests: map[string]float64{slots: 0}},
	}})
	require.NoError(t, err)
	hinted := func() (sets [][]uint64) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), extension.PodRequestsMetadata, string(pod))
		reply, err := i.GetTopologyHints(ctx, wireRequest("a", 4))
		require.NoError(t, err)
		for _, hint := range reply.ResourceHints[0].Value.Hints {
			require.True(t, hint.Preferred)
			sets = append(sets, hint.Nodes)
		}
		return sets
	}
	require.Equal(t, [][]uint64{{1}}, hinted())
	require.NoError(t, i.allocate("a", 3))
	require.Equal(t, [][]uint64{{1}, {0, 1}}, hinted(), "any saved affinity must be accepted")
}

func TestPreStartSeesTheAdjustedGrant(t *testing.T) {
	plugin := countingPlugin()
	plugin.PreStart = func(_ context.Context, grant Grant) error { return fmt.Errorf("shares %d", grant.Cgroup.CPUShares) }
	i := start(t, newOptions(t), plugin)
	options, err := i.GetResourcePluginOptions(t.Context(), &api.Empty{})
	require.NoError(t, err)
	require.True(t, options.PreStartRequired)
	request := &api.PreStartContainerRequest{PodUid: "a", ContainerName: "main"}
	_, err = i.PreStartContainer(t.Context(), request)
	require.Equal(t, codes.Unavailable, status.Code(err))
	require.NoError(t, i.allocate("a", 1))
	_, err = i.PreStartContainer(t.Context(), request)
	require.ErrorContains(t, err, "shares 1")
}
