package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const period = defaultReconcilePeriod

// node is a machine with a kubelet, a runtime and plugins, which reach the
// manager over gRPC. It runs on synctest's clock, so waiting costs nothing and a
// goroutine that outlives the test fails it.
type node struct {
	t       require.TestingT
	config  Config
	logger  logr.Logger
	write   func(*state.File, *state.Checkpoint) (bool, error)
	runtime *fakeRuntime
	gpus    *fakeDevices
	// admitting is full while the kubelet decides about a resize.
	admitting chan struct{}
	// m is nil while the kubelet is down.
	m       *Manager
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	deviceHints  map[types.UID][]numa.Hint
	laterHandler *Rejection
	// preempt runs between the manager's admission of a pod and its worker.
	preempt  func()
	onCreate func(*v1.Pod)
	onStart  func(*v1.Pod, *fakeContainer)
	// wait lets time pass, and returns once everything is idle.
	wait func(time.Duration)

	diskFails atomic.Bool
	writes    atomic.Int64
	openConns atomic.Int64

	mu            sync.Mutex
	pods          map[types.UID]*fakePod
	order         []types.UID
	instances     map[string]*instance
	sockets       int
	events        []string
	devices       sets.Set[string]
	apiServerAway bool
	sourcesReady  bool
	resizeRetries int
	quotaLifted   map[types.UID]bool
}

// instance is one process of a plugin.
type instance struct {
	plugin   *fakePlugin
	socket   string
	listener *pipeListener
	server   *grpc.Server
	// direct hides it from the plugin watcher.
	direct bool
}

// scenario runs a test on a node whose kubelet has been started, after configure has had its say.
func scenario(t *testing.T, configure func(*Config), test func(t *testing.T, n *node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, t.TempDir())
		defer n.close()
		if configure != nil {
			configure(&n.config)
		}
		n.startKubelet()
		test(t, n)
	})
}

func withPolicy(resource string, policy FailurePolicy) func(*Config) {
	return func(c *Config) { c.Settings.FailurePolicies = map[string]string{resource: string(policy)} }
}

func newNode(t require.TestingT, dir string) *node {
	n := &node{
		t: t, write: (*state.File).Save, runtime: &fakeRuntime{stuck: map[types.UID]chan struct{}{}}, ctx: context.Background(), admitting: make(chan struct{}, 1),
		pods: map[types.UID]*fakePod{}, instances: map[string]*instance{}, deviceHints: map[types.UID][]numa.Hint{}, quotaLifted: map[types.UID]bool{},
		wait: func(d time.Duration) { time.Sleep(d); synctest.Wait() },
	}
	n.gpus = newFakeDevices(n.activePods)
	n.config = Config{
		Dir: dir, Node: &v1.ObjectReference{Kind: "Node", Name: "node"}, Recorder: recorder{node: n},
		BootID: "boot", CPUs: allUnits, NUMANodes: 0b11, CPUNodes: map[int]int{}, Devices: n.gpus,
		TopologyPolicy: "restricted", TopologyScope: "container", Merge: mergeRestricted,
		MergeUnder: func(string) (align.Merge, error) { return mergeRestricted, nil },
	}
	for _, unit := range allUnits.List() {
		n.config.CPUNodes[unit] = unit / unitsPerNode
	}
	return n
}

func (n *node) with(use func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	use()
}

func (n *node) close() {
	n.killKubelet()
	for _, i := range n.liveInstances() {
		n.kill(i)
	}
	// Let calls that a plugin was made to delay come to their end.
	n.wait(time.Minute)
}

func (n *node) startKubelet() {
	ctx, cancel := context.WithCancel(context.Background())
	n.ctx, n.cancel = ctx, cancel
	m, err := newManager(n.logger, n.config, n.dial, func(file *state.File, checkpoint *state.Checkpoint) (bool, error) {
		// A killed process writes nothing more.
		if n.diskFails.Load() || ctx.Err() != nil {
			return false, errors.New("no space left on device")
		}
		wrote, err := n.write(file, checkpoint)
		if wrote {
			n.writes.Add(1)
		}
		return wrote, err
	})
	require.NoError(n.t, err)
	n.m = m
	var away bool
	n.with(func() { n.sourcesReady, away = false, n.apiServerAway })
	m.Start(ctx, Kubelet{
		Runtime:      n.runtime,
		ActivePods:   n.activePods,
		SourcesReady: func() (ready bool) { n.with(func() { ready = n.sourcesReady }); return ready },
		SyncPods:     n.syncPods,
		RetryResizes: func(ctx context.Context) { n.retryResizes(ctx, m) },
		SyncPodQuota: func(spec *v1.Pod) error {
			lifted := m.LiftsQuota(spec.UID)
			n.with(func() { n.quotaLifted[spec.UID] = lifted })
			return nil
		},
		PodCgroupDir:    func(spec *v1.Pod) string { return n.runtime.kernel.podDir(spec.UID) },
		DeviceResources: func() (devices sets.Set[string]) { n.with(func() { devices = n.devices }); return devices },
	})
	for _, i := range n.liveInstances() {
		n.workers.Go(func() { n.announce(ctx, m, i) })
	}
	if !away {
		n.reachAPIServer()
	}
	n.wait(0)
}

// reachAPIServer admits the pods that the node has been given, as the kubelet does after each start.
func (n *node) reachAPIServer() {
	var pods []*fakePod
	n.with(func() {
		n.apiServerAway = false
		for _, uid := range n.order {
			if p := n.pods[uid]; p != nil && p.failed == nil {
				pods = append(pods, p)
			}
		}
	})
	for _, p := range pods {
		n.admit(p)
	}
	n.with(func() { n.sourcesReady = true })
}

func (n *node) killKubelet() {
	if n.m == nil {
		return
	}
	n.cancel()
	n.workers.Wait()
	n.m.Wait()
	n.m = nil
}

func (n *node) restartKubelet() {
	n.killKubelet()
	n.startKubelet()
}

// powerOff ends every process, and makes the next start a new boot.
func (n *node) powerOff() {
	n.killKubelet()
	for _, i := range n.liveInstances() {
		n.kill(i)
	}
	n.runtime.stop(func(*fakeContainer) bool { return true })
	n.config.BootID += "+"
}

// start runs a new instance of a plugin on a socket of its own.
func (n *node) start(plugin *fakePlugin) *instance {
	i := &instance{plugin: plugin, listener: newPipeListener(), server: grpc.NewServer(grpc.UnaryInterceptor(plugin.intercept))}
	pluginapi.RegisterResourcePluginServer(i.server, plugin)
	extensionapi.RegisterFeaturesServer(i.server, plugin)
	extensionapi.RegisterUpdatesServer(i.server, plugin)
	go func() { _ = i.server.Serve(i.listener) }()
	n.with(func() {
		n.sockets++
		i.socket = filepath.Join(n.config.Dir, fmt.Sprintf("%06d.sock", n.sockets))
		n.instances[i.socket] = i
	})
	if m, ctx := n.m, n.ctx; m != nil {
		n.workers.Go(func() { n.announce(ctx, m, i) })
	}
	n.wait(0)
	return i
}

// startPlugin starts a polled plugin that gives hints, after configure has had its say.
func (n *node) startPlugin(name string, configure ...func(*state.Options)) (*fakePlugin, *instance) {
	plugin := newFakePlugin(name)
	for _, change := range configure {
		change(&plugin.options)
	}
	return plugin, n.start(plugin)
}

func pushing(o *state.Options)   { o.Pushes = true }
func seeingAll(o *state.Options) { o.AllContainers = true }

// announce is the plugin watcher, which retries while the socket exists.
func (n *node) announce(ctx context.Context, m *Manager, i *instance) {
	for !i.direct && slices.Contains(n.liveInstances(), i) && m.ValidatePlugin(i.plugin.name, i.socket, []string{pluginapi.Version}) == nil &&
		m.RegisterPlugin(i.plugin.name, i.socket) != nil && monitor.Sleep(ctx, time.Second, nil) {
	}
}

// kill ends an instance with no word to the kubelet.
func (n *node) kill(i *instance) {
	n.with(func() { delete(n.instances, i.socket) })
	i.server.Stop()
	n.wait(200 * time.Millisecond)
}

func (n *node) liveInstances() (live []*instance) {
	n.with(func() {
		for _, socket := range sortedKeys(n.instances) {
			live = append(live, n.instances[socket])
		}
	})
	return live
}

func (n *node) dial(ctx context.Context, socket string) (net.Conn, error) {
	var i *instance
	n.with(func() { i = n.instances[socket] })
	if i == nil {
		return nil, errors.New("connection refused")
	}
	conn, err := i.listener.dial(ctx)
	if err != nil {
		return nil, err
	}
	n.openConns.Add(1)
	return &countedConn{Conn: conn, closed: sync.OnceFunc(func() { n.openConns.Add(-1) })}, nil
}

type recorder struct {
	record.EventRecorder
	node *node
}

func (r recorder) Event(object k8sruntime.Object, _, reason, message string) {
	r.node.with(func() {
		r.node.events = append(r.node.events, object.(*v1.ObjectReference).Name+" "+reason+": "+message)
	})
}

// eventsOf returns the messages of one reason about a pod, or about "node".
func (n *node) eventsOf(name types.UID, reason string) (messages []string) {
	n.with(func() {
		for _, event := range n.events {
			if message, found := strings.CutPrefix(event, string(name)+" "+reason+": "); found {
				messages = append(messages, message)
			}
		}
	})
	return messages
}

// cpus returns the cpuset of a pod's main container, or "not running".
func (n *node) cpus(uid types.UID) string {
	if c := n.runtime.latest(uid, mainContainer); c != nil && c.state == runtimeapi.ContainerState_CONTAINER_RUNNING {
		return c.resources.CpusetCpus
	}
	return notRunning
}

const notRunning = "not running"

// run adds a pod that must be admitted and running within a second.
func (n *node) run(spec *v1.Pod) {
	require.Nil(n.t, n.add(spec))
	n.wait(time.Second)
	require.True(n.t, n.runtime.running(spec.UID), "pod %s does not run", spec.UID)
}

func (n *node) checkpoint() *state.Checkpoint {
	file, err := os.ReadFile(filepath.Join(n.config.Dir, state.FileName))
	require.NoError(n.t, err)
	checkpoint, err := state.Decode(file)
	require.NoError(n.t, err)
	return checkpoint
}
