package resourcemanager

import (
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// saveDelay gathers changes that nothing waits for, such as a plugin's adjustments, into one write.
const saveDelay = time.Second

// changedLocked notes a change to the stored state.
func (m *Manager) changedLocked() {
	if m.version == m.savedVersion {
		m.unsavedSince = time.Now()
	}
	m.version++
	m.saveWanted.send()
}

func (m *Manager) saveLoop() {
	m.saveWanted.serve(m.ctx, func() {
		// If an admission writes in the meantime, what is left gets its full delay.
		for m.ctx.Err() == nil {
			m.mu.Lock()
			unsaved, wait := m.version != m.savedVersion, time.Until(m.unsavedSince.Add(saveDelay))
			m.mu.Unlock()
			switch {
			case !unsaved:
				return
			case wait > 0:
				sleep(m.ctx, wait, nil)
			default:
				// A failure is reported, and puts off the next try.
				_ = m.save()
			}
		}
	})
}

func (m *Manager) lockCheckpoint()   { m.saving <- struct{}{} }
func (m *Manager) unlockCheckpoint() { <-m.saving }

// save returns once every change so far is on disk.
func (m *Manager) save() error {
	m.lockCheckpoint()
	defer m.unlockCheckpoint()
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.writeLocked()
}

// writeLocked needs the checkpoint locked as well. It releases mu while it writes.
func (m *Manager) writeLocked() error {
	version := m.version
	if version == m.savedVersion {
		return nil
	}
	checkpoint := m.checkpointLocked()
	var (
		wrote bool
		err   error
	)
	m.unlocked(func() { wrote, err = m.writeCheckpoint(checkpoint) })
	m.unsavedSince = time.Now()
	if wrote || err != nil {
		metrics.CheckpointWrites.WithLabelValues(metrics.Result(err)).Inc()
	}
	if err != nil {
		err = fmt.Errorf("the resource plugin checkpoint cannot be written: %w", err)
		if !m.saveFailing {
			m.nodeEvent(v1.EventTypeWarning, eventWriteFailed, err.Error())
		}
		m.saveFailing = true
		return err
	}
	m.savedVersion = version
	if m.saveFailing {
		m.saveFailing = false
		m.retryNowLocked()
		m.progressLocked()
	}
	return nil
}

func (m *Manager) checkpointLocked() *state.Checkpoint {
	checkpoint := &state.Checkpoint{BootID: m.config.BootID, Resources: map[string]state.Resource{}, Pods: map[types.UID]state.Pod{}}
	for name, pl := range m.plugins {
		if pl.stored {
			checkpoint.Resources[name] = pl.Resource
		}
	}
	for uid, p := range m.pods {
		if len(p.holds) == 0 && len(p.affinity) == 0 {
			continue
		}
		stored := state.Pod{Namespace: p.namespace, Name: p.name, Containers: map[string]state.Container{}}
		for _, resource := range sortedKeys(p.holds) {
			if p.holds[resource].releasing {
				stored.Releasing = append(stored.Releasing, resource)
			} else {
				stored.Holders = append(stored.Holders, resource)
			}
		}
		for name, affinity := range p.affinity {
			stored.Containers[name] = state.Container{Affinity: affinity}
		}
		for s, g := range p.grants {
			container := stored.Containers[s.container]
			if container.Grants == nil {
				container.Grants = map[string]state.Grant{}
			}
			container.Grants[s.resource] = g.Grant
			stored.Containers[s.container] = container
		}
		checkpoint.Pods[uid] = stored
	}
	return checkpoint
}

// restore loads a checkpoint into a manager that nothing else uses yet.
func (m *Manager) restore(checkpoint *state.Checkpoint) {
	for name := range m.config.Settings.FailurePolicies {
		m.pluginLocked(name)
	}
	for name, resource := range checkpoint.Resources {
		pl := m.pluginLocked(name)
		pl.Resource, pl.stored = resource, true
	}
	for uid, stored := range checkpoint.Pods {
		p := m.podLocked(uid)
		p.namespace, p.name, p.viewStale = stored.Namespace, stored.Name, true
		p.restored = len(stored.Holders) > 0 || len(stored.Containers) > 0
		for _, resource := range slices.Concat(stored.Holders, stored.Releasing) {
			m.pluginLocked(resource)
			p.holds[resource] = &hold{}
		}
		for _, resource := range stored.Releasing {
			m.queueReleaseLocked(p, resource)
		}
		for name, container := range stored.Containers {
			if container.Affinity.Mask != 0 && m.config.NUMANodes.Contains(container.Affinity.Mask) {
				p.affinity[name] = container.Affinity
			}
			for resource, storedGrant := range container.Grants {
				// Plugins, and the machine itself, may not be what they were before a reboot.
				storedGrant.Unconfirmed = storedGrant.Unconfirmed || checkpoint.BootID != m.config.BootID
				options := m.pluginLocked(resource).Options
				p.grants[slot{name, resource}] = &grant{Grant: storedGrant, vouched: !options.Reconcile && !options.Pushes, placementsStale: storedGrant.Entries != nil}
			}
		}
	}
	m.changedLocked()
}

func (m *Manager) reportRecovery() {
	switch {
	case m.recovery == nil:
	case errors.Is(m.recovery.Cause, state.ErrForeign):
		m.nodeEvent(v1.EventTypeNormal, eventMigrated, fmt.Sprintf("The checkpoint was %v. It is kept as %s, and allocations are rebuilt from the plugins", m.recovery.Cause, m.recovery.Backup))
	default:
		m.nodeEvent(v1.EventTypeWarning, eventSetAside, fmt.Sprintf("The checkpoint cannot be used: %s. It is kept as %s, and allocations are rebuilt from the plugins", answer.Text(m.recovery.Cause.Error()), m.recovery.Backup))
	}
}
