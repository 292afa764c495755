package checkpointer

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

func TestChangesShareAWriteAndItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mon := monitor.New(func() {})
		mon.Start(t.Context())
		var (
			made, failed int
			written      []int
		)
		c := New(mon, Hooks{
			Snapshot: func() *state.Checkpoint { written = append(written, made); return nil },
			Write: func(*state.Checkpoint) (bool, error) {
				time.Sleep(time.Second)
				if len(written) == 2 {
					return false, errors.New("no space left on device")
				}
				return true, nil
			},
			Failed: func(error) {}, Recovered: func() {},
		})
		var commits sync.WaitGroup
		// One comes at once, three during its write, and one during theirs.
		for _, after := range []time.Duration{0, 100, 200, 300, 1500} {
			commits.Go(func() {
				time.Sleep(after * time.Millisecond)
				mon.Lock()
				defer mon.Unlock()
				change := Change{Make: func() bool { made++; c.Changed(); return true }, Settled: func() bool { return true }, Undo: func() { made-- }}
				if c.Commit(change) != nil {
					failed++
				}
			})
		}
		commits.Wait()
		assert.Equal(t, []int{1, 4, 2}, written, "the last write must hold nothing of the one that failed")
		assert.Equal(t, 3, failed)
	})
}

func TestAStreamOfChangesLeavesTheDiskMostlyIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mon := monitor.New(func() {})
		mon.Start(t.Context())
		const write = 10 * time.Millisecond
		writes := 0
		c := New(mon, Hooks{
			Snapshot: func() *state.Checkpoint { writes++; return nil },
			Write:    func(*state.Checkpoint) (bool, error) { time.Sleep(write); return true, nil },
		})
		var commits sync.WaitGroup
		change := Change{Make: func() bool { c.Changed(); return true }, Settled: func() bool { return true }}
		for range 333 {
			commits.Go(func() { mon.Locked(func() { assert.NoError(t, c.Commit(change)) }) })
			time.Sleep(3 * time.Millisecond)
		}
		began := time.Now()
		mon.Locked(func() {
			assert.LessOrEqual(t, writes, 25)
			c.Changed()
			assert.NoError(t, c.Save())
		})
		assert.LessOrEqual(t, time.Since(began), 2*write, "a pod that keeps its turns while it waits gets no rest")
		commits.Wait()
	})
}
