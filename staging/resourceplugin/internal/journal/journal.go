// Package journal keeps a map on disk, shared by the processes that use one folder.
//
// The file is a header and then one line for each change, so a change costs one
// append and one fsync, and another process catches up by reading the new lines.
package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fileName = "state"
	// spareLines is how many superseded lines are not worth a compaction.
	spareLines = 512
	lockRetry  = 2 * time.Millisecond
	// folderTries outlasts a removal of the folder that is still under way.
	folderTries = 5
)

// ErrUnusable marks an error that no retry within this process can mend.
var ErrUnusable = errors.New("the state cannot be used")

// Journal is a durable map. Except for Lock and Path, its methods may only be
// called between Lock and Unlock.
type Journal[V any] struct {
	dir    string
	logger *slog.Logger
	// turn orders this process's callers, and lockedDir holds off other processes.
	turn      chan struct{}
	lockedDir *os.File

	values     map[string]V
	generation uint64
	// file stays open so that its inode number cannot be reused by its successor.
	file   *os.File
	offset int64
	lines  int
}

// New returns the journal in dir. The first Lock reads or creates it.
func New[V any](dir string, logger *slog.Logger) *Journal[V] {
	return &Journal[V]{dir: dir, logger: logger, turn: make(chan struct{}, 1), values: map[string]V{}}
}

// Path returns the journal's file.
func (j *Journal[V]) Path() string { return filepath.Join(j.dir, fileName) }

// Values returns the map itself, which the caller must not change.
func (j *Journal[V]) Values() map[string]V { return j.values }

// Generation returns a number that differs after any change to the map.
func (j *Journal[V]) Generation() uint64 { return j.generation }

// Lock waits for exclusive use of the journal, and reads what others have written.
func (j *Journal[V]) Lock(ctx context.Context) error {
	select {
	case j.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := j.enter(ctx)
	for try := 1; errors.Is(err, fs.ErrNotExist) && try < folderTries; try++ {
		j.unlockDir()
		time.Sleep(lockRetry)
		err = j.enter(ctx)
	}
	if errors.Is(err, fs.ErrNotExist) {
		// A mount keeps showing a folder that was removed, and nothing can be made in it.
		err = fmt.Errorf("%w: folder %s was removed from under its mount, and must be mounted again: %w", ErrUnusable, j.dir, err)
	}
	if err != nil {
		j.Unlock()
	}
	return err
}

func (j *Journal[V]) enter(ctx context.Context) error {
	if err := j.lockDir(ctx); err != nil {
		return err
	}
	return j.catchUp()
}

// Unlock ends the exclusive use.
func (j *Journal[V]) Unlock() {
	j.unlockDir()
	<-j.turn
}

func (j *Journal[V]) unlockDir() {
	if j.lockedDir != nil {
		// Closing alone would leave the lock with a child that is between fork and exec.
		_ = unix.Flock(int(j.lockedDir.Fd()), unix.LOCK_UN)
		_ = j.lockedDir.Close()
		j.lockedDir = nil
	}
}

// Close waits for the current user to finish and closes the file.
func (j *Journal[V]) Close() {
	j.turn <- struct{}{}
	j.use(nil, 0, 0)
	<-j.turn
}

func (j *Journal[V]) lockDir(ctx context.Context) (err error) {
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return err
	}
	if j.lockedDir, err = os.Open(j.dir); err != nil {
		return err
	}
	for {
		// A blocking flock could not be given up when the caller's deadline passes.
		err := unix.Flock(int(j.lockedDir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("lock %s: %w", j.dir, err)
		}
		select {
		case <-time.After(lockRetry):
		case <-ctx.Done():
			return fmt.Errorf("another process holds the lock on %s: %w", j.dir, ctx.Err())
		}
	}
}

// Commit makes a change durable, all of it or none.
func (j *Journal[V]) Commit(put map[string]V, remove []string) error {
	line, err := encodeLine(change[V]{Put: put, Remove: remove})
	if err != nil {
		return err
	}
	// The map gets what was encoded, so that it holds just what a restart would read.
	var stored change[V]
	if err := decodeLine(line, &stored); err != nil {
		return err
	}
	if _, err = j.file.WriteAt(line, j.offset); err == nil {
		err = j.file.Sync()
	}
	if err != nil {
		return errors.Join(err, j.file.Truncate(j.offset))
	}
	j.offset += int64(len(line))
	j.lines++
	j.apply(stored)
	return nil
}

// Compact rewrites the file if most of it is superseded.
func (j *Journal[V]) Compact() error {
	if j.lines <= 2*len(j.values)+spareLines {
		return nil
	}
	return j.rewrite()
}

func (j *Journal[V]) apply(c change[V]) {
	for _, key := range c.Remove {
		delete(j.values, key)
	}
	maps.Copy(j.values, c.Put)
	j.generation++
}

func (j *Journal[V]) use(file *os.File, offset int64, lines int) {
	if j.file != nil && j.file != file {
		_ = j.file.Close()
	}
	j.file, j.offset, j.lines = file, offset, lines
}

func (j *Journal[V]) catchUp() error {
	onDisk, err := os.Stat(j.Path())
	if errors.Is(err, fs.ErrNotExist) {
		if j.file != nil {
			j.logger.Warn("The state file was removed; writing it again", "path", j.Path())
		}
		return j.rewrite()
	}
	if err != nil {
		return err
	}
	if !onDisk.Mode().IsRegular() {
		return j.moveAside()
	}
	if j.file != nil {
		open, err := j.file.Stat()
		if err != nil {
			return err
		}
		if os.SameFile(open, onDisk) {
			if onDisk.Size() < j.offset {
				return j.setAside(errors.New("it was truncated"))
			}
			if onDisk.Size() == j.offset {
				return nil
			}
			return j.read(j.file, j.offset, onDisk.Size())
		}
	}
	file, err := os.OpenFile(j.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	err = j.read(file, 0, onDisk.Size())
	if j.file != file {
		_ = file.Close()
	}
	return err
}

// read applies the lines between two offsets. From offset 0 they replace the map.
func (j *Journal[V]) read(file *os.File, from, to int64) error {
	data, err := io.ReadAll(io.NewSectionReader(file, from, to-from))
	if err != nil {
		return err
	}
	changes, err := decodeChanges[V](data, from == 0)
	if errors.Is(err, errNewer) {
		return fmt.Errorf("%w: %s: %w; run that version, or move the file away to start with no state", ErrUnusable, j.Path(), err)
	}
	if err != nil && !errors.Is(err, errUnfinished) {
		// The lines before the damage describe some earlier moment. The kubelet would
		// believe them, whereas it asks again for whatever a plugin has forgotten.
		return j.setAside(err)
	}
	lines := j.lines
	if from == 0 {
		j.values, lines = map[string]V{}, 0
		j.generation++
	}
	for _, c := range changes {
		j.apply(c)
	}
	if err != nil {
		return j.setAside(err)
	}
	j.use(file, to, lines+len(changes))
	return nil
}
