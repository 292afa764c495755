package claims

import (
	"context"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

const (
	// slicePatience is how long the node's slices are asked for. A pod could start without them.
	slicePatience = time.Minute
	// republishing is how long after its start the kubelet expects slices to come back. It deletes
	// them all when it starts, and upstream's helper for drivers puts them back after 30 s.
	republishing = 2 * time.Minute
	// quick is how soon a lookup must end for admission to wait for the next one.
	quick = time.Second

	// The first retry is early, since the node authorizer learns of a pod a moment after the kubelet.
	firstRetry, lastRetry = 50 * time.Millisecond, 5 * time.Second
)

// Locator looks pods' devices up. It needs no lock.
type Locator struct {
	Source
	// KubeletStart is when this process began.
	KubeletStart time.Time
	// slow is set from the time that a lookup keeps admission waiting in vain until one is quick.
	slow atomic.Bool
}

// Lookup is the search for one pod's devices.
type Lookup struct {
	cancel context.CancelFunc
	ended  atomic.Bool
	// Devices and Err may be read once it has Ended.
	Devices []record.ClaimedDevice
	Err     error
}

// NewLookup returns a lookup, and the search that ends it. That blocks, and must be run once.
func (l *Locator) NewLookup(ctx context.Context, pod *v1.Pod) (lookup *Lookup, search func()) {
	ctx, cancel := context.WithCancel(ctx)
	lookup = &Lookup{cancel: cancel}
	began := time.Now()
	return lookup, func() {
		defer lookup.ended.Store(true)
		defer cancel()
		if lookup.Devices, lookup.Err = l.locate(ctx, pod); lookup.Err == nil && time.Since(began) < quick {
			l.slow.Store(false)
		}
	}
}

// Await calls wait, which is to wait for a lookup for a while, unless the API server is known to be slow.
func (l *Locator) Await(lookup *Lookup, wait func()) {
	if !l.slow.Load() {
		wait()
		l.slow.Store(!lookup.Ended())
	}
}

// Cancel ends a lookup early, if there is one.
func (l *Lookup) Cancel() {
	if l != nil {
		l.cancel()
	}
}

// Ended reports whether the search is over.
func (l *Lookup) Ended() bool { return l.ended.Load() }

func (l *Locator) locate(ctx context.Context, pod *v1.Pod) ([]record.ClaimedDevice, error) {
	claims, err := claimsOf(pod)
	if err != nil {
		return nil, err
	}
	var a *allocation
	// No pod starts before the kubelet has read its claims, so waiting for those costs it nothing.
	err = retry(ctx, func(ctx context.Context) (err error) {
		a, err = l.allocated(ctx, pod.Namespace, claims)
		return err
	})
	if err != nil || len(a.devices) == 0 {
		return nil, err
	}
	if time.Since(l.KubeletStart) > republishing {
		a.localDrivers = nil
	}
	ctx, cancel := context.WithTimeout(ctx, slicePatience)
	defer cancel()
	return a.devices, retry(ctx, func(ctx context.Context) error { return l.place(ctx, a.devices, a.localDrivers) })
}

// retry returns the last error if ctx ends before a try succeeds.
func retry(ctx context.Context, try func(context.Context) error) error {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		tryCtx, cancel := context.WithTimeout(ctx, slicePatience)
		err := try(tryCtx)
		if cancel(); err == nil || !monitor.Sleep(ctx, delay, nil) {
			return err
		}
	}
}
