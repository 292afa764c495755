// Package isolation keeps the host's own work off exclusive CPUs, and limits their
// wake-up latency.
//
// The cpu plugin's grants make a demand. Each part of the host that is turned on has
// a keeper, which meets the demand whenever it changes, and checks while it lasts. A
// keeper records a value before it replaces it, so that any instance can put it back.
// Instances that overlap share the demand and the records, and the last one to stop
// puts everything back.
package isolation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// grantPatience is how long a grant waits for the host. The kubelet takes a plugin for slow after 2 s.
const grantPatience = time.Second

// lostGrantGrace is how long the host stays off CPUs whose grants have been lost.
const lostGrantGrace = time.Minute

// Options says where the host is.
type Options struct {
	// Root is the folder that holds the host's proc, sys and run.
	Root string
	// StateDir is the plugins' own.
	StateDir string
	// Topology returns the machine as it is now. Keepers call it concurrently.
	Topology func() *machine.Topology
	Logger   *slog.Logger
}

// part is one kind of the host's work.
type part interface {
	// check says why the part is out of reach, and changes nothing.
	check(ctx context.Context) error
	// meet changes the host to suit d, and puts back what d no longer needs.
	meet(ctx context.Context, d demand, r *record) failures
}

// failures holds errors by the name of what could not be changed.
type failures map[string]error

// Host is the machine's own work: its interrupts, services and work queues.
type Host struct {
	config              Config
	demandPath          string
	logger              *slog.Logger
	patience, lostGrace time.Duration
	// keepers look after the parts that are turned on. Those that are off only clear leftovers.
	keepers, off []*keeper

	mu sync.Mutex
	// loaded is set once the grants have been read.
	loaded  bool
	demands demands
}

// New returns a Host that changes nothing until Start.
func New(config Config, options Options) *Host {
	dir := filepath.Join(options.StateDir, "isolation")
	h := &Host{config: config, demandPath: filepath.Join(dir, "demand.json"), logger: options.Logger, patience: grantPatience, lostGrace: lostGrantGrace}
	add := func(key string, on bool, p part) {
		if k := newKeeper(key, p, dir, options.Logger); on {
			h.keepers = append(h.keepers, k)
		} else {
			h.off = append(h.off, k)
		}
	}
	add("irqs", bool(config.IRQs), newIRQs(options.Root, options.Topology))
	add("systemSlices", bool(config.SystemSlices), newSystemSlices(options.Root, options.Topology))
	add("workqueues", bool(config.Workqueues), newWorkqueues(options.Root, options.Topology))
	add("minWakeupLatency", config.MinWakeupLatency.on, newWakeups(options.Root, options.Topology))
	return h
}

// Check says which of the settings cannot work on this machine.
func (h *Host) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	var errs []error
	for _, k := range h.keepers {
		if err := k.part.check(ctx); err != nil {
			errs = append(errs, fmt.Errorf("cpu.isolation.%s: %w", k.key, err))
		}
	}
	return errors.Join(errs...)
}

// Start keeps the host in step with the wrapped plugin until stop is called. If ctx
// has ended by then, stop also puts back what no other instance looks after. If it has
// not, the program is failing and will be restarted, so the host stays where it is,
// unless the next instance would find no record of how to put it back.
func (h *Host) Start(ctx context.Context) (stop func()) {
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	for _, k := range h.off {
		tasks.Go(func() { k.clearLeftovers(running) })
	}
	for _, k := range h.keepers {
		tasks.Go(func() {
			k.run(running, h.latestDemand)
			if ctx.Err() != nil || k.record.isLost() {
				k.leave(context.WithoutCancel(ctx))
			}
			k.resign()
		})
	}
	return func() {
		cancel()
		tasks.Wait()
	}
}

// require sets the demand, and waits a little for the host if it has to give way. It
// runs under the SDK's lock, which orders the writes of instances that overlap.
func (h *Host) require(d demand) {
	h.mu.Lock()
	first, previous := !h.loaded, h.demands.Granted
	var earlier demands
	if first && readJSON(h.demandPath, &earlier) == nil {
		h.demands.Lost, h.demands.LostUntil = earlier.current(), time.Now().Add(h.lostGrace)
	}
	h.loaded, h.demands.Granted, h.demands.Lost = true, d, h.demands.Lost.without(d.exclusive)
	all := h.demands
	h.mu.Unlock()
	if !first && d.equal(previous) {
		return
	}
	if err := writeJSON(h.demandPath, all); err != nil {
		// With no file, each instance goes by what it has seen itself.
		h.logger.Error("Failed to share the exclusive CPUs with other instances", "err", errors.Join(err, os.RemoveAll(h.demandPath)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), h.patience)
	defer cancel()
	var waits sync.WaitGroup
	for _, k := range h.keepers {
		if done := k.request(); d.exceeds(previous) {
			waits.Go(func() { k.await(ctx, done) })
		}
	}
	waits.Wait()
}

// latestDemand prefers the file, which another instance may have just written.
func (h *Host) latestDemand() demand {
	var shared demands
	if readJSON(h.demandPath, &shared) == nil {
		return shared.current()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.demands.current()
}
