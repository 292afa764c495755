package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/claims"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/queue"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/sweep"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/view"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// auditEvery is how many reconcile periods pass between checks for drift.
const auditEvery = 20

// Manager runs the node's resource plugins.
type Manager struct {
	config    Config
	logger    klog.Logger
	endpoints *endpoint.Store
	recovery  *state.Recovery
	machine   *machine.Follower
	topology  align.Topology
	// locator is nil without an API server.
	locator *claims.Locator

	// mon guards the parts from here to capacity.
	mon        *monitor.Monitor
	notifier   *notify.Notifier
	checkpoint *checkpointer.Checkpointer
	store      *store.Store
	queue      *queue.Queue
	views      view.Cache
	lookups    map[types.UID]*claims.Lookup
	step       mergeStep
	capacity   nodeCapacity

	// Start sets these, and then closes started.
	kubelet  Kubelet
	enforcer *enforcer.Enforcer
	sweeper  *sweep.Sweeper
	started  chan struct{}
}

// New validates the settings and reads the checkpoint.
func New(logger klog.Logger, config Config) (*Manager, error) {
	return newManager(logger, config, endpoint.DialUnix, (*state.File).Save)
}

func newManager(logger klog.Logger, config Config, dial endpoint.Dialer, write func(*state.File, *state.Checkpoint) (bool, error)) (*Manager, error) {
	config.Settings = config.Settings.WithDefaults()
	if err := config.Settings.validate(); err != nil {
		return nil, err
	}
	metrics.Register()
	file, stored, recovery := state.Open(config.Dir)
	m := &Manager{config: config, logger: klog.LoggerWithName(logger, "ResourceManager"), recovery: recovery, capacity: newNodeCapacity(), started: make(chan struct{})}
	m.machine = machine.Follow(machine.Machine{CPUs: config.CPUs, Nodes: config.NUMANodes, CPUNodes: config.CPUNodes}, config.System, func(cpus cpuset.CPUSet) bool {
		err := config.AllowCPUs(cpus)
		if err != nil {
			m.logger.Error(err, "Resource plugins cannot give the CPUs that have come online until the kubelet restarts", "cpus", cpus)
		}
		return err == nil
	})
	m.endpoints = endpoint.NewStore(&answer.Checker{Machine: m.machine, Cgroups: cgroup.Mounts(config.CgroupMounts).Cgroups()}, dial, m.endpointsChanged)
	m.mon = monitor.New(func() { m.queue.Dispatch() })
	m.notifier = notify.New(m.logger, config.Recorder, config.Node)
	m.checkpoint = checkpointer.New(m.mon, checkpointer.Hooks{
		Snapshot:  func() *state.Checkpoint { return m.store.Checkpoint() },
		Write:     func(checkpoint *state.Checkpoint) (bool, error) { return write(file, checkpoint) },
		Failed:    func(err error) { m.notifier.Node(v1.EventTypeWarning, notify.WriteFailed, err.Error()) },
		Recovered: func() { m.queue.RetryNow(); m.mon.Progress() },
	})
	m.lookups = map[types.UID]*claims.Lookup{}
	if config.DRA != nil {
		m.locator = &claims.Locator{
			Source:       claims.Source{API: config.DRA, NodeName: config.Node.Name, Sys: config.Sys, Attributes: config.Settings.DRAAttributes},
			KubeletStart: time.Now(),
		}
	}
	m.topology = align.Topology{
		Nodes: config.NUMANodes, Machine: m.machine, Scored: config.ScoreHints, Under: config.MergeUnder,
		Policy: config.TopologyPolicy, Scope: config.TopologyScope, NumericAligned: config.Settings.NumericAligned, Merge: config.Merge,
	}
	m.store = store.New(
		store.Config{
			NamesMap: config.Settings.NamesMap, FailurePolicies: config.Settings.FailurePolicies, Reserved: config.ReservedProperties,
			BootID: config.BootID, Topology: m.topology, HasDevices: config.Devices != nil, Claimed: config.Claimed,
		},
		store.Hooks{
			PodChanged: m.podChanged, SuppliesChanged: m.views.Outdate,
			RulesChanged: func() { m.enforcer.RulesChanged() }, RetryNow: func() { m.queue.RetryNow() },
		},
		m.mon, m.checkpoint, m.notifier, stored)
	m.queue = queue.New(m.mon, m.store, m.notifier, attempt.NewRunner(m.mon, m.store, m.checkpoint, m.notifier, m.topology, config.Devices))
	if recovery != nil {
		m.removeDirectSockets()
	}
	return m, nil
}

// podChanged updates all that is derived from a pod's record.
func (m *Manager) podChanged(p *record.Pod) {
	m.queue.PodChanged(p)
	m.views.PodChanged(p.UID)
	if p.Phase() == record.Ended {
		m.enforcer.Forget(p.UID)
		m.cancelLookup(p.UID)
	} else {
		m.enforcer.Changed(p.UID)
	}
}

// Start runs the manager until ctx ends. It must return before any pod is
// admitted. It cannot fail, since that would end the kubelet.
func (m *Manager) Start(ctx context.Context, kubelet Kubelet) {
	ctx, m.kubelet = klog.NewContext(ctx, m.logger), kubelet
	m.enforcer = enforcer.New(kubelet.Runtime, m.config.CgroupMounts, m.enforcerHooks())
	m.sweeper = &sweep.Sweeper{Monitor: m.mon, Store: m.store, Queue: m.queue, Enforcer: m.enforcer, Runtime: kubelet.Runtime, ActivePods: kubelet.ActivePods, SourcesReady: kubelet.SourcesReady}
	m.reportRecovery()
	m.mon.Locked(func() {
		m.mon.Start(ctx)
		m.store.Start()
	})
	m.sweeper.FindExisting(ctx)

	m.mon.Lock()
	defer m.mon.Unlock()
	// A failure is reported and retried.
	_ = m.checkpoint.Save()
	m.mon.Go(func() { m.enforcer.Run(ctx) })
	m.mon.Go(func() { m.checkpoint.Run(ctx) })
	m.mon.Go(func() { m.housekeeping(ctx) })
	m.queue.Start(kubelet.SyncPods, kubelet.RetryResizes)
	m.redialDirectPlugins()
	close(m.started)
}

func (m *Manager) reportRecovery() {
	switch {
	case m.recovery == nil:
	case errors.Is(m.recovery.Cause, state.ErrForeign):
		m.notifier.Node(v1.EventTypeNormal, notify.Migrated, fmt.Sprintf("The checkpoint was %v. It is kept as %s, and grants are rebuilt from the plugins", m.recovery.Cause, m.recovery.Backup))
	default:
		m.notifier.Node(v1.EventTypeWarning, notify.SetAside, fmt.Sprintf("The checkpoint cannot be used: %s. It is kept as %s, and grants are rebuilt from the plugins", answer.Text(m.recovery.Cause.Error()), m.recovery.Backup))
	}
}

func (m *Manager) housekeeping(ctx context.Context) {
	for round := 1; monitor.Sleep(ctx, m.config.Settings.ReconcilePeriod, nil); round++ {
		m.sweeper.FindExisting(ctx)
		m.mon.Locked(func() {
			for _, pl := range m.store.Plugins() {
				m.store.FindOrphans(pl)
			}
			m.store.ExpireSupplies()
			m.store.RetireImported()
			m.mon.Progress()
		})
		m.sweeper.ReleaseDeleted(ctx)
		m.sweeper.VacateDeparted(ctx)
		if round%auditEvery == 0 {
			m.machine.Refresh()
			m.enforcer.Audit()
		}
	}
}

// View is the plugins' part of pod-resources at one moment. It is never changed.
type View = view.View

// View returns what plugins have last said. It calls none of them.
func (m *Manager) View() *View {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.views.Get(m.store)
}

// Status describes the manager's state for an operator.
func (m *Manager) Status() *podresourcesapi.GetStatusResponse {
	m.mon.Lock()
	defer m.mon.Unlock()
	status := view.Status(m.store, m.endpoints)
	status.TopologyPolicy, status.TopologyScope = m.config.TopologyPolicy, m.config.TopologyScope
	return status
}

// Explain says how the pods of a name were placed, or why they were not. An empty namespace stands for all.
func (m *Manager) Explain(namespace, name string) []*podresourcesapi.Explanation {
	m.mon.Lock()
	defer m.mon.Unlock()
	return view.Explain(m.store, &m.notifier.Decisions, m.topology, namespace, name)
}
