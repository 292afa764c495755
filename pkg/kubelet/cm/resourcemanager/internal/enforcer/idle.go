package enforcer

// Idle reports whether the runtime has all that running containers should have. It waits for updates that are under way.
func (e *Enforcer) Idle() bool {
	running := map[Key]*container{}
	e.mu.Lock()
	for _, key := range e.keys {
		if c := e.containers[key.Pod][key.Container]; c.started {
			running[key] = c
		}
	}
	e.mu.Unlock()
	for key, c := range running {
		if !e.upToDate(key, c) {
			return false
		}
	}
	return true
}

func (e *Enforcer) upToDate(key Key, c *container) bool {
	c.updating.Lock()
	defer c.updating.Unlock()
	fenced := e.fence.Status(c.fenced)
	return !fenced.Unknown && len(e.wanted(key, fenced.CPUs).NotIn(c.actual)) == 0
}
