package record

import "time"

// Cause is the kind of a Failure.
type Cause int

const (
	// Outage is a plugin that is down, or gave no answer in time.
	Outage Cause = iota
	// NoCheckpoint is a checkpoint that cannot be written.
	NoCheckpoint
	// HintsExpired is a plugin that served another pod between its hints and its Allocate.
	HintsExpired
	// HintsRefused is an error from GetTopologyHints.
	HintsRefused
	// AllocateRefused is an error from Allocate.
	AllocateRefused
	// Unaligned is a set of hints that the topology policy does not accept.
	Unaligned
	// InvalidAnswer is an answer that cannot be used.
	InvalidAnswer
	// Misaligned is an answer that reaches outside the NUMA nodes which a strict policy chose.
	Misaligned
)

// Failure is why a pod got nothing from some of its plugins.
type Failure struct {
	Cause     Cause
	Resources []string
	Err       error
}

const (
	firstRetryDelay = 250 * time.Millisecond
	// MaxRetryDelay is the longest that a Backoff lasts.
	MaxRetryDelay = 30 * time.Second
)

// Backoff spaces out the retries of one operation. The zero value is due.
type Backoff struct {
	Failures int
	Until    time.Time
}

// Fail puts off the next try.
func (b *Backoff) Fail(now time.Time) {
	b.Until = now.Add(min(firstRetryDelay<<min(b.Failures, 10), MaxRetryDelay))
	b.Failures++
}
