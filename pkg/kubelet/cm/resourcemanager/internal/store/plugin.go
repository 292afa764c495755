package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// PluginPhase is the state of the connection to a plugin.
type PluginPhase int

const (
	// Unregistered has not connected to this kubelet process.
	Unregistered PluginPhase = iota
	// Syncing is connected, and has yet to say what it holds.
	Syncing
	// Ready can take part in attempts.
	Ready
	// Down was connected.
	Down
)

// Plugin is an owned resource, and whatever serves it at the moment.
type Plugin struct {
	Name string
	state.Resource
	LastError string
	// PollWanted asks for a poll ahead of the period.
	PollWanted monitor.Signal
	// Report is what the endpoint last said that it holds, if anything.
	Report *Report
	// PolledAt is the tick at which the last complete round of polls began.
	PolledAt uint64

	// stored is unset for a resource that only the settings make owned.
	stored     bool
	standingBy string

	phase      PluginPhase
	endpoint   *endpoint.Endpoint
	endSession context.CancelFunc
	since      time.Time
	// restoringSince is when the plugin last turned out to need reminding of its grants.
	restoringSince time.Time
	releasedAt     uint64
	// releasedEarly holds the pods that it has released while Syncing, which its first update may still list.
	releasedEarly sets.Set[types.UID]
}

// Phase returns the plugin's phase.
func (pl *Plugin) Phase() PluginPhase { return pl.phase }

// Endpoint returns the endpoint that serves, or nil.
func (pl *Plugin) Endpoint() *endpoint.Endpoint { return pl.endpoint }

// Since returns when the endpoint last changed.
func (pl *Plugin) Since() time.Time { return pl.since }

// RestoringSince returns when the plugin last connected or forgot a grant.
func (pl *Plugin) RestoringSince() time.Time { return pl.restoringSince }

// StandingBy says why the plugin is not used, or returns "".
func (pl *Plugin) StandingBy() string { return pl.standingBy }

// Slow reports whether admission should not wait for the plugin.
func (pl *Plugin) Slow() bool {
	return pl.endpoint != nil && (pl.endpoint.Slow(endpoint.MethodHints, endpoint.MethodAllocate, endpoint.MethodDeviceHints, endpoint.MethodAllocateDevice) ||
		pl.phase == Syncing && pl.endpoint.Slow(endpoint.MethodPoll, endpoint.MethodWatch))
}

// Busy reports whether a run of the plugin's answers, which may each be timely, has lasted so long that its pods give way to others.
func (pl *Plugin) Busy() bool { return pl.endpoint != nil && pl.endpoint.Busy() }

// Lagging reports whether it has lasted so long that admission no longer waits for them.
func (pl *Plugin) Lagging() bool { return pl.endpoint != nil && pl.endpoint.Lagging() }

// Plugin returns an owned resource's plugin, or nil.
func (s *Store) Plugin(resource string) *Plugin { return s.plugins[resource] }

// Plugins lists the plugins by name.
func (s *Store) Plugins() []*Plugin {
	return slices.SortedFunc(maps.Values(s.plugins), func(a, b *Plugin) int { return cmp.Compare(a.Name, b.Name) })
}

// Own returns a resource's plugin, and makes the resource owned if it is not.
func (s *Store) Own(resource string) *Plugin {
	if s.plugins[resource] == nil {
		s.plugins[resource] = &Plugin{Name: resource, PollWanted: monitor.NewSignal(), standingBy: s.config.Reserved.ForResource(resource), endSession: func() {}, since: time.Now()}
		metrics.Up.WithLabelValues(resource).Set(0)
	}
	return s.plugins[resource]
}

// Connect makes a plugin Syncing on an endpoint. The context that it returns ends,
// under the lock, when that no longer serves.
func (s *Store) Connect(pl *Plugin, e *endpoint.Endpoint) context.Context {
	pl.Options, pl.DirectSocket, pl.Imported, pl.stored, pl.LastError = e.Options, "", false, true, ""
	if e.Registration.Direct {
		pl.DirectSocket = e.Registration.Socket
	}
	if !pl.Options.Pushes {
		pl.Defaults = state.Cpusets{}
	}
	s.associate(pl, e.AssociatedDevices)
	// A new instance may set other properties than the last.
	s.standBy(pl, s.config.Reserved.ForResource(pl.Name))
	s.checkpoint.Changed()
	metrics.Up.WithLabelValues(pl.Name).Set(1)
	s.setEndpoint(pl, e, Syncing)
	pl.releasedEarly = sets.New[types.UID]()
	ctx, cancel := context.WithCancel(s.mon.Context())
	pl.endSession = cancel
	return ctx
}

// associate lets a plugin choose the devices of those resources that no other plugin has.
func (s *Store) associate(pl *Plugin, resources []string) {
	pl.AssociatedDevices = nil
	for _, resource := range sets.List(sets.New(resources...)) {
		plugins := s.Plugins()
		other := slices.IndexFunc(plugins, func(other *Plugin) bool {
			return other.Name == resource || slices.Contains(other.AssociatedDevices, resource)
		})
		switch {
		case !s.config.HasDevices || !v1helper.IsExtendedResourceName(v1.ResourceName(resource)):
			s.notifier.Node(v1.EventTypeWarning, notify.Unsupported, fmt.Sprintf("Resource plugin %q lists %.317q as an associated device, which no device plugin can offer", pl.Name, resource))
		case other >= 0:
			s.notifier.Node(v1.EventTypeWarning, notify.NameConflict, fmt.Sprintf("Resource plugin %q lists %s as an associated device, which stays with resource plugin %q", pl.Name, resource, plugins[other].Name))
		default:
			pl.AssociatedDevices = append(pl.AssociatedDevices, resource)
		}
	}
}

// Synced makes a Syncing plugin Ready. No pod may then be refused for what it holds for an orphan.
func (s *Store) Synced(pl *Plugin) {
	if pl.phase == Syncing {
		pl.phase, pl.restoringSince = Ready, time.Now()
		s.FindOrphans(pl)
		pl.releasedEarly = nil
	}
}

// Disconnect makes a plugin Down.
func (s *Store) Disconnect(pl *Plugin) {
	pl.LastError = "the connection was lost"
	metrics.Up.WithLabelValues(pl.Name).Set(0)
	s.notifier.Node(v1.EventTypeWarning, notify.Disconnected, fmt.Sprintf("Resource plugin %q is no longer connected", pl.Name))
	s.setEndpoint(pl, nil, Down)
}

func (s *Store) setEndpoint(pl *Plugin, e *endpoint.Endpoint, phase PluginPhase) {
	pl.endSession()
	pl.phase, pl.endpoint, pl.Report, pl.since = phase, e, nil, time.Now()
	for _, p := range s.pods {
		delete(p.Failures, pl.Name)
		if h := p.Hold(pl.Name); h != nil {
			h.Retry = record.Backoff{}
		}
	}
	s.pluginsChanged()
}

// pluginsChanged follows a change in the owned resources, their options or their use.
func (s *Store) pluginsChanged() {
	rules := s.Rules()
	for _, p := range s.pods {
		p.SetRules(rules)
		s.Changed(p)
	}
	s.hooks.SuppliesChanged()
	s.hooks.RetryNow()
}

// StandsBy reports whether a plugin stands by, which it does from now on if it
// has answered with entries that set what a static manager sets.
func (s *Store) StandsBy(pl *Plugin, entries map[string]state.Entry) bool {
	if pl.standingBy == "" {
		s.standBy(pl, s.config.Reserved.ForEntries(entries))
	}
	return pl.standingBy != ""
}

// standBy sets why a plugin stands by. With a reason, the plugin must release all that it holds.
func (s *Store) standBy(pl *Plugin, why string) {
	if pl.standingBy = why; why == "" {
		return
	}
	s.notifier.Node(v1.EventTypeWarning, notify.StandingBy, fmt.Sprintf("Resource plugin %q stands by and allocates nothing, because %s. Turn that manager off for the plugin to take over", pl.Name, why))
	version := s.checkpoint.Changed()
	for _, p := range s.pods {
		p.Release(pl.Name, version)
	}
	s.pluginsChanged()
}

// Retire ends the ownership of a resource whose plugin is not connected.
func (s *Store) Retire(resource string) {
	delete(s.plugins, resource)
	version := s.checkpoint.Changed()
	for _, p := range s.pods {
		p.Release(resource, version)
		p.DropHold(resource)
	}
	metrics.Up.DeleteLabelValues(resource)
	metrics.WaitingContainers.DeleteLabelValues(resource)
	s.notifier.Node(v1.EventTypeNormal, notify.Retired, fmt.Sprintf("Resource %q no longer belongs to a plugin", resource))
	s.pluginsChanged()
}

// RetireImported drops names from an imported checkpoint that turn out to
// accompany another plugin's resource. No plugin will ever register those.
func (s *Store) RetireImported() {
	for name, pl := range s.plugins {
		if pl.Imported && s.config.FailurePolicies[name] == "" && s.accompanies(name) {
			s.Retire(name)
		}
	}
}

func (s *Store) accompanies(name string) bool {
	for _, p := range s.pods {
		for _, g := range p.Grants() {
			if _, found := g.Entries[name]; found {
				return true
			}
		}
	}
	_, supplied := s.Supplies(AnyPlugin)[name]
	return supplied
}
