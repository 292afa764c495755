package store

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// CapacityGrace is how long the node keeps a resource's capacity after its last plugin left.
const CapacityGrace = 5 * time.Minute

// SetSupplies takes what a plugin says that it manages.
func (s *Store) SetSupplies(pl *Plugin, supplies map[string]state.Supply) {
	if !reflect.DeepEqual(pl.Supplies, supplies) {
		pl.Supplies = supplies
		s.checkpoint.Changed()
		s.hooks.SuppliesChanged()
	}
}

// ExpireSupplies zeroes those of the plugins that have been away for CapacityGrace.
func (s *Store) ExpireSupplies() {
	for _, pl := range s.plugins {
		if pl.endpoint != nil || time.Since(pl.since) < CapacityGrace {
			continue
		}
		// The names stay, so that a restarted kubelet still reports them as zero.
		expired := maps.Clone(pl.Supplies)
		for name, supply := range expired {
			expired[name] = state.Supply{NodeResource: supply.NodeResource, Scalar: supply.Scalar}
		}
		s.SetSupplies(pl, expired)
	}
}

// AnyPlugin includes every plugin in Supplies.
func AnyPlugin(*Plugin) bool { return true }

// Supplies returns what the plugins that include accepts manage, by resource name.
func (s *Store) Supplies(include func(*Plugin) bool) map[string]state.Supply {
	byPlugin := map[string]map[string]state.Supply{}
	for name, pl := range s.plugins {
		if include(pl) {
			byPlugin[name] = pl.Supplies
		}
	}
	return ByOwner(byPlugin)
}

// ByOwner merges what plugins say about resource names. If two speak of one
// name, its own plugin wins, and otherwise the first in alphabetical order.
func ByOwner[V any](byPlugin map[string]map[string]V) map[string]V {
	merged := map[string]V{}
	for _, owner := range slices.Sorted(maps.Keys(byPlugin)) {
		for name, value := range byPlugin[owner] {
			if _, taken := merged[name]; !taken || name == owner {
				merged[name] = value
			}
		}
	}
	return merged
}
