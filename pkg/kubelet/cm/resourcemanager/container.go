package resourcemanager

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// errNotAdmitted is for a container whose pod was released after its creation began.
var errNotAdmitted = errors.New("the pod's resources have been released")

// Entries returns what plugins give a container, for its envs, annotations,
// mounts and devices. It fails while the container has to wait.
func (m *Manager) Entries(spec *v1.Pod, container string) ([]state.Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rejection := m.rejections[spec.UID].Rejection; rejection != nil {
		return nil, errors.New(rejection.Message)
	}
	p := m.pods[spec.UID]
	if p == nil || p.spec == nil {
		// The kubelet skips admission for a static pod that returns while it is still terminating.
		p = m.trackLocked(spec)
		p.restored = true
		m.progressLocked()
	}
	if p.initialized && slices.ContainsFunc(request.Containers(p.spec), func(c request.Container) bool {
		return c.Name == container && c.Type == pluginapi.ContainerType_INIT
	}) {
		// The pod starts over.
		p.initialized = false
		m.refreshLocked(p)
		m.progressLocked()
	}
	if _, err := m.clearedLocked(spec.UID, container); err != nil {
		return nil, err
	}
	var entries []state.Entry
	for _, resource := range sortedKeys(m.plugins) {
		if g := p.grants[slot{container, resource}]; g.usable() {
			for _, name := range sortedKeys(g.Entries) {
				entries = append(entries, g.Entries[name])
			}
		}
	}
	return entries, nil
}

// clearedLocked returns a container's pod if the container may start.
func (m *Manager) clearedLocked(uid types.UID, container string) (*pod, error) {
	p := m.pods[uid]
	if p == nil || p.spec == nil {
		return nil, errNotAdmitted
	}
	p.usedAt = m.tickLocked()
	m.reportSetbacksLocked(p)
	if err := m.obstacleLocked(p, container); err != nil {
		p.blocked.Insert(container)
		return nil, fmt.Errorf("waiting for an allocation: %w", err)
	}
	return p, nil
}

// PreCreate puts the plugins' cgroup values in a container's configuration.
func (m *Manager) PreCreate(spec *v1.Pod, container string, resources *runtimeapi.LinuxContainerResources) error {
	m.mu.Lock()
	p, err := m.clearedLocked(spec.UID, container)
	if err != nil {
		m.mu.Unlock()
		return err
	}
	p.ran, p.initialized = true, p.initialized || p.isAppContainer(container)
	values := p.values(container, (*grant).usable)
	m.mu.Unlock()

	values.ApplyTo(resources)
	if values[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
		// The pod's cgroup is older than a grant that the pod had to wait for.
		return m.kubelet.SyncPodQuota(spec)
	}
	return nil
}

// PreStart calls the plugins that want to know of a container's start.
func (m *Manager) PreStart(spec *v1.Pod, container, containerID string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, err := m.clearedLocked(spec.UID, container)
	if err != nil {
		return err
	}
	m.enforcer.Created(enforcer.Key{Pod: spec.UID, Container: container}, containerID)
	for _, resource := range sortedKeys(m.plugins) {
		pl := m.plugins[resource]
		if pl == nil || pl.endpoint == nil || !pl.Options.PreStart || !p.grants[slot{container, resource}].usable() {
			continue
		}
		e, optional := pl.endpoint, m.optionalLocked(p, resource)
		m.unlocked(func() { err = e.PreStart(m.ctx, spec, container) })
		switch {
		case err != nil && !optional:
			return err
		case err != nil:
			m.podEventLocked(p, resource, eventIgnored, "Starting regardless: "+err.Error())
		}
		// The call can take long enough for the grant or the next plugin to be gone.
		if p, err = m.clearedLocked(spec.UID, container); err != nil {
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
		m.valuesOf(key, anyGrant).Select(func(property string) bool { return !cgroup.IsCpuset(property) }).ApplyTo(resources)
	}
	return m.enforcer.Overwrite(containerID, send)
}

// LiftsQuota reports whether a plugin has taken the CFS quota off a container
// of the pod, which only works if the pod's cgroup has none either.
func (m *Manager) LiftsQuota(uid types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pods[uid]; p != nil {
		for s := range p.grants {
			if p.values(s.container, anyGrant)[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
				return true
			}
		}
	}
	return false
}

// SetsCPUShares reports whether a container's CPU shares are a plugin's, and so
// say nothing about its request. It can be called before Start.
func (m *Manager) SetsCPUShares(uid types.UID, container string) bool {
	return m.valuesOf(enforcer.Key{Pod: uid, Container: container}, anyGrant)[pluginapi.PropertyCPUShares] != ""
}

func anyGrant(*grant) bool { return true }

func (m *Manager) valuesOf(key enforcer.Key, include func(*grant) bool) cgroup.Values {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pods[key.Pod]; p != nil {
		return p.values(key.Container, include)
	}
	return nil
}

func (m *Manager) specOf(uid types.UID) *v1.Pod {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pods[uid]; p != nil {
		return p.spec
	}
	return nil
}

func (m *Manager) enforcerHooks() enforcer.Hooks {
	warn := func(key enforcer.Key, reason, message string) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if p := m.pods[key.Pod]; p != nil {
			m.podEventLocked(p, reason+key.Container, reason, fmt.Sprintf("Container %q: %s", key.Container, message))
		}
	}
	return enforcer.Hooks{
		Wanted: func(key enforcer.Key) cgroup.Values {
			return m.valuesOf(key, func(g *grant) bool { return g.usable() && g.vouched })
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
			warn(key, eventUpdateFailed, "the runtime did not apply the plugins' values: "+answer.Text(err.Error()))
		},
		Drifted: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, eventRepaired, fmt.Sprintf("something else has changed %v to %v; repairing it", wanted, found))
		},
		UnitCorrected: func(correction systemd.Correction) {
			m.nodeEvent(v1.EventTypeWarning, eventUnitCorrected, fmt.Sprintf("The container runtime gives systemd wrong values: %v. The kubelet corrects each unit; upgrade the runtime", correction))
		},
		Contested: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, eventContested, fmt.Sprintf("something else, such as an NRI plugin, keeps changing %v to %v; repairing it less and less often", wanted, found))
		},
	}
}
