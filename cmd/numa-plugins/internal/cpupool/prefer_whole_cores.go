package cpupool

// wholeCores leaves few of a container's CPUs outside full-sized cores that are all its own.
type wholeCores struct{ threads int }

func (w wholeCores) cost(g *group, take int) int {
	if g.level != coreLevel || g.own+take == w.threads {
		return 0
	}
	return g.own + take
}
