package cpupool

import "slices"

// A preference prices the choice of some CPUs. The price of a choice is the sum over
// every socket, node, cache and core, and the lowest wins. To add a preference,
// implement this and give it a place in preferences.
type preference interface {
	// cost prices taking so many of one group's free CPUs, which may be none.
	cost(g *group, take int) int
}

// preferences lists what the settings ask for. Each only breaks the ties of those before it.
func (p *Pool) preferences() []preference {
	order := []preference{fewest(nodeLevel)}
	if p.config.SpreadAcrossNodes {
		order = []preference{even(nodeLevel)}
	}
	if p.config.SpreadAcrossCores {
		order = append(order, even(coreLevel), fewest(socketLevel), fewest(cacheLevel), quietCores{})
	} else {
		order = append(order, fewest(socketLevel), fewest(cacheLevel), wholeCores{p.threads}, fewest(coreLevel), fullest(coreLevel))
	}
	return append(order, lopsided(nodeLevel), fullest(nodeLevel), fullest(cacheLevel))
}

// picker finds the cheapest choice. Since prices add up, the best way to take k CPUs
// of a group follows from the best ways to take each number from its parts.
type picker struct {
	order []preference
	// whole forbids taking part of a core.
	whole bool
}

// offer holds, for each number of CPUs, the cheapest way to take them from some groups.
type offer struct {
	// prices has a cost for each preference, or nil for a number that cannot be had.
	prices [][]int
	// An offer is a core's threads, or else joins two, of which the second gives fromSecond.
	cpus          []int
	first, second *offer
	fromSecond    []int
}

// pick returns n of a group's free CPUs. Among equal choices it takes the earliest groups.
func (p picker) pick(g *group, n int) []int { return p.offer(g, n).take(n) }

func (p picker) offer(g *group, most int) *offer {
	o := &offer{cpus: g.cpus}
	for take := range min(most, len(g.cpus)) + 1 {
		if o.prices = append(o.prices, nil); !p.whole || take == 0 || take == len(g.cpus) {
			o.prices[take] = make([]int, len(p.order))
		}
	}
	for i, part := range g.parts {
		if i == 0 {
			o = p.offer(part, most)
		} else {
			o = p.join(o, p.offer(part, most), most)
		}
	}
	for take, price := range o.prices {
		for i := range price {
			price[i] += p.order[i].cost(g, take)
		}
	}
	return o
}

func (p picker) join(first, second *offer, most int) *offer {
	size := min(most+1, len(first.prices)+len(second.prices)-1)
	o := &offer{prices: make([][]int, size), first: first, second: second, fromSecond: make([]int, size)}
	sum := make([]int, len(p.order))
	for j, b := range second.prices {
		for i, a := range first.prices[:min(len(first.prices), size-j)] {
			if a == nil || b == nil {
				continue
			}
			for k := range sum {
				sum[k] = a[k] + b[k]
			}
			if best := o.prices[i+j]; best == nil || slices.Compare(sum, best) < 0 {
				o.prices[i+j], o.fromSecond[i+j] = append(best[:0], sum...), j
			}
		}
	}
	return o
}

func (o *offer) take(n int) []int {
	if o.first == nil {
		return o.cpus[:n]
	}
	return slices.Concat(o.first.take(n-o.fromSecond[n]), o.second.take(o.fromSecond[n]))
}
