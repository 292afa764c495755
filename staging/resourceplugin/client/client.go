// Package client reads the patched kubelet's pod-resources socket: upstream's
// replies with what resource plugins add to them, and the resource manager's
// own services.
package client

import (
	"context"
	"fmt"
	"iter"
	"net"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// DefaultRootDir is the default of the kubelet's --root-dir.
const DefaultRootDir = "/var/lib/kubelet"

const maxReplyBytes = 64 << 20

// SocketPath returns the pod-resources socket of a kubelet with that --root-dir.
func SocketPath(rootDir string) string {
	return filepath.Join(rootDir, "pod-resources", "kubelet.sock")
}

// Client is safe for concurrent use, and reconnects when the kubelet restarts.
type Client struct {
	socket  string
	conn    *grpc.ClientConn
	lister  podresourcesv1.PodResourcesListerClient
	watcher api.WatcherClient
	manager api.ManagerClient
}

// New returns a client for a pod-resources socket. It connects on first use, so
// the kubelet need not be running yet.
func New(socket string) (*Client, error) {
	c := &Client{socket: socket}
	// A dialer keeps the path out of gRPC's target, which is parsed as a URL.
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.dial(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithUnaryInterceptor(retryRateLimited),
		// By default gRPC backs off for up to two minutes, long after a kubelet is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("create a client for %s: %w", socket, err)
	}
	c.conn = conn
	c.lister = podresourcesv1.NewPodResourcesListerClient(conn)
	c.watcher = api.NewWatcherClient(conn)
	c.manager = api.NewManagerClient(conn)
	return c, nil
}

// Close ends the connection and any watch.
func (c *Client) Close() error {
	return c.conn.Close()
}

// List returns every active pod. It works on an unpatched kubelet too.
func (c *Client) List(ctx context.Context) ([]Pod, error) {
	reply, err := c.lister.List(ctx, &podresourcesv1.ListPodResourcesRequest{})
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	pods := make([]Pod, len(reply.GetPodResources()))
	for i, pod := range reply.GetPodResources() {
		pods[i] = decodePod(pod)
	}
	return pods, nil
}

// Get returns one pod. It works on an unpatched kubelet too.
func (c *Client) Get(ctx context.Context, namespace, name string) (Pod, error) {
	reply, err := c.lister.Get(ctx, &podresourcesv1.GetPodResourcesRequest{PodNamespace: namespace, PodName: name})
	if err != nil {
		return Pod{}, c.explain(ctx, err)
	}
	pod := decodePod(reply.GetPodResources())
	return pod, pod.Err
}

// GetAllocatableResources returns what the node has to give, used or not. It
// works on an unpatched kubelet too.
func (c *Client) GetAllocatableResources(ctx context.Context) (Allocatable, error) {
	reply, err := c.lister.GetAllocatableResources(ctx, &podresourcesv1.AllocatableResourcesRequest{})
	if err != nil {
		return Allocatable{}, c.explain(ctx, err)
	}
	return decodeAllocatable(reply)
}

// Watch yields a snapshot of the plugins' data, then its changes. Unless the
// caller leaves the loop, the last pair holds the error that ended the stream.
// Watching again starts with a new snapshot.
func (c *Client) Watch(ctx context.Context) iter.Seq2[*api.WatchEvent, error] {
	return func(yield func(*api.WatchEvent, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.watcher.Watch(ctx, &api.WatchRequest{})
		for err == nil {
			var event *api.WatchEvent
			if event, err = stream.Recv(); err == nil && !yield(event, nil) {
				return
			}
		}
		yield(nil, c.explainExtension(ctx, err))
	}
}

// Status returns the resource manager's plugins and pods.
func (c *Client) Status(ctx context.Context) (*api.GetStatusResponse, error) {
	reply, err := c.manager.GetStatus(ctx, &api.GetStatusRequest{})
	if err != nil {
		return nil, c.explainExtension(ctx, err)
	}
	return reply, nil
}

// Explain says how the pods of a name were placed: those that the node has, and then
// those that it refused lately. An empty namespace stands for all.
func (c *Client) Explain(ctx context.Context, namespace, name string) ([]*api.Explanation, error) {
	reply, err := c.manager.Explain(ctx, &api.ExplainRequest{Namespace: namespace, Name: name})
	if status.Code(err) == codes.Unimplemented {
		if _, statusErr := c.Status(ctx); statusErr == nil {
			return nil, fmt.Errorf("this kubelet's resource plugin patches are too old to explain placements: %w", err)
		}
	}
	if err != nil {
		return nil, c.explainExtension(ctx, err)
	}
	return reply.GetPods(), nil
}

// Retire ends a plugin's ownership of a resource. A refusal keeps its gRPC
// status: NotFound if no plugin owns the resource, and FailedPrecondition while
// a plugin is connected or the kubelet's failure policies list it.
func (c *Client) Retire(ctx context.Context, resource string) error {
	_, err := c.manager.Retire(ctx, &api.RetireRequest{Resource: resource})
	if status.Code(err) == codes.FailedPrecondition {
		// A kubelet with the gate off gives the same code, but to Status too.
		if _, statusErr := c.Status(ctx); statusErr != nil {
			return statusErr
		}
		return err
	}
	if err != nil {
		return c.explainExtension(ctx, err)
	}
	return nil
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, "unix", c.socket)
}

// retryRateLimited waits out the kubelet's limit of 100 calls a second, which
// all of the socket's clients share.
func retryRateLimited(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	for delay := 10 * time.Millisecond; ; delay *= 2 {
		err := invoke(ctx, method, request, reply, conn, options...)
		if status.Code(err) != codes.ResourceExhausted || delay > 500*time.Millisecond {
			return err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return err
		}
	}
}
