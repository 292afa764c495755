package isolation

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

const (
	defaultMask   = "proc/irq/default_smp_affinity"
	workqueueMask = "sys/devices/virtual/workqueue/cpumask"
)

var (
	// shape has CPUs 0-7 on NUMA node 0, and 8-15 on node 1.
	shape    = machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 8, Threads: 1}
	topology = shape.Topology()
)

var everything = Config{IRQs: true, SystemSlices: true, Workqueues: true, MinWakeupLatency: LatencyFloor{on: true}}

func irqMask(irq int) string { return fmt.Sprintf("proc/irq/%d/smp_affinity", irq) }

func latencyFile(cpu int) string {
	return fmt.Sprintf("sys/devices/system/cpu/cpu%d/power/pm_qos_resume_latency_us", cpu)
}

// fakeHost is a made-up tree of the kernel's files, with a systemd.
type fakeHost struct {
	t        *testing.T
	root     string
	systemd  *fakeSystemd
	paths    []string
	hardware atomic.Pointer[machine.Topology]

	mu  sync.Mutex
	log strings.Builder
}

func newFakeHost(t *testing.T) *fakeHost {
	// The path of t.TempDir is too long for a socket.
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	f := &fakeHost{t: t, root: root, systemd: newFakeSystemd()}
	f.hardware.Store(topology)
	for path, mask := range map[string]string{defaultMask: "ffff", workqueueMask: "ffff", irqMask(1): "ffff", irqMask(2): "400", irqMask(3): "1"} {
		f.set(path, mask)
	}
	for cpu := range 16 {
		f.set(latencyFile(cpu), anyLatency)
	}
	return f
}

func (f *fakeHost) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(line)
}

func (f *fakeHost) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.String()
}

func (f *fakeHost) set(path, text string) {
	f.paths = append(f.paths, path)
	path = filepath.Join(f.root, path)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(f.t, os.WriteFile(path, []byte(text+"\n"), 0o600))
}

func (f *fakeHost) get(path string) string {
	text, err := readValue(filepath.Join(f.root, path))
	require.NoError(f.t, err)
	return text
}

// snapshot returns every file and unit by name.
func (f *fakeHost) snapshot() map[string]string {
	all := f.systemd.snapshot()
	for _, path := range f.paths {
		all[path] = f.get(path)
	}
	return all
}

func (f *fakeHost) expect(want map[string]string) {
	f.t.Helper()
	require.Subset(f.t, f.snapshot(), want)
}

func (f *fakeHost) stateDir() string { return filepath.Join(f.root, "state") }

// instance is one run of the program.
type instance struct {
	*Host
	// terminate is a SIGTERM, and crash is any other end.
	terminate, crash func()
}

func (f *fakeHost) newHost(config Config) *Host {
	h := New(config, Options{Root: f.root, StateDir: f.stateDir(), Topology: f.hardware.Load, Logger: slog.New(slog.NewTextHandler(f, nil))})
	h.patience = time.Minute
	for _, k := range slices.Concat(h.keepers, h.off) {
		if s, ok := k.part.(systemSlices); ok {
			s.connect = f.systemd.connect
			k.part = s
		}
	}
	return h
}

func (f *fakeHost) start(config Config) instance {
	h := f.newHost(config)
	ctx, cancel := context.WithCancel(context.Background())
	stop := h.Start(ctx)
	f.t.Cleanup(stop)
	return instance{h, func() { cancel(); stop() }, stop}
}

// exclusive requires the CPUs, with any limit on all of them, and waits until that is met.
func (i instance) exclusive(list string, limit ...Latency) instance {
	i.require(demandFor(list, limit...))
	i.recheck()
	return i
}

// recheck makes the periodic pass now.
func (i instance) recheck() {
	for _, k := range i.keepers {
		<-k.request()
	}
}

func demandFor(list string, limit ...Latency) demand {
	d := demand{exclusive: mustParse(list), latencies: map[int]Latency{}}
	for _, cpu := range d.exclusive.List() {
		for _, latency := range limit {
			d.latencies[cpu] = latency
		}
	}
	return d
}

func mustParse(list string) cpuset.CPUSet {
	cpus, err := cpuset.Parse(list)
	if err != nil {
		panic(err)
	}
	return cpus
}
