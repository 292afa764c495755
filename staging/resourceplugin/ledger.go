package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/internal/journal"
)

// ledger runs the plugins' functions and records what they decide. The journal's
// lock guards all of it except the views, which are immutable.
type ledger struct {
	plugins []Plugin
	logger  *slog.Logger
	journal *journal.Journal[record]
	zones   map[string][]Zone
	views   map[string]*atomic.Pointer[view]
	// unsaved holds, by key, the allocations that failed to replace a grant.
	unsaved map[string][]Grant
	// published is the journal generation that the views and pods show.
	published uint64
	pods      podIndex
	// busySince is when this process took the lock, or nil.
	busySince atomic.Pointer[time.Time]
	// fail stops the server.
	fail func(error)
}

func newLedger(dir string, plugins []Plugin, logger *slog.Logger) (*ledger, error) {
	l := &ledger{plugins: plugins, logger: logger, journal: journal.New[record](dir, logger), unsaved: map[string][]Grant{}, views: map[string]*atomic.Pointer[view]{}}
	for _, plugin := range plugins {
		l.views[plugin.Resource] = &atomic.Pointer[view]{}
		l.views[plugin.Resource].Store(&view{superseded: make(chan struct{})})
	}
	return l, l.readZones()
}

// locked runs do on the latest state, with the views up to date.
func (l *ledger) locked(ctx context.Context, do func(*State) error) error {
	if err := l.journal.Lock(ctx); err != nil {
		if errors.Is(err, journal.ErrUnusable) {
			l.fail(err)
		}
		return fmt.Errorf("%w: open the plugin's state: %w", ErrUnavailable, err)
	}
	defer l.journal.Unlock()
	l.busySince.Store(new(time.Now()))
	defer l.busySince.Store(nil)
	// A call that the kubelet has given up on could undo the RemovePod that followed it.
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.published != l.journal.Generation() {
		l.publish()
	}
	return do(l.state())
}

func (l *ledger) state() *State { return &State{grants: l.journal.Values(), zones: l.zones} }

func (l *ledger) commit(put map[string]record, remove []string) error {
	maps.DeleteFunc(put, func(key string, r record) bool { return r.equal(l.journal.Values()[key].Grant) })
	if len(put)+len(remove) == 0 {
		return nil
	}
	before := map[string]record{}
	for _, key := range slices.AppendSeq(slices.Clone(remove), maps.Keys(put)) {
		if r, found := l.journal.Values()[key]; found {
			before[key] = r
		}
	}
	if err := l.journal.Commit(put, remove); err != nil {
		return fmt.Errorf("%w: save the plugin's state: %w", ErrUnavailable, err)
	}
	l.publishChange(put, before)
	return nil
}

func (l *ledger) readZones() error {
	all := map[string][]Zone{}
	for _, plugin := range l.plugins {
		zones := slices.Clone(plugin.Zones())
		seen := map[Location]bool{}
		for i, zone := range zones {
			if !isQuantity(zone.Capacity) || !isQuantity(zone.Reserved) || zone.Reserved > zone.Capacity || zone.Node < AnyNode {
				return fmt.Errorf("%s: impossible zone %+v", plugin.Resource, zone)
			}
			if seen[zone.Location] {
				return fmt.Errorf("%s: two zones at %+v", plugin.Resource, zone.Location)
			}
			seen[zone.Location] = true
			zones[i].Attributes = maps.Clone(zone.Attributes)
		}
		all[plugin.Resource] = zones
	}
	l.zones = all
	return nil
}

// refresh reads the zones again and reruns Adjust. Bad zones leave the last good ones.
func (l *ledger) refresh(ctx context.Context) error {
	return l.locked(ctx, func(*State) error {
		err := l.readZones()
		l.publish()
		return err
	})
}

// maintain picks up other processes' changes, and compacts the file between calls.
func (l *ledger) maintain(ctx context.Context) error {
	return l.locked(ctx, func(*State) error { return l.journal.Compact() })
}

func (l *ledger) view(ctx context.Context, resource string) (v *view, err error) {
	err = l.locked(ctx, func(*State) error {
		v = l.views[resource].Load()
		return nil
	})
	return v, err
}

func (l *ledger) hints(ctx context.Context, plugin Plugin, request Request) (hints []Hint, err error) {
	if plugin.Hints == nil {
		return nil, nil
	}
	err = l.locked(ctx, func(state *State) error {
		if nodes, held := alreadyHeld(plugin, request, state); held {
			hints = heldHints(nodes, state.nodes())
			return nil
		}
		hints, err = plugin.Hints(ctx, request, state)
		return err
	})
	return hints, err
}

// alreadyHeld reports whether existing grants answer the request, and their nodes.
func alreadyHeld(plugin Plugin, request Request, state *State) (nodes []int, held bool) {
	parts := []Request{request}
	if request.WholePod {
		parts = nil
		for _, container := range request.Pod {
			quantity, requested := container.Requests[request.Resource]
			part := request
			part.Container.Name, part.Container.Type, part.Quantity, part.WholePod = container.Name, container.Type, quantity, false
			// A container that requests zero may never be asked about.
			if _, granted := state.Grant(plugin.Resource, part.Container); requested && (quantity > 0 || granted) {
				parts = append(parts, part)
			}
		}
	}
	var all Allocation
	for _, part := range parts {
		grant, found := state.Grant(plugin.Resource, part.Container)
		if !found || grant.Requested != part.Quantity || plugin.Keep != nil && !plugin.Keep(part, grant, state) {
			return nil, false
		}
		all.Amounts = append(all.Amounts, grant.Amounts...)
	}
	return all.Nodes(), len(parts) > 0
}

// allocate returns a view in which the container holds what it asked for.
func (l *ledger) allocate(ctx context.Context, plugin Plugin, request Request) (v *view, err error) {
	err = l.locked(ctx, func(state *State) error {
		if _, held := alreadyHeld(plugin, request, state); !held {
			if err := l.grant(ctx, plugin, request, state); err != nil {
				return err
			}
		}
		v = l.views[plugin.Resource].Load()
		return nil
	})
	return v, err
}

func (l *ledger) grant(ctx context.Context, plugin Plugin, request Request, state *State) error {
	allocation, err := plugin.Allocate(ctx, request, state)
	if err != nil {
		return err
	}
	grant := Grant{Resource: plugin.Resource, Container: request.Container, Requested: request.Quantity, Allocation: allocation}
	put := map[string]record{}
	for key, revised := range state.revised {
		put[key] = record{revised, state.grants[key].Earlier}
	}
	old, replacing := state.grants[grant.key()]
	if replacing && plugin.Release != nil {
		old.Earlier = withEarlier(old.Earlier, old.Grant)
	}
	put[grant.key()] = record{grant, old.Earlier}
	for _, changed := range put {
		err = errors.Join(err, changed.validate())
	}
	if err == nil {
		err = l.commit(put, nil)
	}
	switch {
	case err == nil || plugin.Release == nil:
	case replacing:
		// It may name the same things as the grant that stays.
		l.unsaved[grant.key()] = withEarlier(l.unsaved[grant.key()], grant.clone())
	default:
		// With no record, RemovePod would never release it.
		if err := plugin.Release(context.WithoutCancel(ctx), grant); err != nil {
			l.logger.Error("Failed to release an allocation that was not saved", "resource", plugin.Resource, "pod", grant.Container.PodUID, "err", err)
		}
	}
	return err
}

func (l *ledger) removePod(ctx context.Context, plugin Plugin, podUID string) error {
	return l.locked(ctx, func(state *State) error {
		var keys []string
		for _, key := range slices.Sorted(maps.Keys(l.pods.keys[podUID])) {
			grant := state.grants[key].clone()
			if grant.Resource != plugin.Resource {
				continue
			}
			if plugin.Release != nil {
				for _, grant := range state.toRelease(grant, l.unsaved[grant.key()]) {
					if err := plugin.Release(ctx, grant); err != nil {
						return fmt.Errorf("release container %s: %w", grant.Container.Name, err)
					}
				}
			}
			delete(l.unsaved, grant.key())
			keys = append(keys, key)
		}
		return l.commit(nil, keys)
	})
}

func (l *ledger) preStart(ctx context.Context, plugin Plugin, podUID, container string) error {
	if plugin.PreStart == nil {
		return nil
	}
	return l.locked(ctx, func(*State) error {
		entry, found := l.views[plugin.Resource].Load().entries[containerKey{podUID, container}]
		if !found {
			return fmt.Errorf("%w: container %s holds no %s yet", ErrUnavailable, container, plugin.Resource)
		}
		return plugin.PreStart(ctx, entry.grant.clone())
	})
}
