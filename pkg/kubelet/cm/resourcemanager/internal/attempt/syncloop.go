package attempt

import (
	"context"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
)

// syncLoopBudget is how long the kubelet's sync loop waits in all, for admissions and resizes that
// come in a row. It is more than one plugin can take, so that other plugins' pods are still waited for.
const syncLoopBudget = endpoint.SlowAfter + 250*time.Millisecond

// HoldSyncLoop makes the kubelet wait until done holds, ctx ends or the sync loop's budget is spent.
func (r *Runner) HoldSyncLoop(ctx context.Context, done func() bool) {
	left, end := r.syncLoop.Use()
	defer end()
	ctx, cancel := context.WithTimeout(ctx, left)
	defer cancel()
	r.mon.Await(ctx, done)
}
