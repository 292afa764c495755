package resourceplugin

import (
	"cmp"
	"iter"
	"slices"
)

const (
	// maxHints is the most that the kubelet accepts for one resource.
	maxHints = 1024
	// maxNodeSets bounds the search, which doubles with each node.
	maxNodeSets = 1 << 14
)

// Hint is a set of NUMA nodes that could serve a request.
type Hint struct {
	// Nodes with AnyNode among them turn the whole list into no preference.
	Nodes []int
	// Preferred marks a set that is as good as an idle machine could offer. The
	// restricted and single-numa-node policies accept no other.
	Preferred bool
}

// NodeHints returns a hint for each subset of nodes that fits, narrowest first.
// As with the kubelet's own managers, a hint is preferred only if no narrower set
// would do on an idle machine, which is what fitsIdle reports.
//
// Up to 10 nodes the list is complete. Beyond that it holds the narrowest sets, and
// the set of all nodes. Where even those are too many to try, it holds sets from
// which no node can be dropped.
func NodeHints(nodes []int, fits, fitsIdle func(nodes []int) bool) []Hint {
	hints := []Hint{}
	narrowest := len(nodes)
	visit := func(set []int) {
		if len(set) < narrowest && fitsIdle(set) {
			narrowest = len(set)
		}
		if fits(set) {
			hints = append(hints, Hint{Nodes: slices.Clone(set)})
		}
	}
	visited := 0
	for set := range properSubsets(nodes) {
		if visited++; visited > maxNodeSets || len(hints) == maxHints-1 {
			break
		}
		visit(set)
	}
	if visited > maxNodeSets {
		if idle := minimalSets(nodes, fitsIdle); len(idle) > 0 {
			narrowest = min(narrowest, len(idle[0]))
		}
		if len(hints) == 0 {
			for _, set := range minimalSets(nodes, fits) {
				visit(set)
			}
		}
	}
	if len(nodes) > 0 {
		visit(nodes)
	}
	for i := range hints {
		hints[i].Preferred = len(hints[i].Nodes) <= narrowest
	}
	return hints
}

// minimalSets drops nodes for as long as the rest fit, beginning at each node in
// turn. It returns the proper subsets that are left, narrowest first.
func minimalSets(nodes []int, fits func([]int) bool) (sets [][]int) {
	for first := range nodes {
		set := nodes
		for _, dropped := range slices.Concat(nodes[first:], nodes[:first]) {
			if rest := slices.DeleteFunc(slices.Clone(set), func(node int) bool { return node == dropped }); len(rest) > 0 && fits(rest) {
				set = rest
			}
		}
		if len(set) < len(nodes) {
			sets = append(sets, set)
		}
	}
	slices.SortFunc(sets, func(a, b []int) int { return cmp.Or(cmp.Compare(len(a), len(b)), slices.Compare(a, b)) })
	return slices.CompactFunc(sets, slices.Equal)
}

// properSubsets yields the non-empty proper subsets by width, in one reused slice.
func properSubsets(nodes []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		var extend func(set, rest []int, missing int) bool
		extend = func(set, rest []int, missing int) bool {
			if missing == 0 {
				return yield(set)
			}
			for i := 0; i+missing <= len(rest); i++ {
				if !extend(append(set, rest[i]), rest[i+1:], missing-1) {
					return false
				}
			}
			return true
		}
		for width := 1; width < len(nodes); width++ {
			if !extend(make([]int, 0, width), nodes, width) {
				return
			}
		}
	}
}

// heldHints answers for a container that already has what it asks for. Whatever
// affinity the kubelet saved then contains those nodes, and must still be accepted.
func heldHints(held, all []int) []Hint {
	if len(held) == 0 {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(all), func(node int) bool { return slices.Contains(held, node) })
	always := func([]int) bool { return true }
	hints := []Hint{{Nodes: held, Preferred: true}}
	for _, extra := range NodeHints(others, always, always) {
		if len(hints) < maxHints {
			hints = append(hints, Hint{Nodes: slices.Sorted(slices.Values(append(extra.Nodes, held...))), Preferred: true})
		}
	}
	return hints
}
