package policy

import (
	"errors"
	"time"
)

// ErrInfeasible begins the error of a resize that no later try would get through.
var ErrInfeasible = errors.New("resource plugins cannot resize the pod")

// ResizeRetryDelay returns when to try a resize again that has been failing for this long.
// The longest is the kubelet's own period for deferred resizes.
func ResizeRetryDelay(failing time.Duration) time.Duration {
	return min(max(time.Second, failing/2), 3*time.Minute)
}
