package numa

import (
	"cmp"
	"maps"
	"math"
	"math/bits"
	"slices"
)

const (
	// maxOffers is the number of bits in an offerSet.
	maxOffers = 64
	// noAlignment ranks below every index in a list of alignments.
	noAlignment = math.MaxInt
)

// offerSet is a set of indexes in a list of offers.
type offerSet uint64

// merit is all that the numeric policy needs to know about some masks.
type merit struct {
	// accepted and preferred are the offers that accept, and prefer, one of them.
	accepted, preferred offerSet
	// alignment is the index of the best alignment among them.
	alignment int
}

func (m merit) with(other merit) merit {
	return merit{m.accepted | other.accepted, m.preferred | other.preferred, min(m.alignment, other.alignment)}
}

// covers reports whether m is at least as good as other in every respect.
func (m merit) covers(other merit) bool { return m.with(other) == m }

// chain is a sequence of masks, each of which contains the one below.
type chain struct {
	merit
	top   Mask
	below *chain
}

// masks lists the chain, narrowest first.
func (c *chain) masks() []Mask {
	if c == nil {
		return nil
	}
	return append(c.below.masks(), c.top)
}

func (c *chain) beats(other *chain) bool {
	return other == nil || cmp.Or(
		cmp.Compare(bits.OnesCount64(uint64(other.preferred)), bits.OnesCount64(uint64(c.preferred))),
		cmp.Compare(c.top.Count(), other.top.Count()),
		cmp.Compare(c.alignment, other.alignment),
	) < 0
}

// bestChain returns the best chain that has one of alignments and a mask from
// every offer, or nil.
//
// It extends chains a mask at a time, narrowest first. Of those that end in the
// same mask it keeps only the ones that no other covers, since whatever is added
// later is added to them all alike. So the work follows the number of distinct
// masks, not the number of combinations of hints.
func bestChain(alignments []Mask, offers []offer) *chain {
	if len(offers) > maxOffers {
		return nil
	}
	everyOffer := offerSet(1)<<len(offers) - 1
	merits := meritsByMask(alignments, offers)

	var best *chain
	var chains []*chain
	for _, mask := range slices.SortedFunc(maps.Keys(merits), compareWidth) {
		own := merits[mask]
		ending := []*chain{{merit: own, top: mask}}
		for _, below := range chains {
			if !mask.Contains(below.top) {
				continue
			}
			extended := own.with(below.merit)
			if slices.ContainsFunc(ending, func(c *chain) bool { return c.covers(extended) }) {
				continue
			}
			ending = slices.DeleteFunc(ending, func(c *chain) bool { return extended.covers(c.merit) })
			ending = append(ending, &chain{merit: extended, top: mask, below: below})
		}
		for _, c := range ending {
			if c.accepted == everyOffer && c.alignment != noAlignment && c.beats(best) {
				best = c
			}
		}
		chains = append(chains, ending...)
	}
	return best
}

// meritsByMask returns the merit of each mask that is an alignment or in an offer.
func meritsByMask(alignments []Mask, offers []offer) map[Mask]merit {
	merits := map[Mask]merit{}
	for i, mask := range alignments {
		merits[mask] = merit{alignment: i}
	}
	for i, o := range offers {
		for mask, preferred := range o.masks {
			m, known := merits[mask]
			if !known {
				m.alignment = noAlignment
			}
			m.accepted |= 1 << i
			if preferred {
				m.preferred |= 1 << i
			}
			merits[mask] = m
		}
	}
	return merits
}
