package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/throttle"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// plugin is an owned resource, and whatever serves it at the moment.
type plugin struct {
	name string
	state.Resource
	// stored is unset for a resource that only the settings make owned.
	stored bool

	// endpoint is nil while the plugin is down, which it has been since downSince.
	endpoint     *endpoint.Endpoint
	endSession   context.CancelFunc
	downSince    time.Time
	lastError    string
	nameConflict bool
	// registered is set once a plugin has connected to this kubelet process.
	registered bool
	// standingBy says why the plugin is not used, if a static manager does its work.
	standingBy string

	// turn is the attempt that may ask for hints and allocate.
	turn *attempt

	// synced is set once the endpoint has had its chance to say what it holds.
	synced bool
	report *report
	// doubtedSince is when the plugin last turned out to need reminding of its grants.
	doubtedSince time.Time
	// polledAt is when the last complete round of polls began.
	polledAt   uint64
	pollWanted signal
	// complaints holds the periodic calls that are failing, so that each is reported once.
	complaints sets.Set[string]

	// releases holds the pods that the plugin must be told to remove.
	releases   map[types.UID]*pod
	releasedAt uint64
}

func (m *Manager) pluginLocked(name string) *plugin {
	pl := m.plugins[name]
	if pl == nil {
		pl = &plugin{name: name, downSince: time.Now(), pollWanted: newSignal(), complaints: sets.New[string](), releases: map[types.UID]*pod{}}
		pl.standingBy = m.reserved().forResource(name)
		m.plugins[name] = pl
		metrics.Up.WithLabelValues(name).Set(0)
	}
	return pl
}

// slow reports whether admission should not wait for the plugin.
func (pl *plugin) slow() bool {
	return pl.endpoint != nil && (pl.endpoint.Slow(endpoint.MethodHints, endpoint.MethodAllocate) ||
		!pl.synced && pl.endpoint.Slow(endpoint.MethodPoll, endpoint.MethodWatch))
}

// endpointsChanged is called by the endpoint store.
func (m *Manager) endpointsChanged(resource string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	var serving *endpoint.Endpoint
	if endpoints := m.endpoints.List(resource); len(endpoints) > 0 {
		serving = endpoints[0]
	}
	if pl := m.plugins[resource]; pl == nil && serving != nil || pl != nil && pl.endpoint != serving {
		m.switchEndpointLocked(m.pluginLocked(resource), serving)
	}
	m.progressLocked()
}

func (m *Manager) switchEndpointLocked(pl *plugin, e *endpoint.Endpoint) {
	if pl.endSession != nil {
		pl.endSession()
	}
	pl.endpoint, pl.endSession, pl.report, pl.synced = e, nil, nil, false
	if e == nil {
		pl.downSince, pl.lastError = time.Now(), "the connection was lost"
		metrics.Up.WithLabelValues(pl.name).Set(0)
		m.nodeEvent(v1.EventTypeWarning, eventDisconnected, fmt.Sprintf("Resource plugin %q is no longer connected", pl.name))
	} else {
		pl.Options, pl.DirectSocket, pl.Imported, pl.stored, pl.lastError = e.Options, "", false, true, ""
		if e.Registration.Direct {
			pl.DirectSocket = e.Registration.Socket
		}
		// A new instance may set other properties than the last.
		pl.registered, pl.standingBy = true, ""
		if why := m.reserved().forResource(pl.name); why != "" {
			m.standByLocked(pl, why)
		}
		m.invalidateViewLocked()
		m.changedLocked()
		metrics.Up.WithLabelValues(pl.name).Set(1)
		for _, p := range pl.releases {
			p.holds[pl.name].retry = backoff{}
		}
		ctx, cancel := context.WithCancel(m.ctx)
		pl.endSession = cancel
		m.running.Go(func() { m.reconcileLoop(ctx, pl, e) })
		m.running.Go(func() { m.releaseLoop(ctx, pl, e) })
	}
	m.recomputeNeedsLocked()
	for _, p := range m.pods {
		delete(p.setbacks, pl.name)
		p.unansweredAt, p.throttled = 0, throttle.Wait{}
	}
	m.retryNowLocked()
}

// recomputeNeedsLocked follows a change in the owned resources or their options.
func (m *Manager) recomputeNeedsLocked() {
	rules := m.rulesLocked()
	for _, p := range m.pods {
		if p.spec != nil {
			p.needs, _ = rules.Needs(p.spec)
		}
		m.refreshLocked(p)
	}
}

var (
	// ErrNotOwned is returned by Retire for a resource that no plugin owns.
	ErrNotOwned = errors.New("no resource plugin owns it")
	// ErrInUse is returned by Retire for a resource that would be owned again at once.
	ErrInUse = errors.New("it is in use")
)

// Retire ends a resource's ownership. Pods stop waiting for it, and running
// containers keep its values until they restart.
func (m *Manager) Retire(ctx context.Context, resource string) error {
	if err := m.awaitStart(ctx); err != nil {
		return err
	}
	if err := m.retireIfIdle(resource); err != nil {
		return fmt.Errorf("cannot retire %.317q: %w", resource, err)
	}
	if err := m.save(); err != nil {
		return fmt.Errorf("%s is retired, but a restart would undo that: %w", resource, err)
	}
	return nil
}

func (m *Manager) retireIfIdle(resource string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch pl := m.plugins[resource]; {
	case pl == nil:
		return ErrNotOwned
	case pl.endpoint != nil:
		return fmt.Errorf("%w: stop the plugin at %s first", ErrInUse, pl.endpoint.Registration.Socket)
	case m.config.Settings.FailurePolicies[resource] != "":
		return fmt.Errorf("%w: take it out of qosResourceManagerFailurePolicies and restart the kubelet first", ErrInUse)
	}
	m.retireLocked(resource)
	return nil
}

func (m *Manager) retireLocked(resource string) {
	delete(m.plugins, resource)
	for _, p := range m.pods {
		delete(p.holds, resource)
		delete(p.setbacks, resource)
		maps.DeleteFunc(p.grants, func(s slot, _ *grant) bool { return s.resource == resource })
	}
	metrics.Up.DeleteLabelValues(resource)
	metrics.WaitingContainers.DeleteLabelValues(resource)
	m.nodeEvent(v1.EventTypeNormal, eventRetired, fmt.Sprintf("Resource %q no longer belongs to a plugin", resource))
	m.changedLocked()
	m.invalidateViewLocked()
	m.recomputeNeedsLocked()
	m.retryNowLocked()
	m.progressLocked()
}

// retireImportedLocked drops names from an imported checkpoint that turn out
// to accompany another plugin's resource. No plugin will ever register those.
func (m *Manager) retireImportedLocked() {
	for name, pl := range m.plugins {
		if pl.Imported && m.config.Settings.FailurePolicies[name] == "" && m.accompaniesLocked(name) {
			m.retireLocked(name)
		}
	}
}

func (m *Manager) accompaniesLocked(name string) bool {
	for _, p := range m.pods {
		for _, g := range p.grants {
			if _, found := g.Entries[name]; found {
				return true
			}
		}
	}
	_, supplied := m.suppliesLocked()[name]
	return supplied
}
