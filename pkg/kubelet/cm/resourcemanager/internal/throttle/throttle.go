// Package throttle spaces out the failures of each controller's pods.
//
// A controller replaces a failed pod at once, and the scheduler, which sees only
// the node's totals, sends the new one to the same node. Unchecked, that fails
// several pods a second for as long as they don't fit.
package throttle

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"
)

const (
	// With these, a node fails at most seven of a controller's pods in ten minutes.
	firstDelay = 5 * time.Second
	maxDelay   = 5 * time.Minute
	// forgetAfter is how long a controller must have no pod refused to get a fresh
	// start. A pod that fits does not earn one, since its siblings may never fit.
	forgetAfter = 10 * time.Minute
	// maxControllers is several times the pods that a node can run.
	maxControllers = 1024
)

// Throttle remembers the controllers whose pods have lately been failed.
type Throttle struct {
	controllers *lru.Cache
}

type history struct {
	delay                    time.Duration
	lastFailure, lastRefusal time.Time
}

// New returns a Throttle that remembers nothing.
func New() *Throttle { return &Throttle{controllers: lru.New(maxControllers)} }

// Wait is how long a refused pod is kept from failing. The zero value is not at all.
type Wait struct {
	Delay time.Duration
	Until time.Time
}

// Refuse is called each time that a controller's pod would fail, which was first
// the case at since. If it returns the zero Wait, the pod counts as failed.
func (t *Throttle) Refuse(controller types.UID, since, now time.Time) Wait {
	stored, _ := t.controllers.Get(controller)
	h, known := stored.(*history)
	if !known || now.Sub(h.lastRefusal) >= forgetAfter {
		t.controllers.Add(controller, &history{delay: firstDelay, lastFailure: now, lastRefusal: now})
		return Wait{}
	}
	h.lastRefusal = now
	// Replicas that wait together fail one at a time.
	if since.Before(h.lastFailure) {
		since = h.lastFailure
	}
	if until := since.Add(h.delay); now.Before(until) {
		return Wait{Delay: h.delay, Until: until}
	}
	h.delay, h.lastFailure = min(2*h.delay, maxDelay), now
	return Wait{}
}
