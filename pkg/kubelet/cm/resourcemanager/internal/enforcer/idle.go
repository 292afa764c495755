package enforcer

// Idle reports whether the runtime has all that running containers should have. It waits for updates that are under way.
func (e *Enforcer) Idle() bool {
	var running []*container
	e.mu.Lock()
	for _, c := range e.ids {
		if c.started {
			running = append(running, c)
		}
	}
	e.mu.Unlock()
	for _, c := range running {
		if !e.upToDate(c) {
			return false
		}
	}
	return true
}

func (e *Enforcer) upToDate(c *container) bool {
	c.updating.Lock()
	defer c.updating.Unlock()
	fenced := e.fence.Status(c.fenced)
	return !fenced.Unknown && len(e.wanted(c.key, fenced.CPUs).NotIn(c.actual)) == 0
}
