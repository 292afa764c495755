package cpupool

// even divides a container evenly between the groups of a level.
type even level

func (l even) cost(g *group, take int) int {
	if g.level != level(l) {
		return 0
	}
	return (g.own + take) * (g.own + take)
}

// quietCores takes threads whose siblings others use least.
type quietCores struct{}

func (quietCores) cost(g *group, take int) int {
	if g.level != coreLevel {
		return 0
	}
	return take * (g.size - g.free - g.own)
}
