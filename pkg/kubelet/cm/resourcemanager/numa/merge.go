package numa

import (
	"maps"
	"slices"
)

// MergeCandidates returns the merged hints that the topology manager could
// choose, given one list of hints for each resource and all of the machine's
// nodes. It returns none if the resources have no node in common.
//
// The topology manager merges every combination of one hint from each list and
// keeps the best. Its ranking is a total order, so choosing among these
// candidates gives the same result. Here each list is folded into the distinct
// results so far, of which a machine with n nodes has fewer than 2^n, so a
// further resource adds to the cost instead of multiplying it.
//
// The lists are those that the policy has already filtered: no preference is a
// preferred hint with a zero mask, and an empty list, nil or not, rules out
// every combination.
func MergeCandidates(lists [][]Hint, all Mask) []Hint {
	// Any preferred candidate outranks all of the others.
	masks, preferred := preferredMerges(lists, all), true
	if len(masks) == 0 {
		masks, preferred = intersections(lists, all), false
	}
	candidates := make([]Hint, 0, len(masks))
	for _, mask := range slices.Sorted(maps.Keys(masks)) {
		candidates = append(candidates, Hint{Mask: mask, Preferred: preferred})
	}
	return candidates
}

type maskSet map[Mask]struct{}

// addNodes adds the nodes that mask allows out of within, unless there are none.
func (s maskSet) addNodes(mask, within Mask) {
	if mask != 0 {
		within &= mask
	}
	if within != 0 {
		s[within] = struct{}{}
	}
}

// preferredMerges returns the results of the combinations whose hints are all
// preferred and, where they name nodes, name the same ones.
func preferredMerges(lists [][]Hint, all Mask) maskSet {
	// Zero is in agreed for as long as no list has had to name nodes.
	agreed := maskSet{0: {}}
	for _, list := range lists {
		prefers := preferences(list)
		next := maskSet{}
		for mask := range agreed {
			if prefers[mask] || prefers[0] {
				next[mask] = struct{}{}
			}
		}
		if _, open := agreed[0]; open {
			for mask, preferred := range prefers {
				if preferred {
					next[mask] = struct{}{}
				}
			}
		}
		agreed = next
	}
	merged := maskSet{}
	for mask := range agreed {
		merged.addNodes(mask, all)
	}
	return merged
}

// intersections returns the results of all combinations.
func intersections(lists [][]Hint, all Mask) maskSet {
	merged := maskSet{}
	merged.addNodes(0, all)
	for _, list := range lists {
		next := maskSet{}
		for within := range merged {
			for _, hint := range list {
				next.addNodes(hint.Mask, within)
			}
		}
		merged = next
	}
	return merged
}
