package endpoint

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
)

// minLifetime keeps a plugin that drops every connection from being redialled in a tight loop.
const minLifetime = 100 * time.Millisecond

// gRPC's connection states go by name here, because Kubernetes 1.36 does not
// import the package that has their constants.
const (
	stateConnecting = "CONNECTING"
	stateReady      = "READY"
	stateShutdown   = "SHUTDOWN"
)

// Store holds the connected endpoints, by resource and socket.
type Store struct {
	checker *answer.Checker
	dial    Dialer
	// onChange is called, with no lock held, when a resource's endpoints or their slowness change.
	onChange func(resource string)
	watchers sync.WaitGroup

	mu sync.Mutex
	// endpoints is sorted newest first.
	endpoints map[string][]*Endpoint
}

// NewStore returns an empty Store.
func NewStore(checker *answer.Checker, dial Dialer, onChange func(resource string)) *Store {
	return &Store{checker: checker, dial: dial, onChange: onChange, endpoints: map[string][]*Endpoint{}}
}

// Add connects to a plugin, in place of any endpoint on the same socket. The
// endpoint lasts until it is removed, its plugin is gone or ctx ends.
func (s *Store) Add(ctx context.Context, registration Registration) error {
	e, err := s.connect(ctx, registration)
	if err != nil {
		return err
	}
	s.change(registration.Resource, func(endpoints []*Endpoint) []*Endpoint {
		endpoints = without(endpoints, registration.Socket)
		position := slices.IndexFunc(endpoints, func(other *Endpoint) bool { return !other.created.After(e.created) })
		if position < 0 {
			position = len(endpoints)
		}
		return slices.Insert(endpoints, position, e)
	})
	s.watchers.Go(func() { s.watch(ctx, e) })
	return nil
}

// Remove disconnects from a socket.
func (s *Store) Remove(resource, socket string) {
	s.change(resource, func(endpoints []*Endpoint) []*Endpoint { return without(endpoints, socket) })
}

// List returns a resource's endpoints, newest first. The first one serves.
func (s *Store) List(resource string) []*Endpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endpoints[resource]
}

// Wait blocks until all endpoints are closed, once their contexts have ended.
func (s *Store) Wait() { s.watchers.Wait() }

// change edits a copy of a resource's list, and closes the endpoints that it drops.
func (s *Store) change(resource string, edit func([]*Endpoint) []*Endpoint) {
	s.mu.Lock()
	before := s.endpoints[resource]
	after := edit(slices.Clone(before))
	s.endpoints[resource] = after
	s.mu.Unlock()

	// In this order, the caller of a call that closing cuts short already sees the successor.
	s.onChange(resource)
	for _, e := range before {
		if !slices.Contains(after, e) {
			e.close()
		}
	}
}

func without(endpoints []*Endpoint, socket string) []*Endpoint {
	return slices.DeleteFunc(endpoints, func(e *Endpoint) bool { return e.Registration.Socket == socket })
}

// watch notices a lost connection, for which the plugin watcher sends nothing
// if the socket file stays. It redials once: a Unix socket that refuses a
// connection is dead for good, and a new one is registered anew.
func (s *Store) watch(ctx context.Context, e *Endpoint) {
	for e != nil {
		connected := time.Now()
		awaitLoss(ctx, e.conn.GetState, e.conn.WaitForStateChange)
		var successor *Endpoint
		if e.conn.GetState().String() != stateShutdown && ctx.Err() == nil {
			time.Sleep(minLifetime - time.Since(connected))
			var err error
			if successor, err = s.connect(ctx, e.Registration); err != nil {
				klog.FromContext(ctx).V(2).Info("Lost a resource plugin", "resourceName", e.Registration.Resource, "socket", e.Registration.Socket, "err", err)
			}
		}
		e = s.replace(e, successor)
	}
}

// awaitLoss returns once a connection that has carried a call is no longer ready.
// gRPC lets calls through just before it says that the connection is ready.
func awaitLoss[State fmt.Stringer](ctx context.Context, state func() State, awaitChange func(context.Context, State) bool) {
	for _, passing := range []string{stateConnecting, stateReady} {
		if current := state(); current.String() == passing {
			awaitChange(ctx, current)
		}
	}
}

// replace puts successor, which may be nil, in the place of an endpoint that
// is still stored. It returns what it stored.
func (s *Store) replace(e, successor *Endpoint) (stored *Endpoint) {
	s.change(e.Registration.Resource, func(endpoints []*Endpoint) []*Endpoint {
		switch position := slices.Index(endpoints, e); {
		case position < 0:
		case successor == nil:
			return slices.Delete(endpoints, position, position+1)
		default:
			endpoints[position], stored = successor, successor
		}
		return endpoints
	})
	if successor != nil && stored == nil {
		successor.close()
	}
	return stored
}
