package cpupool

// fewest keeps a container in few groups of a level.
type fewest level

func (l fewest) cost(g *group, take int) int {
	if g.level != level(l) {
		return 0
	}
	return min(1, g.own+take)
}

// lopsided puts as much of a container as it can in one group of a level.
type lopsided level

func (l lopsided) cost(g *group, take int) int { return -even(l).cost(g, take) }

// fullest takes from the groups of a level that have least to spare, which keeps
// large holes for large containers.
type fullest level

func (l fullest) cost(g *group, take int) int {
	if g.level != level(l) || take == 0 {
		return 0
	}
	return g.free - take
}
