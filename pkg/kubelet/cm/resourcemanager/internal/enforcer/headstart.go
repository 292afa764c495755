package enforcer

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// HeadStart is the longest that the runtime is left to a new pod, before it hears that others have moved.
// Updating all of them at once would take the runtime, and on a small node the CPUs, from that pod's start.
const HeadStart = time.Second

// Expect begins a new pod's head start, which ends when its first container has started.
func (e *Enforcer) Expect(pod types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expected[pod] = time.Now().Add(HeadStart)
}

// endHeadStart needs the lock.
func (e *Enforcer) endHeadStart(pod types.UID) {
	if _, known := e.expected[pod]; known {
		delete(e.expected, pod)
		for key := range e.behind {
			e.queue.Add(key)
		}
		clear(e.behind)
	}
}

// putOff reports whether an update that the kernel does not need has been queued for later.
func (e *Enforcer) putOff(c *container) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	var until time.Time
	for _, end := range e.expected {
		if end.After(until) {
			until = end
		}
	}
	// Pods that come later do not add to the wait.
	if c.putOffUntil.IsZero() || until.Before(c.putOffUntil) {
		c.putOffUntil = until
	}
	wait := time.Until(c.putOffUntil)
	if wait > 0 {
		e.behind.Insert(c.key)
		e.queue.AddAfter(c.key, wait)
	}
	return wait > 0
}
