package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type counts = map[string]int

func open(t *testing.T, dir string) (*Journal[int], *bytes.Buffer) {
	log := &bytes.Buffer{}
	j := New[int](dir, slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(j.Close)
	return j, log
}

func commit(t *testing.T, j *Journal[int], put counts, remove ...string) {
	t.Helper()
	require.NoError(t, j.Lock(t.Context()))
	defer j.Unlock()
	require.NoError(t, j.Commit(put, remove))
}

func values(t *testing.T, j *Journal[int]) counts {
	t.Helper()
	require.NoError(t, j.Lock(t.Context()))
	defer j.Unlock()
	return maps.Clone(j.Values())
}

// history returns a file of three changes, and the map at the end of each line.
func history(t *testing.T) ([]byte, []counts) {
	j, _ := open(t, t.TempDir())
	commit(t, j, counts{"a": 1})
	commit(t, j, counts{"b": 2, "c": 3})
	commit(t, j, counts{"b": 4}, "a")
	data, err := os.ReadFile(j.Path())
	require.NoError(t, err)
	return data, []counts{{}, {"a": 1}, {"a": 1, "b": 2, "c": 3}, {"b": 4, "c": 3}}
}

// openBytes reads a file with the given content, and checks what is left behind.
func openBytes(t *testing.T, data []byte, damaged bool) counts {
	t.Helper()
	j, log := open(t, t.TempDir())
	require.NoError(t, os.WriteFile(j.Path(), data, 0o600))
	read := values(t, j)
	copies, _ := filepath.Glob(j.Path() + ".damaged-*")
	if damaged {
		require.Len(t, copies, 1)
		kept, err := os.ReadFile(copies[0])
		require.NoError(t, err)
		require.Equal(t, string(data), string(kept))
		require.Contains(t, log.String(), copies[0])
	} else {
		require.Empty(t, copies)
	}
	again, log := open(t, j.dir)
	require.Equal(t, read, values(t, again))
	require.Empty(t, log.String())
	return read
}

func TestAFileCutAnywhereKeepsItsWholeLines(t *testing.T) {
	data, states := history(t)
	for length := range len(data) + 1 {
		cut := data[:length]
		want := states[max(0, bytes.Count(cut, []byte("\n"))-1)]
		require.Equal(t, want, openBytes(t, cut, !bytes.HasSuffix(cut, []byte("\n"))), "%q", cut)
	}
}

func TestAFlippedBitIsNeverBelieved(t *testing.T) {
	data, states := history(t)
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 1
		// Damage that reaches into the last line cannot be told from a power cut.
		want := counts{}
		if line := bytes.Count(data[:i], []byte("\n")); line == 3 || line == 2 && data[i] == '\n' {
			want = states[line-1]
		}
		require.Equal(t, want, openBytes(t, flipped, true), "%q", flipped)
	}
}

func TestANewerFileIsLeftAlone(t *testing.T) {
	j, _ := open(t, t.TempDir())
	data, err := encodeLine(header{Format: format, Version: version + 1})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(j.Path(), data, 0o600))
	require.ErrorContains(t, j.Lock(t.Context()), "newer version")
	after, err := os.ReadFile(j.Path())
	require.NoError(t, err)
	require.Equal(t, data, after)
}

func TestARunningJournalRestoresItsFile(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"removed":        os.Remove,
		"folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"now a folder":   func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
		"truncated":      func(path string) error { return os.Truncate(path, 10) },
		"padded":         func(path string) error { return os.Truncate(path, 4096) },
	} {
		t.Run(name, func(t *testing.T) {
			j, log := open(t, t.TempDir())
			commit(t, j, counts{"a": 1})
			require.NoError(t, harm(j.Path()))
			commit(t, j, counts{"b": 2})
			require.Contains(t, log.String(), "level=WARN")
			again, _ := open(t, j.dir)
			require.Equal(t, counts{"a": 1, "b": 2}, values(t, again))
		})
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	j, _ := open(t, t.TempDir())
	commit(t, j, counts{"a": 1})
	readOnly, err := os.Open(j.Path())
	require.NoError(t, err)
	j.use(readOnly, j.offset, j.lines)
	require.NoError(t, j.Lock(t.Context()))
	require.Error(t, j.Commit(counts{"b": 2}, []string{"a"}))
	j.Unlock()
	require.Equal(t, counts{"a": 1}, values(t, j))
}

func TestSharersLoseNoChangeAcrossCompactions(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for range 3 {
		j, _ := open(t, dir)
		writers.Go(func() {
			for range spareLines / 2 {
				if !assert.NoError(t, j.Lock(t.Context())) {
					return
				}
				assert.NoError(t, j.Commit(counts{"n": j.Values()["n"] + 1}, nil))
				assert.NoError(t, j.Compact())
				j.Unlock()
			}
		})
	}
	writers.Wait()
	j, _ := open(t, dir)
	require.Equal(t, counts{"n": 3 * spareLines / 2}, values(t, j))
	require.Less(t, j.lines, spareLines)
}

func TestWaitingForTheLockEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, _ := open(t, t.TempDir())
		other, _ := open(t, holder.dir)
		require.NoError(t, holder.Lock(t.Context()))
		for _, j := range []*Journal[int]{holder, other} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			require.ErrorIs(t, j.Lock(ctx), context.DeadlineExceeded)
			cancel()
		}
		holder.Unlock()
		require.Empty(t, values(t, other))
	})
}

func TestFilesAreForTheOwnerOnly(t *testing.T) {
	j, _ := open(t, filepath.Join(t.TempDir(), "new"))
	commit(t, j, counts{"a": 1})
	for path, want := range map[string]string{j.dir: "drwx------", j.Path(): "-rw-------"} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(info.Mode()))
	}
}
