// Package budget limits the time that waits add up to, when they come one after another.
package budget

import (
	"sync"
	"time"
)

const (
	// pause is the quiet time that ends a run of uses, and fills the budget again.
	pause = time.Second
	// restPerUse is how much of a shorter gap it takes to earn back a unit of time.
	restPerUse = 4
	// recovered is what a spent budget must have earned back to count as such no more,
	// so that it does not flip in each gap.
	recovered = pause / restPerUse
)

// Budget drains for as long as anyone uses it, and fills between uses. It has its own lock.
type Budget struct {
	size time.Duration

	mu    sync.Mutex
	users int
	spent bool
	// left is as of updated, and used is when the last use ended.
	left          time.Duration
	updated, used time.Time
}

// New returns a full Budget.
func New(size time.Duration) *Budget { return &Budget{size: size} }

// Use begins a use, which done ends. It returns how long that may last within the budget.
func (b *Budget) Use() (left time.Duration, done func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.update()
	b.users++
	return b.left, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.update()
		b.users--
		b.used = b.updated
	}
}

// Spent reports whether the budget has run out, and has yet to recover.
func (b *Budget) Spent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.update()
	return b.spent
}

func (b *Budget) update() {
	now := time.Now()
	switch passed := now.Sub(b.updated); {
	case b.users > 0:
		b.left = max(b.left-passed, 0)
	case now.Sub(b.used) >= pause:
		b.left = b.size
	default:
		b.left = min(b.left+passed/restPerUse, b.size)
	}
	b.updated, b.spent = now, b.left == 0 || b.spent && b.left < recovered
}
