package enforcer

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
)

// HeadStart is the longest that the runtime is left to a new pod, before it hears that others have moved.
// Updating all of them at once would take the runtime, and on a small node the CPUs, from that pod's start.
const HeadStart = time.Second

// headStarts puts off the updates that the kernel does not need while new pods start.
type headStarts struct {
	queue workqueue.TypedDelayingInterface[Key]

	mu sync.Mutex
	// ends holds when each pod's is over at the latest.
	ends map[types.UID]time.Time
	// due holds when each update that is put off goes regardless.
	due map[Key]time.Time
}

func newHeadStarts(queue workqueue.TypedDelayingInterface[Key]) *headStarts {
	return &headStarts{queue: queue, ends: map[types.UID]time.Time{}, due: map[Key]time.Time{}}
}

func (h *headStarts) begin(pod types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ends[pod] = time.Now().Add(HeadStart)
}

func (h *headStarts) end(pod types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.ends, pod)
	for key := range h.due {
		h.queue.Add(key)
	}
}

// putOff reports whether a container's update has been queued for later.
func (h *headStarts) putOff(key Key) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	var due time.Time
	for _, end := range h.ends {
		if end.After(due) {
			due = end
		}
	}
	// Pods that come later do not add to the wait.
	if first, waits := h.due[key]; waits && first.Before(due) {
		due = first
	}
	wait := time.Until(due)
	if wait > 0 {
		h.due[key] = due
		h.queue.AddAfter(key, wait)
	}
	return wait > 0
}

// settled says that a container has no update that is put off.
func (h *headStarts) settled(key Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.due, key)
}
