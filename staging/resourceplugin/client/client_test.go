package client

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

type fakeLister struct {
	podresourcesv1.UnimplementedPodResourcesListerServer
	pods       []*podresourcesv1.PodResources
	rejections atomic.Int32
}

func (f *fakeLister) List(context.Context, *podresourcesv1.ListPodResourcesRequest) (*podresourcesv1.ListPodResourcesResponse, error) {
	if f.rejections.Add(-1) >= 0 {
		return nil, status.Error(codes.ResourceExhausted, "rejected by rate limit")
	}
	return &podresourcesv1.ListPodResourcesResponse{PodResources: f.pods}, nil
}

type fakeManager struct {
	api.UnimplementedManagerServer
	api.UnimplementedWatcherServer
	gateErr error
}

func (f *fakeManager) GetStatus(context.Context, *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	return &api.GetStatusResponse{}, f.gateErr
}

func (f *fakeManager) Retire(context.Context, *api.RetireRequest) (*api.RetireResponse, error) {
	return nil, status.Error(codes.FailedPrecondition, "refused")
}

func (f *fakeManager) Watch(_ *api.WatchRequest, stream grpc.ServerStreamingServer[api.WatchEvent]) error {
	if f.gateErr != nil {
		return f.gateErr
	}
	return stream.Send(&api.WatchEvent{Snapshot: true})
}

func connect(t *testing.T, socket string) *Client {
	t.Helper()
	c, err := New(socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func listen(t *testing.T) (*net.UnixListener, string) {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "a%b?.sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	return listener, socket
}

// serve stands in for a kubelet, which is unpatched if manager is nil.
func serve(t *testing.T, lister *fakeLister, manager *fakeManager) *Client {
	t.Helper()
	listener, socket := listen(t)
	server := grpc.NewServer()
	podresourcesv1.RegisterPodResourcesListerServer(server, lister)
	if manager != nil {
		api.RegisterManagerServer(server, manager)
		api.RegisterWatcherServer(server, manager)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return connect(t, socket)
}

func attach[M proto.Message](t *testing.T, upstream M, added proto.Message) M {
	t.Helper()
	raw, err := proto.Marshal(added)
	if err != nil {
		t.Fatal(err)
	}
	upstream.ProtoReflect().SetUnknown(raw)
	return upstream
}

func TestListDecodesEachPodApart(t *testing.T) {
	container := attach(t, &podresourcesv1.ContainerResources{Name: "main"},
		&api.ContainerExtension{Resources: []*api.TopologyAwareResource{{ResourceName: "cpu"}}})
	good := attach(t, &podresourcesv1.PodResources{Name: "good", Containers: []*podresourcesv1.ContainerResources{container}},
		&api.PodExtension{PodRole: "db"})
	bad := &podresourcesv1.PodResources{Name: "bad"}
	bad.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 12, protowire.BytesType), "\xff"))
	lister := &fakeLister{pods: []*podresourcesv1.PodResources{bad, good}}
	lister.rejections.Store(2)

	pods, err := serve(t, lister, nil).List(t.Context())
	if err != nil || len(pods) != 2 {
		t.Fatalf("List() = %v, %v", pods, err)
	}
	if pods[0].Err == nil || pods[0].Name != "bad" {
		t.Errorf("the bad pod is %+v", pods[0])
	}
	if pod := pods[1]; pod.Err != nil || pod.Role != "db" || pod.Containers[0].Resources[0].ResourceName != "cpu" {
		t.Errorf("the good pod is %+v", pod)
	}
}

func TestErrors(t *testing.T) {
	listener, stale := listen(t)
	listener.SetUnlinkOnClose(false)
	_ = listener.Close()

	for name, test := range map[string]struct {
		client *Client
		want   []error
	}{
		"no socket":    {connect(t, filepath.Join(t.TempDir(), "none")), []error{ErrUnreachable, fs.ErrNotExist}},
		"stale socket": {connect(t, stale), []error{ErrUnreachable, syscall.ECONNREFUSED}},
		"unpatched":    {serve(t, &fakeLister{}, nil), []error{ErrUnpatched}},
		"gate off":     {serve(t, &fakeLister{}, &fakeManager{gateErr: status.Error(codes.FailedPrecondition, "off")}), []error{ErrGateOff}},
	} {
		t.Run(name, func(t *testing.T) {
			got := map[string]error{"Retire": test.client.Retire(t.Context(), "cpu")}
			_, got["Status"] = test.client.Status(t.Context())
			for _, err := range test.client.Watch(t.Context()) {
				got["Watch"] = err
			}
			for _, call := range []string{"Retire", "Status", "Watch"} {
				for _, want := range test.want {
					if !errors.Is(got[call], want) {
						t.Errorf("%s returned %v, want %v", call, got[call], want)
					}
				}
			}
		})
	}
}

func TestRetireKeepsARefusal(t *testing.T) {
	err := serve(t, &fakeLister{}, &fakeManager{}).Retire(t.Context(), "cpu")
	if status.Code(err) != codes.FailedPrecondition || errors.Is(err, ErrGateOff) {
		t.Errorf("Retire() = %v", err)
	}
}

func TestWatchEndsWithAnError(t *testing.T) {
	var snapshots int
	var last error
	for event, err := range serve(t, &fakeLister{}, &fakeManager{}).Watch(t.Context()) {
		if event.GetSnapshot() {
			snapshots++
		}
		last = err
	}
	if snapshots != 1 || !errors.Is(last, ErrUnreachable) {
		t.Errorf("got %d snapshots, then %v", snapshots, last)
	}
}
