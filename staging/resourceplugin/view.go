package resourceplugin

import (
	"maps"
	"reflect"
	"slices"
)

// view is what the kubelet is told of one resource at one revision. It never changes.
type view struct {
	revision      uint64
	entries       map[containerKey]*entry
	zones         []Zone
	zonesRevision uint64
	defaults      Cpusets
	// superseded is closed once there is a later view.
	superseded chan struct{}
}

type containerKey struct{ podUID, name string }

func keyOf(grant Grant) containerKey {
	return containerKey{grant.Container.PodUID, grant.Container.Name}
}

type entry struct {
	// grant is as Adjust left it, and original is its amounts before that.
	grant    Grant
	original []Amount
	// revision is that of its last change. Streams go by this and not by value: a
	// value that changed and changed back may have gone out in an Allocate reply.
	revision uint64
}

// next returns the view of state, which is v itself if nothing differs.
func (v *view) next(resource string, state *State, defaults Cpusets) *view {
	next := &view{
		revision:      v.revision + 1,
		entries:       make(map[containerKey]*entry, len(v.entries)+1),
		zones:         state.zones[resource],
		zonesRevision: v.zonesRevision,
		defaults:      defaults,
		superseded:    make(chan struct{}),
	}
	changed := v.revision == 0 || !reflect.DeepEqual(next.zones, v.zones)
	if changed {
		next.zonesRevision = next.revision
	}
	for key, stored := range state.grants {
		if stored.Resource != resource {
			continue
		}
		e := v.entryFor(stored.Grant, state.current(key, stored.Grant))
		next.entries[keyOf(stored.Grant)], changed = e, changed || e.revision == next.revision
	}
	if !changed && defaults == v.defaults && len(next.entries) == len(v.entries) {
		return v
	}
	return next
}

// patched is next for a state that has only some of the pods. Of the records in before, those that it lacks are gone.
func (v *view) patched(resource string, state *State, before map[string]record) *view {
	changes := map[containerKey]*entry{}
	for _, r := range before {
		if r.Resource == resource {
			changes[keyOf(r.Grant)] = nil
		}
	}
	for key, stored := range state.grants {
		if stored.Resource == resource {
			changes[keyOf(stored.Grant)] = v.entryFor(stored.Grant, state.current(key, stored.Grant))
		}
	}
	if maps.DeleteFunc(changes, func(key containerKey, e *entry) bool { return e == v.entries[key] }); len(changes) == 0 {
		return v
	}
	next := *v
	next.revision, next.entries, next.superseded = v.revision+1, maps.Clone(v.entries), make(chan struct{})
	for key, e := range changes {
		if next.entries[key] = e; e == nil {
			delete(next.entries, key)
		}
	}
	return &next
}

// entryFor returns a grant's entry in the next view, which is the present one if nothing differs.
func (v *view) entryFor(stored, adjusted Grant) *entry {
	if e := v.entries[keyOf(stored)]; e != nil && e.grant.equal(adjusted) && slices.Equal(e.original, stored.Amounts) {
		return e
	}
	return &entry{grant: adjusted, original: stored.Amounts, revision: v.revision + 1}
}
