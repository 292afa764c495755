package resourcemanager

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Entries returns what plugins give a container, for its envs, annotations,
// mounts and devices. It fails while the container has to wait.
func (m *Manager) Entries(spec *v1.Pod, container string) ([]state.Entry, error) {
	m.mon.Lock()
	defer m.mon.Unlock()
	if err := m.ensureAdmitted(spec); err != nil {
		return nil, err
	}
	if p := m.store.Pod(spec.UID); p.StartOver(container) {
		m.store.Changed(p)
		m.mon.Progress()
	}
	p, err := m.queue.MayStart(spec.UID, container)
	if err != nil {
		return nil, err
	}
	entries := m.entriesOf(p, container)
	return entries, m.assignMissingDevices(p, container)
}

// ensureAdmitted fails for a pod that has been rejected, and gives any other a record.
func (m *Manager) ensureAdmitted(spec *v1.Pod) error {
	if rejection := m.queue.Rejected(spec.UID); rejection != nil {
		return errors.New(rejection.Message)
	}
	if p := m.store.Pod(spec.UID); p.Spec() == nil {
		// The kubelet skips admission for a static pod that returns while it is still terminating.
		m.store.Admit(spec, record.Readmitted)
		m.mon.Progress()
	}
	return nil
}

func (m *Manager) entriesOf(p *record.Pod, container string) (entries []state.Entry) {
	for _, pl := range m.store.Plugins() {
		if g := p.Grant(record.Slot{Container: container, Resource: pl.Name}).InForce(); g.Usable() {
			for _, name := range sortedKeys(g.Entries) {
				entries = append(entries, g.Entries[name])
			}
		}
	}
	return entries
}

// PreCreate puts the plugins' cgroup values in a container's configuration, once
// other containers have left its exclusive CPUs.
func (m *Manager) PreCreate(spec *v1.Pod, container string, resources *runtimeapi.LinuxContainerResources) error {
	// The runtime may refuse a CPU that has gone offline since a plugin last spoke.
	m.machine.Refresh()
	m.mon.Lock()
	defer m.mon.Unlock()
	p, rule, err := m.awaitCPUs(spec.UID, container)
	if err != nil {
		return err
	}
	p.Create(container)
	// Its inherited CPUs are no longer its own.
	m.store.Changed(p)
	values := m.store.Values(p, container, (*record.Grant).Usable)
	values[pluginapi.PropertyCpusetCpus] = rule.Birth()
	values.ApplyTo(resources)
	m.enforcer.Creating(enforcer.Key{Pod: spec.UID, Container: container}, values, resources)
	if values[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
		// The pod's cgroup is older than a grant that the pod had to wait for.
		m.mon.Unlocked(func() { err = m.kubelet.SyncPodQuota(spec) })
	}
	return err
}

// awaitCPUs returns what decides the CPUs of a container that may start on them.
func (m *Manager) awaitCPUs(uid types.UID, container string) (*record.Pod, exclusive.Rule, error) {
	var cleared cpumask.Set
	for {
		p, err := m.queue.MayStart(uid, container)
		if err != nil {
			return nil, exclusive.Rule{}, err
		}
		rule := m.store.CPURule(uid, container, (*record.Grant).Usable)
		if rule.Own.IsSubsetOf(cleared) {
			return p, rule, nil
		}
		var crowd fence.Crowd
		m.mon.Unlocked(func() {
			crowd = m.enforcer.AwaitCPUs(m.mon.Context(), enforcer.Key{Pod: uid, Container: container}, rule)
		})
		if crowd.Rival {
			return nil, rule, errors.New(m.describe(crowd))
		}
		cleared = rule.Own
	}
}

// PreStart calls the plugins that want to know of a container's start. If it succeeds, Started must follow.
func (m *Manager) PreStart(spec *v1.Pod, container, containerID string) error {
	m.mon.Lock()
	defer m.mon.Unlock()
	p, err := m.queue.MayStart(spec.UID, container)
	if err != nil {
		return err
	}
	m.enforcer.Created(enforcer.Key{Pod: spec.UID, Container: container}, containerID)
	for _, pl := range m.store.Plugins() {
		e := pl.Endpoint()
		if e == nil || !pl.Options.PreStart || !p.Grant(record.Slot{Container: container, Resource: pl.Name}).InForce().Usable() {
			continue
		}
		optional := m.store.Facts(p, pl.Name).Treatment.Optional()
		m.mon.Unlocked(func() { err = e.PreStart(m.mon.Context(), spec, container) })
		switch {
		case err != nil && !optional:
			return err
		case err != nil && p.Spec() != nil:
			m.notifier.Pod(p, pl.Name, notify.Ignored, "Starting regardless: "+err.Error())
		}
		// The call can take long enough for the grant or the next plugin to be gone.
		if p, err = m.queue.MayStart(spec.UID, container); err != nil {
			return err
		}
	}
	var crowd fence.Crowd
	m.mon.Unlocked(func() { crowd, err = m.enforcer.Starting(m.mon.Context(), containerID) })
	if crowd.Rival {
		return errors.New(m.describe(crowd))
	}
	return err
}

// Started is called after the runtime was asked to start a container.
func (m *Manager) Started(containerID string) { m.enforcer.Started(containerID) }

// Update sends the kubelet's own update of a container, as in a resize, with
// the plugins' values in place of the kubelet's.
func (m *Manager) Update(containerID string, resources *runtimeapi.LinuxContainerResources, send func() error) error {
	if key, found := m.enforcer.Lookup(containerID); found && resources != nil {
		// Only the enforcer knows which cpusets are current.
		m.valuesOf(key).Select(func(property string) bool { return !cgroup.IsCpuset(property) }).ApplyTo(resources)
	}
	return m.enforcer.Overwrite(m.mon.Context(), containerID, resources, send)
}

// LiftsQuota reports whether a plugin has taken the CFS quota off a container
// of the pod, which only works if the pod's cgroup has none either. It is false
// if the pod could then use more than its pod-level limit.
func (m *Manager) LiftsQuota(uid types.UID) bool {
	m.mon.Lock()
	defer m.mon.Unlock()
	p := m.store.Pod(uid)
	return p != nil && m.store.LiftsQuota(p)
}

// Sets reports whether a container's value for a property is a plugin's, and so
// says nothing about its requests and limits. It can be called before Start.
func (m *Manager) Sets(uid types.UID, container, property string) bool {
	values := m.valuesOf(enforcer.Key{Pod: uid, Container: container})
	return values[property] != "" || property == pluginapi.PropertyCPUShares && values.Idle()
}

// SetsCPUShares is Sets for the CPU shares.
func (m *Manager) SetsCPUShares(uid types.UID, container string) bool {
	return m.Sets(uid, container, pluginapi.PropertyCPUShares)
}

func (m *Manager) valuesOf(key enforcer.Key) cgroup.Values {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.store.Pod(key.Pod).Values(key.Container, record.AnyGrant)
}
