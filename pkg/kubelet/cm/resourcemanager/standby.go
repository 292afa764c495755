package resourcemanager

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// reservedProperties is Config.ReservedProperties. Its methods say why a plugin must stand by, or return "".
type reservedProperties map[string]string

// forResource covers the resources that the static managers allocate themselves.
func (r reservedProperties) forResource(resource string) string {
	switch name := v1.ResourceName(resource); {
	case name == v1.ResourceCPU:
		return r.forProperty(pluginapi.PropertyCpusetCpus)
	case name == v1.ResourceMemory || v1helper.IsHugePageResourceName(name):
		return r.forProperty(pluginapi.PropertyCpusetMems)
	}
	return ""
}

// forEntries covers any other plugin, once an answer shows what it sets.
func (r reservedProperties) forEntries(entries map[string]state.Entry) string {
	for _, name := range sortedKeys(entries) {
		if why := r.forProperty(entries[name].Property); why != "" && entries[name].Value != "" {
			return why
		}
	}
	return ""
}

func (r reservedProperties) forProperty(property string) string {
	if r[property] == "" {
		return ""
	}
	return fmt.Sprintf("the kubelet's %s sets %s", r[property], property)
}

func (m *Manager) reserved() reservedProperties { return m.config.ReservedProperties }

// standByLocked takes a plugin out of use, and has it release all that it holds.
func (m *Manager) standByLocked(pl *plugin, why string) {
	pl.standingBy = why
	m.nodeEvent(v1.EventTypeWarning, eventStandingBy, fmt.Sprintf("Resource plugin %q stands by and allocates nothing, because %s. Turn that manager off for the plugin to take over", pl.name, why))
	m.changedLocked()
	for _, p := range m.pods {
		if h := p.holds[pl.name]; h != nil {
			h.afterVersion = m.version
			m.queueReleaseLocked(p, pl.name)
		}
		delete(p.setbacks, pl.name)
		maps.DeleteFunc(p.grants, func(s slot, _ *grant) bool { return s.resource == pl.name })
	}
	m.invalidateViewLocked()
	m.recomputeNeedsLocked()
	m.retryNowLocked()
}

// standByAtStart covers a static manager that was turned on since the checkpoint was written.
func (m *Manager) standByAtStart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pods {
		for s, g := range p.grants {
			if why := m.reserved().forEntries(g.Entries); why != "" {
				m.plugins[s.resource].standingBy = why
			}
		}
	}
	for _, name := range sortedKeys(m.plugins) {
		if pl := m.plugins[name]; pl.standingBy != "" {
			m.standByLocked(pl, pl.standingBy)
		}
	}
}
