package resourcemanager

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/throttle"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// Manager runs the node's resource plugins.
type Manager struct {
	config    Config
	logger    klog.Logger
	endpoints *endpoint.Store
	recovery  *state.Recovery

	// Start sets these, and then closes started.
	ctx        context.Context
	kubelet    Kubelet
	enforcer   *enforcer.Enforcer
	rejectFrom time.Time
	started    chan struct{}
	running    sync.WaitGroup

	// saving is a lock, taken before mu, that lets one goroutine use writeCheckpoint.
	saving          chan struct{}
	writeCheckpoint func(*state.Checkpoint) (bool, error)
	saveWanted      signal
	syncWanted      signal
	resizeWanted    signal

	// mu guards the fields below and all that they point to. It is never held
	// across a call to a plugin, the runtime, the disk or the rest of the kubelet.
	// Methods that expect it to be held have "Locked" in their name, except for
	// those of pod, plugin, grant and attempt, which all do.
	mu      sync.Mutex
	plugins map[string]*plugin
	pods    map[types.UID]*pod
	// queue holds the pods that have an unmet need or a resize.
	queue map[types.UID]*pod
	// rejections outlive their pods' records, until the pods are no longer active.
	rejections map[types.UID]lateRejection
	throttle   *throttle.Throttle
	// clock orders events that race: grants, polls, releases and sweeps.
	clock uint64
	// progress is closed and replaced whenever a waiter may be able to go on.
	progress   chan struct{}
	retryTimer *time.Timer

	sourcesReady bool
	// listed is set once the runtime has said which pods predate this kubelet.
	listed         bool
	resizeDeferred bool
	podsToSync     sets.Set[types.UID]
	// advertised holds every name that this process has put in the Node's capacity.
	advertised sets.Set[string]
	view       *View
	viewStale  bool

	// version counts changes to the stored state, and savedVersion is the last on disk.
	version, savedVersion uint64
	unsavedSince          time.Time
	saveFailing           bool
}

// New validates the settings and reads the checkpoint.
func New(logger klog.Logger, config Config) (*Manager, error) {
	return newManager(logger, config, endpoint.DialUnix)
}

func newManager(logger klog.Logger, config Config, dial endpoint.Dialer) (*Manager, error) {
	config.Settings = config.Settings.WithDefaults()
	if err := config.Settings.validate(); err != nil {
		return nil, err
	}
	metrics.Register()
	file, checkpoint, recovery := state.Open(config.Dir)
	m := &Manager{
		config:          config,
		logger:          klog.LoggerWithName(logger, "ResourceManager"),
		recovery:        recovery,
		started:         make(chan struct{}),
		saving:          make(chan struct{}, 1),
		writeCheckpoint: file.Save,
		saveWanted:      newSignal(),
		syncWanted:      newSignal(),
		resizeWanted:    newSignal(),
		plugins:         map[string]*plugin{},
		pods:            map[types.UID]*pod{},
		queue:           map[types.UID]*pod{},
		rejections:      map[types.UID]lateRejection{},
		throttle:        throttle.New(),
		progress:        make(chan struct{}),
		podsToSync:      sets.New[types.UID](),
		advertised:      sets.New[string](),
	}
	checker := &answer.Checker{CPUs: config.CPUs, Nodes: config.NUMANodes}
	m.endpoints = endpoint.NewStore(checker, dial, m.endpointsChanged)
	m.restore(checkpoint)
	if recovery != nil {
		m.removeDirectSockets()
	}
	return m, nil
}

// Start runs the manager until ctx ends. It must return before any pod is
// admitted. It cannot fail, since that would end the kubelet.
func (m *Manager) Start(ctx context.Context, kubelet Kubelet) {
	m.ctx, m.kubelet = klog.NewContext(ctx, m.logger), kubelet
	m.enforcer = enforcer.New(kubelet.Runtime, m.config.CgroupMounts, m.enforcerHooks())
	m.rejectFrom = time.Now().Add(registrationGrace)
	m.reportRecovery()
	m.standByAtStart()
	m.findSurvivors(m.ctx)
	// A failure is reported, and retried by saveLoop.
	_ = m.save()

	m.running.Go(func() { m.enforcer.Run(m.ctx) })
	m.running.Go(m.saveLoop)
	m.running.Go(m.sweepLoop)
	m.running.Go(func() { m.syncWanted.serve(m.ctx, m.syncPods) })
	m.running.Go(func() { m.resizeWanted.serve(m.ctx, func() { kubelet.RetryResizes(m.ctx) }) })
	m.redialDirectPlugins()
	close(m.started)
}

func (m *Manager) syncPods() {
	m.mu.Lock()
	uids := m.podsToSync.UnsortedList()
	clear(m.podsToSync)
	m.mu.Unlock()
	m.kubelet.SyncPods(m.ctx, uids)
}

func (m *Manager) tickLocked() uint64 {
	m.clock++
	return m.clock
}

// progressLocked starts whatever can start now, and wakes every waiter.
func (m *Manager) progressLocked() {
	m.dispatchLocked()
	close(m.progress)
	m.progress = make(chan struct{})
}

// awaitLocked releases mu until done holds, and reports whether it does before ctx ends.
func (m *Manager) awaitLocked(ctx context.Context, done func() bool) bool {
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		progress := m.progress
		m.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	return true
}

// unlocked runs a call with mu, which the caller holds, released.
func (m *Manager) unlocked(call func()) {
	m.mu.Unlock()
	defer m.mu.Lock()
	call()
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
