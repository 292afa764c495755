package resourcemanager

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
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
		if g := p.Grant(record.Slot{Container: container, Resource: pl.Name}); g.Usable() {
			for _, name := range sortedKeys(g.Entries) {
				entries = append(entries, g.Entries[name])
			}
		}
	}
	return entries
}

// PreCreate puts the plugins' cgroup values in a container's configuration.
func (m *Manager) PreCreate(spec *v1.Pod, container string, resources *runtimeapi.LinuxContainerResources) error {
	m.mon.Lock()
	defer m.mon.Unlock()
	p, err := m.queue.MayStart(spec.UID, container)
	if err != nil {
		return err
	}
	p.Create(container)
	values := p.Values(container, (*record.Grant).Usable)
	values.ApplyTo(resources)
	if values[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
		// The pod's cgroup is older than a grant that the pod had to wait for.
		m.mon.Unlocked(func() { err = m.kubelet.SyncPodQuota(spec) })
	}
	return err
}

// PreStart calls the plugins that want to know of a container's start.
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
		if e == nil || !pl.Options.PreStart || !p.Grant(record.Slot{Container: container, Resource: pl.Name}).Usable() {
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
	return nil
}

// Started is called after the runtime was asked to start a container.
func (m *Manager) Started(containerID string) { m.enforcer.Started(containerID) }

// Update sends the kubelet's own update of a container, as in a resize, with
// the plugins' values in place of the kubelet's.
func (m *Manager) Update(containerID string, resources *runtimeapi.LinuxContainerResources, send func() error) error {
	if key, found := m.enforcer.Lookup(containerID); found && resources != nil {
		// The kubelet's update leaves cpusets alone, and only the enforcer knows which are current.
		m.valuesOf(key, record.AnyGrant).Select(func(property string) bool { return !cgroup.IsCpuset(property) }).ApplyTo(resources)
	}
	return m.enforcer.Overwrite(containerID, send)
}

// LiftsQuota reports whether a plugin has taken the CFS quota off a container
// of the pod, which only works if the pod's cgroup has none either.
func (m *Manager) LiftsQuota(uid types.UID) bool {
	m.mon.Lock()
	defer m.mon.Unlock()
	if p := m.store.Pod(uid); p != nil {
		for s := range p.Grants() {
			if p.Values(s.Container, record.AnyGrant)[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
				return true
			}
		}
	}
	return false
}

// Sets reports whether a container's value for a property is a plugin's, and so
// says nothing about its requests and limits. It can be called before Start.
func (m *Manager) Sets(uid types.UID, container, property string) bool {
	return m.valuesOf(enforcer.Key{Pod: uid, Container: container}, record.AnyGrant)[property] != ""
}

// SetsCPUShares is Sets for the CPU shares.
func (m *Manager) SetsCPUShares(uid types.UID, container string) bool {
	return m.Sets(uid, container, pluginapi.PropertyCPUShares)
}

func (m *Manager) valuesOf(key enforcer.Key, include func(*record.Grant) bool) cgroup.Values {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.store.Pod(key.Pod).Values(key.Container, include)
}

func (m *Manager) enforcerHooks() enforcer.Hooks {
	warn := func(key enforcer.Key, reason, message string) {
		m.mon.Lock()
		defer m.mon.Unlock()
		if p := m.store.Pod(key.Pod); p != nil {
			m.notifier.Pod(p, reason+key.Container, reason, fmt.Sprintf("Container %q: %s", key.Container, message))
		}
	}
	return enforcer.Hooks{
		Wanted: func(key enforcer.Key) cgroup.Values {
			return m.valuesOf(key, (*record.Grant).Enforced)
		},
		PodCgroupDir: func(uid types.UID) string {
			if spec := m.specOf(uid); spec != nil {
				return m.kubelet.PodCgroupDir(spec)
			}
			return ""
		},
		SyncPodQuota: func(uid types.UID) error {
			if spec := m.specOf(uid); spec != nil {
				return m.kubelet.SyncPodQuota(spec)
			}
			return nil
		},
		Failed: func(key enforcer.Key, err error) {
			warn(key, notify.UpdateFailed, "the runtime did not apply the plugins' values: "+answer.Text(err.Error()))
		},
		Drifted: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, notify.Repaired, fmt.Sprintf("something else has changed %v to %v; repairing it", wanted, found))
		},
		UnitCorrected: func(correction systemd.Correction) {
			m.notifier.Node(v1.EventTypeWarning, notify.UnitCorrected, fmt.Sprintf("The container runtime gives systemd wrong values: %v. The kubelet corrects each unit; upgrade the runtime", correction))
		},
		Contested: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, notify.Contested, fmt.Sprintf("something else, such as an NRI plugin, keeps changing %v to %v; repairing it less and less often", wanted, found))
		},
	}
}
