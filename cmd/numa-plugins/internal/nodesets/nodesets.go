// Package nodesets finds the narrowest sets of NUMA nodes that have room, on
// machines with far too many sets to try each.
package nodesets

import (
	"cmp"
	"slices"
)

const (
	// listLimit is the most sets that are listed in full, which is every pair of 32 nodes.
	listLimit = 512
	// sampleSize is roughly how many stand for a longer list.
	sampleSize = 64
	// stepLimit bounds one walk. Only needs that pull towards different nodes come near it.
	stepLimit = 20_000
	// slack keeps rounding in the sum of shares from ruling a set out.
	slack = 1e-9
)

// Need is a quantity that a set's nodes must have between them.
type Need struct {
	Want float64
	// Have is by node.
	Have map[int]float64
}

// Search describes the sets that are looked for.
type Search struct {
	// Every set has the Required nodes, and some of the Optional ones.
	Required, Optional []int
	Needs              []Need
	// Distance steers the sample of a long list towards close nodes. It may be nil.
	Distance func(from, to int) int
}

// Narrowest returns the sorted sets of the least width that meets the needs, or nil.
// If there are hundreds, it returns a few around each node.
func (s Search) Narrowest() [][]int {
	w := s.newWalk(s.Optional)
	for width := max(0, 1-len(s.Required)); width <= len(s.Optional); width++ {
		sets, complete := w.run(width, listLimit+1, stepLimit)
		if !complete {
			sets = append(s.sample(width), sets[:min(1, len(sets))]...)
		}
		if len(sets) > 0 {
			slices.SortFunc(sets, slices.Compare)
			return slices.CompactFunc(sets, slices.Equal)
		}
	}
	return nil
}

func (s Search) sample(width int) (sets [][]int) {
	for i, seed := range s.Optional {
		order := slices.Concat(s.Optional[i:], s.Optional[:i])
		if s.Distance != nil {
			slices.SortStableFunc(order[1:], func(a, b int) int { return cmp.Compare(s.Distance(seed, a), s.Distance(seed, b)) })
		}
		found, _ := s.newWalk(order).run(width, max(1, sampleSize/len(order)), stepLimit/len(order))
		sets = append(sets, found...)
	}
	return sets
}

// walk tries sets in the order of its nodes, and skips each branch whose best nodes would not do.
type walk struct {
	required, nodes []int
	// want is what is lacking besides the required nodes, and have[need][i] what nodes[i] has.
	want []float64
	have [][]float64
	// best[need][i][k] is the most that k of nodes[i:] have.
	best [][][]float64
}

func (s Search) newWalk(nodes []int) *walk {
	w := &walk{required: s.Required, nodes: nodes}
	// The sum of the needs' shares is a need too, and rules out more than each alone.
	shares, count := make([]float64, len(nodes)), 0.0
	for _, need := range s.Needs {
		want, have := need.Want, make([]float64, len(nodes))
		for _, node := range s.Required {
			want -= need.Have[node]
		}
		if want <= 0 {
			continue
		}
		for i, node := range nodes {
			have[i] = need.Have[node]
			shares[i] += min(1, have[i]/want)
		}
		count++
		w.add(want, have)
	}
	if count > 1 {
		w.add(count-slack, shares)
	}
	return w
}

func (w *walk) add(want float64, have []float64) {
	best := make([][]float64, len(have)+1)
	var sorted []float64
	for i := len(have); i >= 0; i-- {
		if i < len(have) {
			at, _ := slices.BinarySearch(sorted, have[i])
			sorted = slices.Insert(sorted, at, have[i])
		}
		best[i] = make([]float64, len(sorted)+1)
		for k := range sorted {
			best[i][k+1] = best[i][k] + sorted[len(sorted)-1-k]
		}
	}
	w.want, w.have, w.best = append(w.want, want), append(w.have, have), append(w.best, best)
}

// run lists sets with so many optional nodes, and reports whether it ended before either limit.
func (w *walk) run(width, limit, steps int) (sets [][]int, complete bool) {
	// lacking[k] is what the set lacks while k nodes are still to be added.
	lacking := make([][]float64, width+1)
	for k := range lacking {
		lacking[k] = slices.Clone(w.want)
	}
	var extend func(set []int, from, missing int) bool
	extend = func(set []int, from, missing int) bool {
		for i := from; w.reachable(lacking[missing], i, missing); i++ {
			if missing == 0 {
				sets = append(sets, slices.Sorted(slices.Values(set)))
				return len(sets) < limit
			}
			for need := range w.want {
				lacking[missing-1][need] = lacking[missing][need] - w.have[need][i]
			}
			if steps--; steps < 0 || !extend(append(set, w.nodes[i]), i+1, missing-1) {
				return false
			}
		}
		return true
	}
	complete = extend(slices.Grow(slices.Clone(w.required), width), 0, width)
	return sets, complete
}

func (w *walk) reachable(lacking []float64, from, missing int) bool {
	if from+missing > len(w.nodes) {
		return false
	}
	for need, lack := range lacking {
		if w.best[need][from][missing] < lack {
			return false
		}
	}
	return true
}
