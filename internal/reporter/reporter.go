// Package reporter keeps a node's topology published as API objects, for
// topology-aware schedulers to read.
package reporter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

const (
	callTimeout = 30 * time.Second
	// readInterval is the least time between two reads of the kubelet, so that a
	// burst of changes becomes one write.
	readInterval = 500 * time.Millisecond
	// followUpDelay is when a change is read a second time. The kubelet's list of
	// pods and the plugins' data do not change in the same instant.
	followUpDelay = 2 * time.Second
	rewatchDelay  = time.Second
)

// Config says what to publish, and where.
type Config struct {
	NodeName string
	Kinds    []Kind
	// PollPeriod bounds the delay of changes that the kubelet's Watch does not
	// carry: devices, the machine itself, and pods that hold no quantity.
	PollPeriod time.Duration
	// RestartGrace is how long a restarted kubelet gets to learn its pods and
	// plugins again before a changed report is believed.
	RestartGrace time.Duration
	// WatchPods lets the NodeResourceTopology's fingerprint follow the API server's
	// pods, as the scheduler's does. Otherwise it covers those that the kubelet lists.
	WatchPods bool

	// Machine returns the topology as it is now.
	Machine func() *machine.Topology
	Kubelet *client.Client
	API     dynamic.Interface
}

// report is what the objects are made from.
type report struct {
	*zones.Snapshot
	zones  []*zones.Zone
	phases podPhases
}

type reporter struct {
	Config
	publishers []*publisher
	// pods is nil unless they are watched.
	pods *podWatcher

	// published holds what each publisher was last given.
	published []fields
	// lost is set from when the kubelet goes away until it is read again.
	lost bool
	// doubtUntil is the end of the grace that follows.
	doubtUntil time.Time
	// problems holds those that have been logged and still stand.
	problems sets.Set[string]
}

// Run publishes until the context ends. It logs and retries every failure.
func Run(ctx context.Context, config Config) {
	r := &reporter{Config: config}
	var workers sync.WaitGroup
	defer workers.Wait()
	for _, kind := range config.Kinds {
		p := newPublisher(config.API, kind, config.NodeName)
		r.publishers = append(r.publishers, p)
		workers.Go(func() { p.run(ctx) })
	}
	changed, lost := newSignal(), newSignal()
	workers.Go(func() { r.watchKubelet(ctx, changed, lost) })
	if config.WatchPods && slices.ContainsFunc(config.Kinds, func(kind Kind) bool { return kind.name == nodeResourceTopology.name }) {
		r.pods = newPodWatcher(config.API, config.NodeName, changed.raise)
		workers.Go(func() { r.pods.informer.RunWithContext(ctx) })
		r.pods.awaitSync(ctx)
	}

	for prompted := false; ; {
		wait := r.refresh(ctx, lost)
		if prompted {
			wait = min(wait, followUpDelay)
		}
		if !sleep(ctx, readInterval) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			prompted = true
		case <-time.After(wait - readInterval):
			prompted = false
		}
	}
}

// watchKubelet uses the stream only as a prompt to read, because it carries
// neither devices nor the pods' annotations.
func (r *reporter) watchKubelet(ctx context.Context, changed, lost signal) {
	for {
		for _, err := range r.Kubelet.Watch(ctx) {
			switch {
			case err == nil:
				changed.raise()
			case errors.Is(err, client.ErrUnreachable):
				lost.raise()
			default:
				klog.FromContext(ctx).V(2).Info("Cannot watch the kubelet; polling it", "err", err)
			}
		}
		if !sleep(ctx, rewatchDelay) {
			return
		}
	}
}

// refresh reads the kubelet, and returns when to do so again.
func (r *reporter) refresh(ctx context.Context, lost signal) time.Duration {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Phases come first, so that the zones are no older than the pods that are signed.
	var phases podPhases
	if r.pods != nil {
		phases = r.pods.phases()
	}
	snapshot, err := zones.Read(callCtx, r.Kubelet, r.Machine())
	r.lost = lost.take() || r.lost || errors.Is(err, client.ErrUnreachable)
	if err != nil {
		if ctx.Err() == nil {
			r.log(ctx, fmt.Errorf("the published topology is not being updated: %w", err))
		}
		return r.PollPeriod
	}
	return r.offer(ctx, snapshot, phases)
}

// offer hands a snapshot to the publishers unless it is in doubt, and returns
// when to read again.
func (r *reporter) offer(ctx context.Context, snapshot *zones.Snapshot, phases podPhases) time.Duration {
	if r.lost {
		r.lost, r.doubtUntil = false, time.Now().Add(r.RestartGrace)
	}

	tree, problems := snapshot.Zones()
	r.log(ctx, problems...)
	var desired []fields
	for _, kind := range r.Kinds {
		desired = append(desired, kind.render(report{snapshot, tree, phases}))
	}
	// A kubelet that has just started lists no pods and no plugins. Publishing
	// that would offer the scheduler cores that are taken.
	if doubt := time.Until(r.doubtUntil); doubt > 0 && r.published != nil && !equality.Semantic.DeepEqual(desired, r.published) {
		return min(doubt, r.PollPeriod)
	}
	r.published, r.doubtUntil = desired, time.Time{}
	for i, p := range r.publishers {
		p.want(desired[i])
	}
	return r.PollPeriod
}

// log reports each problem once for as long as it stands.
func (r *reporter) log(ctx context.Context, problems ...error) {
	standing := sets.New[string]()
	for _, problem := range problems {
		if standing.Insert(problem.Error()); !r.problems.Has(problem.Error()) {
			klog.FromContext(ctx).Error(problem, "Problem with the kubelet's data")
		}
	}
	r.problems = standing
}

// signal is a flag that can be waited for.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// take lowers the flag and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
