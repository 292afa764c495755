// Package checkpointer decides when the checkpoint is written, and knows what is on disk.
package checkpointer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// SaveDelay gathers changes that nothing waits for, such as a plugin's adjustments, into one write.
const SaveDelay = time.Second

// settleTimeout bounds the wait for a change's effects, so that one write can hold both.
const settleTimeout = 200 * time.Millisecond

// Changes that come faster than they are written wait for a rest, so that writing does not take a whole CPU.
const (
	restPerWrite = 4
	maxRest      = 250 * time.Millisecond
)

// Hooks are how a Checkpointer reaches its owner.
type Hooks struct {
	// Snapshot returns what to write.
	Snapshot func() *state.Checkpoint
	// Write runs without the lock, and reports whether the file had to change.
	Write func(*state.Checkpoint) (bool, error)
	// Failed and Recovered mark the beginning and the end of a run of failed writes.
	Failed    func(error)
	Recovered func()
}

// Checkpointer numbers the changes to the stored state, and writes them in batches.
type Checkpointer struct {
	mon   *monitor.Monitor
	hooks Hooks
	// writer is a lock, taken before the monitor's, that lets one goroutine write.
	writer chan struct{}
	// next is the batch that waits for it.
	next   *batch
	wanted monitor.Signal

	version, savedVersion uint64
	unsavedSince          time.Time
	writeTook             time.Duration
	failing               bool
}

// New returns a Checkpointer, which must be Run.
func New(mon *monitor.Monitor, hooks Hooks) *Checkpointer {
	return &Checkpointer{mon: mon, hooks: hooks, writer: make(chan struct{}, 1), wanted: monitor.NewSignal()}
}

// Changed notes a change to the stored state, and returns its version.
func (c *Checkpointer) Changed() uint64 {
	if c.version == c.savedVersion {
		c.unsavedSince = time.Now()
	}
	c.version++
	c.wanted.Send()
	return c.version
}

// Saved reports whether a version is on disk.
func (c *Checkpointer) Saved(version uint64) bool { return version <= c.savedVersion }

// Run writes changes after SaveDelay, and retries what fails, until ctx ends. It takes the lock itself.
func (c *Checkpointer) Run(ctx context.Context) {
	c.wanted.Serve(ctx, func() {
		c.mon.Lock()
		defer c.mon.Unlock()
		// If an admission writes in the meantime, what is left gets its full delay.
		for ctx.Err() == nil && !c.Saved(c.version) {
			if wait := time.Until(c.unsavedSince.Add(SaveDelay)); wait > 0 {
				c.mon.Unlocked(func() { monitor.Sleep(ctx, wait, nil) })
			} else {
				// A failure is reported, and puts off the next try.
				_ = c.Save()
			}
		}
	})
}

// Save returns once every change so far is on disk. It releases the lock meanwhile.
func (c *Checkpointer) Save() error {
	if c.Saved(c.version) {
		return nil
	}
	return c.commit(Change{Make: func() bool { return true }, Settled: func() bool { return true }, Undo: func() {}}, true)
}

// Change is one that no write may store half made.
type Change struct {
	// Make reports whether there is something to save.
	Make func() bool
	// Settled reports whether what follows from it has been heard of. The write waits briefly for that.
	Settled func() bool
	// Undo follows a write that fails, before any other write.
	Undo func()
}

// batch is the changes that share one write.
type batch struct {
	changes []Change
	// hurry ends its rest.
	hurry monitor.Signal
	done  chan struct{}
	err   error
}

// Commit makes a change just before the next write, and returns after that. It releases the lock meanwhile.
// All that come during one write share the next, so a long queue takes no more writes than a short one.
func (c *Checkpointer) Commit(change Change) error { return c.commit(change, false) }

func (c *Checkpointer) commit(change Change, urgent bool) error {
	if c.next == nil {
		c.next = &batch{hurry: monitor.NewSignal(), done: make(chan struct{})}
	}
	b := c.next
	if b.changes = append(b.changes, change); urgent {
		b.hurry.Send()
	}
	if len(b.changes) > 1 {
		c.mon.Unlocked(func() { <-b.done })
		return b.err
	}
	defer close(b.done)
	crowded := len(c.writer) > 0
	c.mon.Unlocked(func() { c.writer <- struct{}{} })
	defer func() { <-c.writer }()
	if rest := min(restPerWrite*c.writeTook, maxRest); crowded {
		c.mon.Unlocked(func() { monitor.Sleep(c.mon.Context(), rest, b.hurry) })
	}
	c.next = nil

	made := slices.DeleteFunc(b.changes, func(change Change) bool { return !change.Make() })
	ctx, cancel := context.WithTimeout(c.mon.Context(), settleTimeout)
	defer cancel()
	for _, change := range made {
		c.mon.Await(ctx, change.Settled)
	}
	if len(made) == 0 || c.Saved(c.version) {
		return nil
	}
	if b.err = c.write(); b.err != nil {
		for _, change := range made {
			change.Undo()
		}
	}
	return b.err
}

func (c *Checkpointer) write() error {
	began := time.Now()
	var (
		version, checkpoint = c.version, c.hooks.Snapshot()
		wrote               bool
		err                 error
	)
	c.mon.Unlocked(func() { wrote, err = c.hooks.Write(checkpoint) })
	c.writeTook = time.Since(began)
	if wrote || err != nil {
		metrics.CheckpointWrites.WithLabelValues(metrics.Result(err)).Inc()
	}
	wasFailing := c.failing
	c.unsavedSince, c.failing = time.Now(), err != nil
	if err != nil {
		err = fmt.Errorf("the resource plugin checkpoint cannot be written: %w", err)
		if !wasFailing {
			c.hooks.Failed(err)
		}
		return err
	}
	c.savedVersion = version
	if wasFailing {
		c.hooks.Recovered()
	}
	return nil
}
