package isolation

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// recheckPeriod is shorter than the 10 s after which a new irqbalance first moves an interrupt.
	recheckPeriod = 5 * time.Second
	// passTimeout lets the last pass end within a pod's default grace period.
	passTimeout = 20 * time.Second
)

// keeper looks after one part of the host. Parts have one each, so that a systemd
// that does not answer holds up no interrupt.
type keeper struct {
	// key is the part's in the configuration file.
	key    string
	part   part
	logger *slog.Logger

	// An instance locks turnPath for each pass, and shares a lock on membersPath while it runs.
	turnPath, membersPath string
	membership            *os.File
	record                *record
	reported              sets.Set[string]

	wake chan struct{}
	mu   sync.Mutex
	// next is closed at the end of the next pass to begin.
	next chan struct{}
	// overdue is a pass that a grant gave up waiting for.
	overdue <-chan struct{}
}

func newKeeper(key string, p part, dir string, logger *slog.Logger) *keeper {
	base := filepath.Join(dir, key)
	return &keeper{
		key: key, part: p, logger: logger.With("setting", "cpu.isolation."+key),
		turnPath: base + ".turn", membersPath: base + ".members", record: &record{path: base + ".json"},
		reported: sets.New[string](), wake: make(chan struct{}, 1), next: make(chan struct{}),
	}
}

// request asks for a pass, and returns a channel that is closed at its end.
func (k *keeper) request() <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	select {
	case k.wake <- struct{}{}:
	default:
	}
	return k.next
}

// await waits for a pass, unless the part is still stuck in one that was waited for in vain.
func (k *keeper) await(ctx context.Context, done <-chan struct{}) {
	if k.overdue != nil {
		select {
		case <-k.overdue:
			k.overdue = nil
		default:
			return
		}
	}
	select {
	case <-done:
	case <-ctx.Done():
		k.overdue = done
		k.logger.Warn("The host is slow to leave exclusive CPUs; their owner may start first")
	}
}

// run makes a pass on each request, and at intervals while any CPU is exclusive or
// anything is left to put back.
func (k *keeper) run(ctx context.Context, latest func() demand) {
	var recheck <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.wake:
		case <-recheck:
		}
		k.mu.Lock()
		done := k.next
		k.next = make(chan struct{})
		k.mu.Unlock()

		idle := false
		k.inTurn(ctx, func(ctx context.Context) error {
			if err := k.join(ctx); err != nil {
				return err
			}
			d := latest()
			err := k.pass(ctx, d)
			idle = d.exclusive.IsEmpty() && !k.record.holdsChanges()
			return err
		})
		close(done)
		if recheck = nil; !idle {
			recheck = time.After(recheckPeriod)
		}
	}
}

// join is repeated for each pass, in case the folder has been removed.
func (k *keeper) join(ctx context.Context) error {
	membership, err := lockFile(ctx, k.membersPath, unix.LOCK_SH)
	if err == nil {
		k.resign()
		k.membership = membership
	}
	return err
}

func (k *keeper) resign() {
	if k.membership != nil {
		_ = k.membership.Close()
		k.membership = nil
	}
}

// leave puts the part back, unless another instance looks after it.
func (k *keeper) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	k.inTurn(ctx, func(ctx context.Context) error {
		k.resign()
		alone, err := tryLockFile(k.membersPath, unix.LOCK_EX)
		if alone == nil {
			return err
		}
		defer func() { _ = alone.Close() }()
		return k.pass(ctx, demand{})
	})
	if k.record.isLost() {
		// The folder has gone from under a mount, and the locks with it.
		k.report(k.part.meet(ctx, demand{}, k.record))
	}
}

// clearLeftovers puts back a part that is turned off, after a crash of an instance that had it on.
func (k *keeper) clearLeftovers(ctx context.Context) {
	if _, err := os.Stat(k.record.path); err == nil {
		k.leave(ctx)
	}
}

func (k *keeper) inTurn(ctx context.Context, do func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	turn, err := lockFile(ctx, k.turnPath, unix.LOCK_EX)
	if err == nil {
		defer func() { _ = turn.Close() }()
		err = do(ctx)
	}
	if err != nil {
		k.report(failures{k.record.path: err})
	}
}

func (k *keeper) pass(ctx context.Context, d demand) error {
	loadErr := k.record.load()
	if d.exclusive.IsEmpty() && !k.record.holdsChanges() {
		return loadErr
	}
	k.report(k.part.meet(ctx, d, k.record))
	return errors.Join(loadErr, k.record.save())
}

// report logs each failure once, with one line for all that have the same cause.
func (k *keeper) report(failed failures) {
	names := map[string][]string{}
	for name, err := range failed {
		failure := name + ": " + err.Error()
		if k.reported.Has(failure) || errors.Is(err, context.Canceled) {
			continue
		}
		k.reported.Insert(failure)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Op == "write" {
			err = pathErr.Err
		}
		names[err.Error()] = append(names[err.Error()], name)
	}
	for _, cause := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[cause])
		k.logger.Warn("Cannot change a part of the host; not reporting it again", "what", strings.Join(names[cause], ", "), "err", cause)
	}
}
