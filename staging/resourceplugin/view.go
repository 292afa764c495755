package resourceplugin

import (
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
		container := containerKey{stored.Container.PodUID, stored.Container.Name}
		e, current := v.entries[container], state.current(key, stored.Grant)
		if e == nil || !e.grant.equal(current) || !slices.Equal(e.original, stored.Amounts) {
			e, changed = &entry{grant: current, original: stored.Amounts, revision: next.revision}, true
		}
		next.entries[container] = e
	}
	if !changed && defaults == v.defaults && len(next.entries) == len(v.entries) {
		return v
	}
	return next
}
