package policy

import (
	"errors"
	"time"
)

// ErrInfeasible begins the error of a resize that no later try would get through.
var ErrInfeasible = errors.New("resource plugins cannot resize the pod")

// kubeletResizeRetry is how often the kubelet tries deferred resizes by itself.
const kubeletResizeRetry = 3 * time.Minute

// ResizeRetryDelay returns when to try a resize again that has been failing for this
// long, unless the kubelet will do so sooner. It lands at most a third of its wait late.
func ResizeRetryDelay(failing time.Duration) (delay time.Duration, worthwhile bool) {
	delay = max(time.Second, failing/2)
	return delay, delay < kubeletResizeRetry
}
