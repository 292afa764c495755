// Package endpoint connects to resource plugins and calls them.
package endpoint

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/budget"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

const (
	// CallTimeout is the deadline of every call but PreStartContainer.
	CallTimeout     = validation.CallTimeout
	preStartTimeout = 30 * time.Second
	// SlowAfter is how long a call may take before its method counts as slow, and a run
	// of calls before the plugin is lagging.
	SlowAfter = 2 * time.Second
)

// Dialer opens a connection to a socket.
type Dialer func(ctx context.Context, socket string) (net.Conn, error)

// DialUnix is the Dialer for real sockets.
func DialUnix(ctx context.Context, socket string) (net.Conn, error) {
	return (&net.Dialer{}).DialContext(ctx, "unix", socket)
}

// Registration is how a plugin announced itself.
type Registration struct {
	Resource, Socket string
	// Direct is set for a plugin that called Register instead of using the plugin watcher.
	Direct bool
	// Options, if set, came with that call and need not be asked for.
	Options *pluginapi.ResourcePluginOptions
}

// Endpoint is one connection to one plugin process. When the connection is
// lost, so is the Endpoint: whatever answers next may be another program.
type Endpoint struct {
	Registration      Registration
	Options           state.Options
	AssociatedDevices []string

	created  time.Time
	conn     *grpc.ClientConn
	client   pluginapi.ResourcePluginClient
	checker  *answer.Checker
	onChange func()
	// busy and lagging are used by the calls that pods wait for.
	busy, lagging *budget.Budget

	// updatingDevices is full during a call to MethodUpdateDevices.
	updatingDevices chan struct{}

	mu   sync.Mutex
	slow map[string]bool
	// toldDevices holds the last update that the plugin took, by device resource.
	toldDevices map[string]*pluginapi.UpdateAllocatableAssociatedDevicesRequest
}

func (s *Store) connect(ctx context.Context, registration Registration) (*Endpoint, error) {
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return s.dial(ctx, registration.Socket) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// An idle connection would look like a lost one.
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(answer.MaxReplyBytes)),
	)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{
		Registration: registration,
		conn:         conn,
		client:       pluginapi.NewResourcePluginClient(conn),
		checker:      s.checker,
		onChange:     func() { s.onChange(registration.Resource) },
		busy:         budget.New(busyAfter),
		lagging:      budget.New(SlowAfter),
		slow:         map[string]bool{},

		updatingDevices: make(chan struct{}, 1),
		toldDevices:     map[string]*pluginapi.UpdateAllocatableAssociatedDevicesRequest{},
	}
	// After a kubelet restart sockets are found in any order, so their age is the file's.
	if info, err := os.Stat(registration.Socket); err == nil {
		e.created = info.ModTime()
	}
	if err := e.fetchOptions(ctx); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *Endpoint) fetchOptions(ctx context.Context) error {
	options := e.Registration.Options
	if options == nil {
		err := e.call(ctx, "GetResourcePluginOptions", CallTimeout, func(ctx context.Context) (err error) {
			options, err = e.client.GetResourcePluginOptions(ctx, &pluginapi.Empty{})
			return err
		})
		if err != nil && !IsUnimplemented(err) {
			return err
		}
	}
	var features *extensionapi.GetFeaturesResponse
	err := e.call(ctx, "GetFeatures", CallTimeout, func(ctx context.Context) (err error) {
		features, err = extensionapi.NewFeaturesClient(e.conn).GetFeatures(ctx, &extensionapi.GetFeaturesRequest{})
		return err
	})
	if err != nil && !IsUnimplemented(err) {
		return err
	}
	e.AssociatedDevices = options.GetAssociatedDevices()
	e.Options = state.Options{
		PreStart:      options.GetPreStartRequired(),
		Hints:         options.GetWithTopologyAlignment(),
		Reconcile:     options.GetNeedReconcile(),
		AllContainers: features.GetAllContainers(),
		Pushes:        features.GetPushesUpdates(),
		PodRequests:   features.GetPodRequests(),
		DaemonSets:    features.GetGuaranteedDaemonSets(),
	}
	return nil
}

func (e *Endpoint) close() {
	// It fails only if the connection is closed already.
	_ = e.conn.Close()
}

// Slow reports whether a call to one of the methods has outlasted SlowAfter,
// with no timely answer to the same method since.
func (e *Endpoint) Slow(methods ...string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(methods, func(method string) bool { return e.slow[method] })
}

func (e *Endpoint) setSlow(method string, slow bool) {
	e.mu.Lock()
	changed := e.slow[method] != slow
	e.slow[method] = slow
	e.mu.Unlock()
	if changed {
		e.onChange()
	}
}

// call runs one RPC with a deadline, and accounts for it.
func (e *Endpoint) call(ctx context.Context, method string, timeout time.Duration, rpc func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(e.checker.Cgroups.WithCapabilities(ctx), timeout)
	defer cancel()
	start := time.Now()
	overdue := time.AfterFunc(SlowAfter, func() { e.setSlow(method, true) })
	done := e.useBudgets(method)
	err := rpc(ctx)
	done()
	// The plugin may have seen a CPU come before the kubelet did. Placements are asked for by the hundred, of grants that have been checked.
	if method != MethodPlacements {
		e.checker.Machine.Refresh()
	}
	if overdue.Stop() {
		e.setSlow(method, false)
	}

	resource := e.Registration.Resource
	metrics.Calls.WithLabelValues(resource, method, status.Code(err).String()).Inc()
	switch method {
	case MethodHints:
		metrics.HintsDuration.WithLabelValues(resource).Observe(time.Since(start).Seconds())
	case MethodAllocate:
		metrics.AllocateDuration.WithLabelValues(resource).Observe(time.Since(start).Seconds())
	}
	if status.Code(err) == codes.DeadlineExceeded {
		err = status.Error(codes.DeadlineExceeded, fmt.Sprint("no answer within ", timeout))
	}
	return e.failed(method, err)
}
