package resourceplugin

import (
	"maps"
	"slices"
)

// podIndex spares a change to one pod the walk through every other's grants.
type podIndex struct {
	// keys holds those of each pod's records.
	keys map[string]map[string]bool
	// active holds the pods that have a grant which some plugin does not call passive.
	active map[string]bool
}

func (x podIndex) add(key string, grant Grant, plugins []Plugin) {
	uid := grant.Container.PodUID
	if x.keys[uid] == nil {
		x.keys[uid] = map[string]bool{}
	}
	x.keys[uid][key] = true
	if slices.ContainsFunc(plugins, func(plugin Plugin) bool { return plugin.Passive != nil && !plugin.Passive(grant.clone()) }) {
		x.active[uid] = true
	}
}

func (x podIndex) remove(key string, grant Grant) {
	uid := grant.Container.PodUID
	if delete(x.keys[uid], key); len(x.keys[uid]) == 0 {
		delete(x.keys, uid)
	}
}

// publish derives every view from all of the grants.
func (l *ledger) publish() {
	l.pods = podIndex{keys: map[string]map[string]bool{}, active: map[string]bool{}}
	for key, r := range l.journal.Values() {
		l.pods.add(key, r.Grant, l.plugins)
	}
	for _, plugin := range l.plugins {
		l.publishAll(plugin)
	}
	l.published = l.journal.Generation()
}

// publishChange is publish after a commit, given what it has put and what its keys had before.
func (l *ledger) publishChange(put, before map[string]record) {
	changed := map[string]bool{}
	for key, r := range before {
		changed[r.Container.PodUID] = true
		l.pods.remove(key, r.Grant)
	}
	for key, r := range put {
		changed[r.Container.PodUID] = true
		l.pods.add(key, l.journal.Values()[key].Grant, l.plugins)
	}
	for uid := range changed {
		if l.pods.active[uid] {
			l.publish()
			return
		}
	}

	maps.Copy(changed, l.pods.active)
	visible := map[string]record{}
	for uid := range changed {
		for key := range l.pods.keys[uid] {
			visible[key] = l.journal.Values()[key]
		}
	}
	for _, plugin := range l.plugins {
		if !l.publishSome(plugin, visible, before) {
			l.publishAll(plugin)
		}
	}
	l.published = l.journal.Generation()
}

func (l *ledger) publishAll(plugin Plugin) {
	state, previous := l.state(), l.views[plugin.Resource].Load()
	defaults := plugin.derive(state)
	l.show(plugin, previous.next(plugin.Resource, state, defaults))
}

// publishSome derives only some of a view's entries anew, and reports whether that is enough.
func (l *ledger) publishSome(plugin Plugin, visible, before map[string]record) bool {
	if plugin.Passive == nil && (plugin.Adjust != nil || plugin.Defaults != nil) {
		return false
	}
	state, previous := &State{grants: visible, zones: l.zones}, l.views[plugin.Resource].Load()
	// Other defaults show that the plugin has learnt something that is in no grant.
	if plugin.derive(state) != previous.defaults {
		return false
	}
	l.show(plugin, previous.patched(plugin.Resource, state, before))
	return true
}

// derive revises the state as the plugin adjusts it, and returns its defaults.
func (p Plugin) derive(state *State) (defaults Cpusets) {
	if p.Adjust != nil {
		p.Adjust(state)
	}
	if p.Defaults != nil {
		defaults = p.Defaults(state)
	}
	return defaults
}

func (l *ledger) show(plugin Plugin, next *view) {
	if previous := l.views[plugin.Resource].Swap(next); previous != next {
		close(previous.superseded)
	}
}
