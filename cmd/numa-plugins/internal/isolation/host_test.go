package isolation

import (
	"context"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

func TestTheHostLeavesAndComesBack(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	i := f.start(everything).exclusive("1,10", 20)
	f.expect(map[string]string{
		defaultMask: "fbfd", workqueueMask: "fbfd", irqMask(1): "fbfd", irqMask(3): "1",
		// It had only CPU 10, and stays on that NUMA node.
		irqMask(2):                   "fb00",
		"system.slice EffectiveCPUs": "0,2-9,11-15", "user.slice EffectiveCPUs": "0,2-9,11-15", "init.scope EffectiveCPUs": "0,2-9,11-15",
		latencyFile(1): "20", latencyFile(10): "20", latencyFile(2): "0",
	})
	i.exclusive("8-15", 0)
	f.expect(map[string]string{irqMask(1): "ff", irqMask(2): "ff", latencyFile(1): "0", latencyFile(10): "n/a"})
	i.exclusive("")
	require.Equal(t, before, f.snapshot())
	require.Empty(t, f.logged())
}

func TestOnlyWhatIsTurnedOnIsTouched(t *testing.T) {
	f := newFakeHost(t)
	want := f.snapshot()
	f.start(Config{}).terminate()
	require.NoDirExists(t, f.stateDir())

	f.start(Config{Workqueues: true}).exclusive("1", 20)
	want[workqueueMask] = "fffd"
	require.Equal(t, want, f.snapshot())
}

func TestWhatSomeoneElseSetsBecomesTheOriginal(t *testing.T) {
	f := newFakeHost(t)
	i := f.start(everything).exclusive("1")
	f.set(irqMask(1), "6")
	f.set(workqueueMask, "1")
	i.recheck()
	f.expect(map[string]string{irqMask(1): "4", workqueueMask: "1"})
	i.terminate()
	f.expect(map[string]string{irqMask(1): "6", workqueueMask: "1"})
}

func TestAnIRQThatIsBornNarrowIsWidened(t *testing.T) {
	f := newFakeHost(t)
	f.set(irqMask(4), "fffd")
	i := f.start(everything).exclusive("1")
	f.set(irqMask(5), f.get(defaultMask))
	i.exclusive("")
	f.expect(map[string]string{irqMask(4): "fffd", irqMask(5): "ffff"})
}

func TestAPodDoesNotLoosenALatencyLimit(t *testing.T) {
	f := newFakeHost(t)
	for cpu, limit := range map[int]string{1: "5", 2: "n/a", 3: "100"} {
		f.set(latencyFile(cpu), limit)
	}
	before := f.snapshot()
	i := f.start(everything).exclusive("1-3", 20)
	f.expect(map[string]string{latencyFile(1): "5", latencyFile(2): "n/a", latencyFile(3): "20"})
	i.terminate()
	require.Equal(t, before, f.snapshot())
}

func TestACPUThatComesOnlineIsLookedAfter(t *testing.T) {
	f := newFakeHost(t)
	f.hardware.Store(shape.WithOffline(7))
	i := f.start(everything).exclusive("1").exclusive("")
	// No pass follows while no CPU is exclusive.
	f.expect(map[string]string{"system.slice EffectiveCPUs": "0-15"})

	f.hardware.Store(topology)
	i.exclusive("0")
	f.expect(map[string]string{irqMask(3): "fe", "system.slice EffectiveCPUs": "1-15"})
	i.exclusive("7", 20)
	f.expect(map[string]string{latencyFile(7): "20"})
}

func TestACPUThatGoesOfflineIsPutBackAndNotChosen(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	i := f.start(everything).exclusive("7,10", 20)
	f.hardware.Store(shape.WithOffline(7, 8))
	i.exclusive("10", 20)
	f.expect(map[string]string{latencyFile(7): "0", irqMask(2): "fa00"})
	i.terminate()
	require.Equal(t, before, f.snapshot())
}

func TestARollingUpdateDoesNotLetTheHostBackOn(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	old := f.start(everything).exclusive("1", 20)
	settings := everything
	settings.Workqueues = false
	next := f.start(settings).exclusive("1", 20).exclusive("1-2", 20)

	// The old one has yet to hear of the second grant.
	old.recheck()
	want := f.snapshot()
	require.Subset(t, want, map[string]string{irqMask(1): "fff9", workqueueMask: "fff9", latencyFile(2): "20"})
	old.terminate()
	want[workqueueMask] = "ffff"
	require.Equal(t, want, f.snapshot())

	next.terminate()
	require.Equal(t, before, f.snapshot())
}

func TestTheNextInstancePutsBackAfterACrash(t *testing.T) {
	for name, next := range map[string]func(*fakeHost){
		"the pod has gone":  func(f *fakeHost) { f.start(everything).exclusive("1,10", 20).exclusive("") },
		"it is uninstalled": func(f *fakeHost) { f.start(everything).exclusive("1,10", 20).terminate() },
		"it is turned off":  func(f *fakeHost) { f.start(Config{}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHost(t)
			before := f.snapshot()
			f.start(everything).exclusive("1,10", 20).crash()
			f.expect(map[string]string{irqMask(1): "fbfd"})
			next(f)
			require.Eventually(t, func() bool { return maps.Equal(before, f.snapshot()) }, time.Minute, time.Millisecond)
		})
	}
}

func TestLostGrantsKeepTheHostOffForAWhile(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	f.start(everything).exclusive("1-2", 20).crash()
	i := f.start(everything).exclusive("")
	f.expect(map[string]string{irqMask(1): "fff9", latencyFile(1): "20"})
	// One owner is accounted for, and then ends.
	i.exclusive("1", 20).exclusive("")
	f.expect(map[string]string{irqMask(1): "fffb", latencyFile(1): "0", latencyFile(2): "20"})
	i.crash()

	i = f.start(everything)
	i.lostGrace = 0
	i.exclusive("")
	require.Equal(t, before, f.snapshot())
}

func TestARecordFromBeforeARebootIsIgnored(t *testing.T) {
	f := newFakeHost(t)
	f.set("state/isolation/workqueues.json", `{"boot": "earlier", "changes": {"unbound work queues": {"original": "0", "ours": ["0-15"]}}}`)
	f.start(everything).exclusive("1").terminate()
	f.expect(map[string]string{workqueueMask: "ffff"})
}

func TestARunningInstanceOutlivesItsRecords(t *testing.T) {
	remove := func(f *fakeHost) { require.NoError(t, os.RemoveAll(f.stateDir())) }
	for name, lose := range map[string]func(*fakeHost, instance){
		"removed": func(f *fakeHost, i instance) {
			remove(f)
			i.recheck()
			i.crash()
			f.expect(map[string]string{irqMask(1): "fffd"})
			f.start(everything).exclusive("")
		},
		"damaged": func(f *fakeHost, i instance) {
			require.NoError(t, os.WriteFile(filepath.Join(f.stateDir(), "isolation/irqs.json"), []byte("{"), 0o600))
			i.exclusive("")
		},
		"never to be written again": func(f *fakeHost, i instance) {
			remove(f)
			require.NoError(t, os.WriteFile(f.stateDir(), nil, 0o600))
			i.crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHost(t)
			before := f.snapshot()
			lose(f, f.start(everything).exclusive("1", 20))
			require.Equal(t, before, f.snapshot())
		})
	}
}

func TestNothingChangesThatCannotBeRecorded(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	require.NoError(t, os.MkdirAll(filepath.Join(f.stateDir(), "isolation/irqs.json.new"), 0o700))
	f.start(Config{IRQs: true}).exclusive("1")
	require.Equal(t, before, f.snapshot())
	require.Contains(t, f.logged(), "could not be recorded")
}

// stubborn has two values that the kernel refuses to change.
type stubborn struct{ part }

func (stubborn) meet(_ context.Context, d demand, r *record) failures {
	var values []value
	for _, name := range []string{"IRQ 1", "IRQ 2"} {
		values = append(values, value{
			name: name, suit: avoid(topology, d.exclusive),
			read:  func() (string, error) { return "0-15", nil },
			write: func(string) error { return &fs.PathError{Op: "write", Path: name, Err: unix.ENOSPC} },
		})
	}
	return r.converge(values)
}

func TestWhatWillNotMoveIsReportedOnce(t *testing.T) {
	f := newFakeHost(t)
	h := f.newHost(Config{IRQs: true})
	h.keepers[0].part = stubborn{}
	defer h.Start(t.Context())()
	instance{Host: h}.exclusive("1").exclusive("").exclusive("2")
	require.Equal(t, 1, strings.Count(f.logged(), "\n"))
	require.Contains(t, f.logged(), `what="IRQ 1, IRQ 2" err="no space left on device"`)
}

func TestCheckNamesTheSetting(t *testing.T) {
	f := newFakeHost(t)
	require.NoError(t, f.newHost(everything).Check(t.Context()))
	require.NoDirExists(t, f.stateDir())

	err := New(everything, Options{Root: t.TempDir(), Topology: shape.Topology, Logger: slog.Default()}).Check(t.Context())
	for _, want := range []string{"irqs: cannot write", "systemSlices: connect to systemd", "workqueues: cannot write", "minWakeupLatency: cannot write"} {
		require.ErrorContains(t, err, "cpu.isolation."+want)
	}
}

func TestMasks(t *testing.T) {
	require.Equal(t, "1,00000000,80000001", formatMask(mustParse("0,31,64")))
	rapid.Check(t, func(t *rapid.T) {
		cpus := machinetest.Subset(t, mustParse("0-129"), "cpus")
		parsed, err := parseMask(formatMask(cpus))
		require.NoError(t, err)
		require.Equal(t, cpus.String(), parsed.String())
	})
}
