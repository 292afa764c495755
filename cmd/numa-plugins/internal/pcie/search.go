package pcie

import (
	"maps"
	"slices"
)

// maxTallies bounds a search, whose work grows with the product of each count plus one.
// It is enough for 8 GPUs with a NIC from each of 8 resources, or for 63 each of two.
const maxTallies = 4096

// search finds the devices of least cost. Since a cost is a sum over the tree, it is
// enough to know the best way to get each tally of devices from each group.
type search struct {
	tree *group
	// fixed holds the devices that are part of the choice already.
	fixed map[*device]bool
	// want is how many more to choose, from those that eligible accepts.
	want     tally
	eligible func(*device) bool
	// hint, plan and cpuNodes are where the devices should be. An empty one has no say.
	hint, cpuNodes []int
	plan           map[*device]bool
}

// option is the best way to get a tally of devices from part of the tree.
type option struct {
	// open counts its devices, and key is that tally as a number.
	open tally
	key  int
	cost cost
	// Its devices are these, and those of its parts.
	devices []*device
	parts   [2]*option
}

func (o *option) collect(into map[*device]bool) {
	if o != nil {
		for _, d := range o.devices {
			into[d] = true
		}
		o.parts[0].collect(into)
		o.parts[1].collect(into)
	}
}

// run returns the fixed devices with the chosen ones, and their cost. There must be enough to choose from.
func (s search) run() (map[*device]bool, cost) {
	rest := slices.Clone(s.want)
	s.fixed = maps.Collect(maps.All(s.fixed))
	for {
		// What is too much for one pass is chosen in several, each beside the devices of those before.
		p, tallies := pass{search: s, step: make([]int, len(rest))}, 1
		p.want = make(tally, len(rest))
		for resource, count := range rest {
			if tallies == 1 || tallies*(count+1) <= maxTallies {
				p.want[resource], p.step[resource], rest[resource] = count, tallies, 0
				tallies *= count + 1
			}
		}
		p.index = make([]int, tallies)
		options := p.options(s.tree)
		best := options[slices.IndexFunc(options, func(o *option) bool { return o.key == tallies-1 })]
		best.collect(s.fixed)
		if rest.total() == 0 {
			return s.fixed, best.cost
		}
	}
}

// pass is a search whose tallies are few enough to list.
type pass struct {
	search
	// step is what one device of each resource adds to a key.
	step []int
	// index is merge's scratch space: by key, a position in its result plus one.
	index []int
}

// options returns the best option for each tally that a group can give, within what is wanted.
func (p pass) options(g *group) []*option {
	options := []*option{{open: make(tally, len(p.want))}}
	for _, d := range g.own {
		if p.fixed[d] {
			options[0].cost = options[0].cost.plus(p.costOf(d))
		}
	}
	for resource, count := range p.want {
		if count > 0 {
			options = p.merge(options, p.ownOptions(g, resource))
		}
	}
	for _, child := range g.children {
		options = p.merge(options, p.options(child))
	}
	p.addGroupCost(g, options)
	return options
}

// ownOptions lists the options on a group's own devices of one resource: the best one, the best two, and so on.
func (p pass) ownOptions(g *group, resource int) []*option {
	devices := slices.DeleteFunc(slices.Clone(g.own), func(d *device) bool { return d.resource != resource || p.fixed[d] || !p.eligible(d) })
	slices.SortFunc(devices, func(a, b *device) int { return new(p.costOf(a)).compare(new(p.costOf(b))) })
	options := []*option{{open: make(tally, len(p.want))}}
	for i, d := range devices[:min(len(devices), p.want[resource])] {
		o := &option{open: make(tally, len(p.want)), key: (i + 1) * p.step[resource], cost: options[i].cost.plus(p.costOf(d)), devices: devices[:i+1]}
		o.open[resource] = i + 1
		options = append(options, o)
	}
	return options
}

func (s search) costOf(d *device) (c cost) {
	for term, applies := range [terms]bool{
		offHint: !d.reaches(s.hint), offCPUs: !d.reaches(s.cpuNodes), offPlan: len(s.plan) > 0 && !s.plan[d],
		// One whose place is unknown shares nothing but its node.
		complexesUsed: d.place.root == "", portsUsed: d.place.root == "",
	} {
		if applies {
			c[term] = 1
		}
	}
	c[addressOrder] = int32(d.rank)
	return c
}

// merge combines the options of two separate parts of the tree.
func (p pass) merge(left, right []*option) (merged []*option) {
	for _, a := range left {
		for _, b := range right {
			if !p.within(a.open, b.open) {
				continue
			}
			key, sum := a.key+b.key, a.cost.plus(b.cost)
			if p.index[key] == 0 {
				o := &option{open: slices.Clone(a.open), key: key, cost: sum, parts: [2]*option{a, b}}
				for resource, count := range b.open {
					o.open[resource] += count
				}
				merged = append(merged, o)
				p.index[key] = len(merged)
			} else if best := merged[p.index[key]-1]; sum.compare(&best.cost) < 0 {
				best.cost, best.parts = sum, [2]*option{a, b}
			}
		}
	}
	for _, o := range merged {
		p.index[o.key] = 0
	}
	return merged
}

func (p pass) within(a, b tally) bool {
	for resource, most := range p.want {
		if a[resource]+b[resource] > most {
			return false
		}
	}
	return true
}

func (p pass) addGroupCost(g *group, options []*option) {
	n := len(p.want)
	fixed, fixedFree, free := make(tally, n), make(tally, n), make(tally, n)
	// A resource's eligible devices are either all free or all reusable.
	takesFree := make([]bool, n)
	for _, d := range g.all {
		if p.fixed[d] {
			fixed[d.resource]++
		}
		if !isFree(d) {
			continue
		}
		if free[d.resource]++; p.fixed[d] {
			fixedFree[d.resource]++
		} else if p.eligible(d) {
			takesFree[d.resource] = true
		}
	}
	chosen, taken := make(tally, n), make(tally, n)
	for _, o := range options {
		for resource, count := range o.open {
			chosen[resource], taken[resource] = fixed[resource]+count, fixedFree[resource]
			if takesFree[resource] {
				taken[resource] += count
			}
		}
		o.cost = o.cost.plus(g.cost(chosen, taken, free))
	}
}
