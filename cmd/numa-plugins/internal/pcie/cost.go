package pcie

import "slices"

// The terms of a cost, in falling order of weight. Each only breaks the ties of those before it.
const (
	// How close the devices are. A pair is two devices of different resources.
	offHint = iota
	nodesUsed
	socketsUsed
	portPairs
	complexPairs
	complexesUsed
	portsUsed
	bridgesShared

	// How they suit the rest of the pod.
	offPlan
	offCPUs

	// What they leave for later pods.
	portPairsLost
	portsBroken
	portLeftovers
	complexPairsLost
	complexesBroken
	complexLeftovers
	nodeLeftovers

	addressOrder
	terms
)

// cost is what is wrong with a choice. It is a sum over groups and devices, and less is better.
type cost [terms]int32

func (c cost) plus(other cost) cost {
	for term := range c {
		c[term] += other[term]
	}
	return c
}

func (c *cost) compare(other *cost) int { return slices.Compare(c[:], other[:]) }

// closeness returns the terms on how close the devices are.
func (c cost) closeness() []int32 { return c[:offPlan] }

// thrift returns the terms on the switches and root complexes that are left.
func (c cost) thrift() []int32 { return c[portPairsLost:nodeLeftovers] }

// tally counts devices by resource.
type tally []int

func (t tally) total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

// pairs counts, for every two resources, the pairs that their devices can form.
func (t tally) pairs() (n int) {
	for i, a := range t {
		for _, b := range t[:i] {
			n += min(a, b)
		}
	}
	return n
}

// cost returns the group's own part of the cost, if so many of its devices are chosen and so many were free.
// taken counts those of the chosen that were free.
func (g *group) cost(chosen, taken, free tally) (c cost) {
	if chosen.total() == 0 {
		return c
	}
	left := slices.Clone(free)
	for resource, count := range taken {
		left[resource] -= count
	}
	pairs, pairsLost, leftovers, broken := int32(chosen.pairs()), int32(free.pairs()-left.pairs()), int32(left.total()), int32(0)
	if free.total() == len(g.all) && leftovers > 0 {
		broken = 1
	}
	switch g.level {
	case socket:
		c[socketsUsed] = 1
	case numaNode:
		c[nodesUsed], c[nodeLeftovers] = 1, leftovers
	case complexLevel:
		c[complexesUsed], c[complexPairs] = 1, -pairs
		c[complexPairsLost], c[complexesBroken], c[complexLeftovers] = pairsLost, broken, leftovers
	case rootPort:
		c[portsUsed], c[portPairs] = 1, -pairs
		c[portPairsLost], c[portsBroken], c[portLeftovers] = pairsLost, broken, leftovers
	case bridge:
		c[bridgesShared] = int32(1 - chosen.total())
		c[portPairsLost], c[portsBroken] = pairsLost, broken
	}
	return c
}
