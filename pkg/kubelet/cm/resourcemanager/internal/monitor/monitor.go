// Package monitor holds the manager's one lock, and the means to wait under it.
//
// The lock guards all of the manager's parts, whose methods expect it to be held
// unless they say otherwise. It is never held across a call to a plugin, the
// runtime, the disk or the rest of the kubelet.
package monitor

import (
	"context"
	"sync"
	"time"
)

// Monitor is the lock, and the goroutines that share it.
type Monitor struct {
	sync.Mutex
	dispatch func()
	// progress is closed and replaced whenever a waiter may be able to go on.
	progress chan struct{}
	ticks    uint64

	ctx     context.Context
	running sync.WaitGroup
}

// New returns a Monitor that calls dispatch at each Progress, from Start until its context ends.
func New(dispatch func()) *Monitor {
	return &Monitor{dispatch: dispatch, progress: make(chan struct{})}
}

// Start sets the context that ends all work.
func (m *Monitor) Start(ctx context.Context) { m.ctx = ctx }

// Context returns what Start was given. It needs no lock.
func (m *Monitor) Context() context.Context { return m.ctx }

// Stopped reports whether it is too early or too late for work.
func (m *Monitor) Stopped() bool { return m.ctx == nil || m.ctx.Err() != nil }

// Go runs a function in a goroutine, without the lock.
func (m *Monitor) Go(run func()) { m.running.Go(run) }

// Wait blocks until those goroutines have returned. The lock must not be held.
func (m *Monitor) Wait() { m.running.Wait() }

// Tick returns a number above all earlier ones. It orders events that race:
// grants, polls, releases and sweeps.
func (m *Monitor) Tick() uint64 {
	m.ticks++
	return m.ticks
}

// Progress starts whatever can start now, and wakes every waiter.
func (m *Monitor) Progress() {
	if !m.Stopped() {
		m.dispatch()
	}
	close(m.progress)
	m.progress = make(chan struct{})
}

// Await releases the lock until done holds, and reports whether it does before ctx ends.
func (m *Monitor) Await(ctx context.Context, done func() bool) bool {
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		m.AwaitProgress(ctx, nil)
	}
	return true
}

// AwaitProgress releases the lock until the next Progress, the timeout if there is one, or the end of ctx.
func (m *Monitor) AwaitProgress(ctx context.Context, timeout <-chan time.Time) {
	progress := m.progress
	m.Unlocked(func() {
		select {
		case <-progress:
		case <-timeout:
		case <-ctx.Done():
		}
	})
}

// Locked runs a call with the lock, which the caller does not hold, taken.
func (m *Monitor) Locked(call func()) {
	m.Lock()
	defer m.Unlock()
	call()
}

// Unlocked runs a call with the lock, which the caller holds, released.
func (m *Monitor) Unlocked(call func()) {
	m.Unlock()
	defer m.Lock()
	call()
}
