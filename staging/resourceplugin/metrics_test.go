package resourceplugin

import (
	"context"
	"fmt"
	"net"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestMetricsCountCallsAndFollowTheZones(t *testing.T) {
	options, page := withHealthSocket(t)
	options.MetricsAddress = options.HealthAddress
	plugin := slotPlugin()
	allocate := plugin.Allocate
	plugin.Allocate = func(ctx context.Context, request Request, state *State) (Allocation, error) {
		switch request.Container.PodUID {
		case "outage":
			return Allocation{}, ErrUnavailable
		case "elsewhere":
			return Allocation{Amounts: []Amount{{Location{AnyNode, "disk", "a\"b"}, 0.5}}}, nil
		}
		return allocate(ctx, request, state)
	}
	i := start(t, options, plugin)
	expect := func(lines ...string) {
		t.Helper()
		text := strings.ReplaceAll(page("/metrics"), `resource_name="example.com/slots"`, "R")
		for _, line := range lines {
			require.Contains(t, text, "\nresource_plugin_"+line+"\n")
		}
	}
	expect(`registered{R} 0`, `refusals_total{method="Allocate",R} 0`)

	i.judge("")
	require.NoError(t, i.allocate("a", 3))
	require.NoError(t, i.allocate("elsewhere", 1))
	require.Error(t, i.allocate("b", 5))
	require.Error(t, i.allocate("outage", 1))
	for _, quantity := range []float64{1, 5} {
		_, err := i.GetTopologyHints(t.Context(), wireRequest("c", quantity))
		require.NoError(t, err)
	}
	expect(`registered{R} 1`, `grants{R} 2`,
		`calls_total{code="OK",method="Allocate",R} 2`,
		`calls_total{code="Unknown",method="Allocate",R} 1`,
		`calls_total{code="Unavailable",method="Allocate",R} 1`,
		`call_duration_seconds_count{method="Allocate",R} 4`,
		`refusals_total{method="Allocate",R} 1`,
		`refusals_total{method="GetTopologyHints",R} 1`,
		`zone_capacity{name="",numa_node="0",R,type=""} 5`,
		`zone_allocatable{name="",numa_node="0",R,type=""} 4`,
		`zone_used{name="",numa_node="0",R,type=""} 3`,
		`zone_used{name="",numa_node="1",R,type=""} 0`,
		`zone_used{name="a\"b",numa_node="any",R,type="disk"} 0.5`)
	require.Contains(t, page("/metrics"), "\ngo_goroutines ")

	require.NoError(t, i.remove("a"))
	expect(`grants{R} 1`, `zone_used{name="",numa_node="0",R,type=""} 0`)
}

func TestTheNewInstanceOfARollingUpdateTakesOverTheMetricsPort(t *testing.T) {
	options := newOptions(t)
	options.MetricsAddress = "127.0.0.1:0"
	old := start(t, options, slotPlugin())
	options.MetricsAddress = old.sites[0].listener.Addr().(*net.TCPAddr).String()
	next := start(t, options, slotPlugin())
	require.NoError(t, next.allocate("a", 1))
	require.Contains(t, get("tcp", options.MetricsAddress, "/readyz"), "404", "the old instance must not answer for the new one")
	old.Stop()
	require.Eventually(t, func() bool {
		return strings.Contains(get("tcp", options.MetricsAddress, "/metrics"), `calls_total{code="OK",method="Allocate"`)
	}, patience, 50*time.Millisecond)

	options.MetricsAddress = "9090"
	_, err := Start(t.Context(), options, slotPlugin())
	require.ErrorContains(t, err, "serve metrics: listen tcp: address 9090: missing port")
}

func TestInterceptorsRunInOrderInsideTheMetrics(t *testing.T) {
	seen := make(chan string, 8)
	unary := func(name string) grpc.UnaryServerInterceptor {
		return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			seen <- fmt.Sprint(name, " ", path.Base(info.FullMethod))
			if name == "inner" && request.(*api.ResourceRequest).PodUid == "barred" {
				return nil, status.Error(codes.PermissionDenied, "barred")
			}
			return handler(ctx, request)
		}
	}
	options, page := withHealthSocket(t)
	options.MetricsAddress = options.HealthAddress
	options.Interceptors = &Interceptors{
		Unary: []grpc.UnaryServerInterceptor{unary("outer"), unary("inner")},
		Stream: []grpc.StreamServerInterceptor{func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			seen <- path.Base(info.FullMethod)
			return handler(service, stream)
		}},
	}
	i := start(t, options, slotPlugin())
	require.ErrorContains(t, i.allocate("barred", 1), "barred")
	require.Empty(t, i.watch()().Changed)
	require.Equal(t, []string{"outer Allocate", "inner Allocate", "WatchUpdates"}, []string{<-seen, <-seen, <-seen})
	require.Contains(t, page("/metrics"), `calls_total{code="PermissionDenied",method="Allocate"`)
}
