package offer

import (
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Hints returns those of a plugin's hints that have the devices. If it has no
// preference, they are the hints that the device manager would have given.
func (o Offer) Hints(plugin []numa.Hint) []numa.Hint {
	switch {
	case len(o.nodes) == 0:
		return plugin
	case plugin != nil:
		return slices.DeleteFunc(slices.Clone(plugin), func(hint numa.Hint) bool { return hint.Mask != 0 && !o.fits(hint.Mask) })
	}
	var withDevices numa.Mask
	for _, nodes := range o.nodes {
		withDevices |= nodes
	}
	// A hint is preferred if no fewer nodes would do on an empty machine.
	hints, fewest, all := []numa.Hint{}, withDevices.Count(), slices.Collect(maps.Keys(o.nodes))
	for nodes := withDevices; nodes != 0; nodes = (nodes - 1) & withDevices {
		if o.count(all, nodes) >= o.Count {
			fewest = min(fewest, nodes.Count())
		}
		if o.fits(nodes) {
			hints = append(hints, numa.Hint{Mask: nodes})
		}
	}
	slices.Reverse(hints)
	for i := range hints {
		hints[i].Preferred = hints[i].Mask.Count() <= fewest
	}
	return hints
}

func (o Offer) fits(nodes numa.Mask) bool {
	return o.count(o.Available, nodes) >= o.Count && o.count(o.Reusable, nodes) >= min(o.Count, len(o.Reusable))
}

func (o Offer) count(ids []string, nodes numa.Mask) (n int) {
	for _, id := range ids {
		if o.reaches(id, nodes) {
			n++
		}
	}
	return n
}

// Common returns the hints that are in both of one plugin's lists.
func Common(a, b []numa.Hint) []numa.Hint {
	if a == nil {
		return b
	} else if b == nil {
		return a
	}
	common := []numa.Hint{}
	for _, one := range a {
		for _, other := range b {
			if one.Mask == other.Mask || one.Mask == 0 || other.Mask == 0 {
				common = append(common, numa.Hint{Mask: one.Mask | other.Mask, Preferred: one.Preferred && other.Preferred})
			}
		}
	}
	return common
}
