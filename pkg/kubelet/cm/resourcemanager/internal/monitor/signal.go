package monitor

import (
	"context"
	"time"
)

// Signal asks a goroutine for work without blocking. Requests that pile up count as one.
type Signal chan struct{}

// NewSignal returns a Signal with no request pending.
func NewSignal() Signal { return make(Signal, 1) }

// Send makes a request.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Serve does the work for each request, until ctx ends. The lock must not be held.
func (s Signal) Serve(ctx context.Context, work func()) {
	for {
		select {
		case <-s:
			work()
		case <-ctx.Done():
			return
		}
	}
}

// Sleep waits for a duration or a signal, which may be nil, and returns false if
// ctx ended. The lock must not be held.
func Sleep(ctx context.Context, duration time.Duration, interrupt Signal) bool {
	select {
	case <-time.After(duration):
	case <-interrupt:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
