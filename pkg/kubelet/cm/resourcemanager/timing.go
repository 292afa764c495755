package resourcemanager

import (
	"context"
	"time"
)

const (
	firstRetryDelay = 250 * time.Millisecond
	maxRetryDelay   = 30 * time.Second
)

// backoff spaces out the retries of one operation. The zero value is due.
type backoff struct {
	failures int
	until    time.Time
}

func (b *backoff) fail() {
	b.until = time.Now().Add(min(firstRetryDelay<<min(b.failures, 10), maxRetryDelay))
	b.failures++
}

func (b *backoff) due() bool { return !time.Now().Before(b.until) }

// signal asks a goroutine for work without blocking. Requests that pile up count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) serve(ctx context.Context, work func()) {
	for {
		select {
		case <-s:
			work()
		case <-ctx.Done():
			return
		}
	}
}

// sleep waits for a duration or a signal, which may be nil. It returns false if ctx ended.
func sleep(ctx context.Context, duration time.Duration, interrupt signal) bool {
	select {
	case <-time.After(duration):
	case <-interrupt:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
