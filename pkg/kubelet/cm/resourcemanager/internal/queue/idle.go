package queue

import (
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

// promptRetries is how many of a pod's retries come within two seconds.
const promptRetries = 3

// Idle reports whether no attempt runs, and no new pod's refusal is about to be tried again
// in case room has appeared. Pods may still wait, for a plugin or for a longer backoff to end.
func (q *Queue) Idle() bool {
	for _, e := range q.entries {
		if p := e.pod; !p.Reached(record.Started) && p.Retry.Failures <= promptRetries && e.throttled.Delay == 0 {
			for resource, f := range p.Failures {
				if facts := q.store.Facts(p, resource); f.Cause != record.Outage && !facts.Down && !facts.StartsWithout() {
					return false
				}
			}
		}
	}
	return len(q.attempts) == 0
}
