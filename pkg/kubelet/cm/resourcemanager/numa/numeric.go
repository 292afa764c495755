package numa

import (
	"cmp"
	"maps"
	"slices"
)

// NumericChoice is a decision of the numeric policy.
type NumericChoice struct {
	// Aligned is the container's affinity: the mask that the aligned resources
	// share. If none of them names nodes it is taken from the other resources,
	// so that those can still be placed together, and it is zero if no resource
	// names any.
	Aligned Hint
	// ByResource has the hint chosen for every resource, from its own list. A
	// resource with no preference gets a preferred hint for any nodes.
	ByResource map[string]Hint
}

// noPreference stands for a nil list of hints.
var noPreference = Hint{Preferred: true}

// Numeric chooses one hint for each resource, and reports whether it could:
//
//   - The aligned resources have the same mask, and at least one of them
//     prefers it. A resource with no preference prefers every mask.
//   - Of any two masks, one contains the other.
//
// Among such choices the best has the most preferred hints on the other
// resources, then the narrowest widest mask, then the most preferred hints on
// the aligned resources, then the narrowest and lowest aligned mask. The result
// does not depend on the order of resources or of hints.
//
// Nothing is chosen if more than 64 unaligned resources have hints.
func Numeric(hints map[string][]Hint, aligned []string) (NumericChoice, bool) {
	request := splitRequest(hints, aligned)
	choice, ok := request.choose(request.alignments())
	if !ok {
		return NumericChoice{}, false
	}
	affinity := choice.Aligned.Mask
	if affinity == 0 {
		affinity = narrowestNamed(choice.ByResource)
	}
	if affinity == 0 {
		return choice, true
	}
	// Settle the remaining ties as NumericWithin will.
	return request.choose([]Mask{affinity})
}

// NumericWithin is Numeric for a container whose affinity is already chosen, or
// plain Numeric if alignedMask is zero. It may be given only some of the
// resources that decided the affinity, so none of them has to prefer it.
func NumericWithin(alignedMask Mask, hints map[string][]Hint, aligned []string) (NumericChoice, bool) {
	if alignedMask == 0 {
		return Numeric(hints, aligned)
	}
	return splitRequest(hints, aligned).choose([]Mask{alignedMask})
}

// offer is one resource's hints: the masks it accepts, and whether it prefers each.
type offer struct {
	resource string
	masks    map[Mask]bool
}

// pick returns the offer's best hint among masks: the first that it prefers, or
// else the first that it accepts.
func (o offer) pick(masks ...Mask) (best Hint, ok bool) {
	for _, mask := range masks {
		preferred, accepted := o.masks[mask]
		if preferred {
			return Hint{Mask: mask, Preferred: true}, true
		}
		if accepted && !ok {
			best, ok = Hint{Mask: mask}, true
		}
	}
	return best, ok
}

// numericRequest holds a container's offers, each group sorted by resource.
type numericRequest struct {
	aligned, others []offer
	// indifferent names the unaligned resources that have no preference.
	indifferent []string
}

func splitRequest(hints map[string][]Hint, aligned []string) numericRequest {
	var r numericRequest
	for _, resource := range slices.Sorted(maps.Keys(hints)) {
		list, isAligned := hints[resource], slices.Contains(aligned, resource)
		switch {
		case list == nil && isAligned:
			r.aligned = append(r.aligned, offer{resource, preferences([]Hint{noPreference})})
		case list == nil:
			r.indifferent = append(r.indifferent, resource)
		case isAligned:
			r.aligned = append(r.aligned, offer{resource, preferences(list)})
		default:
			r.others = append(r.others, offer{resource, preferences(list)})
		}
	}
	return r
}

// preferences maps each mask in hints to whether any hint prefers it.
func preferences(hints []Hint) map[Mask]bool {
	masks := make(map[Mask]bool, len(hints))
	for _, hint := range hints {
		masks[hint.Mask] = masks[hint.Mask] || hint.Preferred
	}
	return masks
}

// alignments returns the masks that the aligned resources can share, best first.
func (r numericRequest) alignments() []Mask {
	if len(r.aligned) == 0 {
		return []Mask{0}
	}
	votes := map[Mask]int{}
	for _, o := range r.aligned {
		for mask := range o.masks {
			if preferring, ok := r.alignOn(mask); ok && preferring > 0 {
				votes[mask] = preferring
			}
		}
	}
	return slices.SortedFunc(maps.Keys(votes), func(a, b Mask) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), compareWidth(a, b))
	})
}

// alignOn reports whether every aligned resource accepts mask, and how many prefer it.
func (r numericRequest) alignOn(mask Mask) (preferring int, ok bool) {
	for _, o := range r.aligned {
		hint, accepted := o.pick(mask, 0)
		if !accepted {
			return 0, false
		}
		if hint.Preferred {
			preferring++
		}
	}
	return preferring, true
}

// choose makes the best choice that uses one of alignments, which come best first.
func (r numericRequest) choose(alignments []Mask) (NumericChoice, bool) {
	best := bestChain(alignments, r.others)
	if best == nil {
		return NumericChoice{}, false
	}
	mask := alignments[best.alignment]
	preferring, ok := r.alignOn(mask)
	if !ok {
		return NumericChoice{}, false
	}

	choice := NumericChoice{
		Aligned:    Hint{Mask: mask, Preferred: preferring > 0 || len(r.aligned) == 0},
		ByResource: map[string]Hint{},
	}
	for _, o := range r.aligned {
		choice.ByResource[o.resource], _ = o.pick(mask, 0)
	}
	// A resource that can take the aligned mask itself loses nothing by it.
	masks := append([]Mask{mask}, best.masks()...)
	for _, o := range r.others {
		choice.ByResource[o.resource], _ = o.pick(masks...)
	}
	for _, resource := range r.indifferent {
		choice.ByResource[resource] = noPreference
	}
	return choice, true
}

// narrowestNamed returns the narrowest mask that isn't zero, if there is one.
func narrowestNamed(hints map[string]Hint) Mask {
	var narrowest Mask
	for _, hint := range hints {
		if hint.Mask != 0 && (narrowest == 0 || compareWidth(hint.Mask, narrowest) < 0) {
			narrowest = hint.Mask
		}
	}
	return narrowest
}

// compareWidth orders masks by number of nodes and then by value, so a mask
// comes after all of its subsets.
func compareWidth(a, b Mask) int {
	return cmp.Or(cmp.Compare(a.Count(), b.Count()), cmp.Compare(a, b))
}
