package resourcemanager

import (
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
)

// Idle reports whether the manager has applied the plugins' pushes up to these revisions,
// and has nothing left to do before a timer ends. It lets a test of a plugin go on without sleeping.
func (m *Manager) Idle(revisions map[string]uint64) bool {
	var idle bool
	m.mon.Locked(func() {
		idle = m.queue.Idle()
		for resource, revision := range revisions {
			pl := m.store.Plugin(resource)
			idle = idle && pl != nil && pl.Streaming() && pl.Report.Revision >= revision && !m.releaseDue(pl)
		}
	})
	return idle && m.enforcer.Idle()
}

func (m *Manager) releaseDue(pl *store.Plugin) bool {
	for p := range m.store.Pods() {
		if h := p.Hold(pl.Name); h.Ending() && !h.Retry.Until.After(time.Now()) {
			return true
		}
	}
	return false
}

// Wait blocks until the manager has stopped, once the context of Start has ended.
func (m *Manager) Wait() {
	// Whatever still held the lock has now started all that it ever will.
	m.mon.Locked(func() {})
	m.mon.Wait()
	m.endpoints.Wait()
}
