package resourcemanager

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
)

const (
	// auditEvery is how many reconcile periods pass between checks for drift.
	auditEvery = 20
	// podUIDLabel and containerNameLabel are how the kubelet marks its CRI objects.
	podUIDLabel        = "io.kubernetes.pod.uid"
	containerNameLabel = "io.kubernetes.container.name"
)

func (m *Manager) sweepLoop() {
	for round := 1; sleep(m.ctx, m.config.Settings.ReconcilePeriod, nil); round++ {
		m.findSurvivors(m.ctx)
		m.mu.Lock()
		for _, pl := range m.plugins {
			m.findStraysLocked(pl)
		}
		m.expireSuppliesLocked()
		m.retireImportedLocked()
		m.progressLocked()
		m.mu.Unlock()
		m.sweep(m.ctx)
		if round%auditEvery == 0 {
			m.enforcer.Audit()
		}
	}
}

// findSurvivors learns from the runtime, once, which pods predate this kubelet process.
func (m *Manager) findSurvivors(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.listed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, endpoint.CallTimeout)
	defer cancel()
	var (
		sandboxes  []*runtimeapi.PodSandbox
		containers []*runtimeapi.Container
		err        error
	)
	m.unlocked(func() {
		if sandboxes, err = m.kubelet.Runtime.ListPodSandbox(ctx, nil); err == nil {
			containers, err = m.kubelet.Runtime.ListContainers(ctx, nil)
		}
	})
	if err != nil {
		m.logger.Error(err, "Cannot list the runtime's pods; until that works, no pod is failed or released")
		return
	}
	survivor := func(labels map[string]string) *pod {
		p := m.podLocked(types.UID(labels[podUIDLabel]))
		p.restored, p.ended = true, false
		return p
	}
	for _, sandbox := range sandboxes {
		survivor(sandbox.Labels)
	}
	slices.SortFunc(containers, func(a, b *runtimeapi.Container) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	for _, container := range containers {
		p, name := survivor(container.Labels), container.Labels[containerNameLabel]
		p.ran = true
		if isLive(container) {
			p.survivors = append(p.survivors, name)
			m.enforcer.Found(enforcer.Key{Pod: p.uid, Container: name}, container.Id)
		}
	}
	// Those without the label are not the kubelet's.
	delete(m.pods, "")
	m.enforcer.Forget("")
	m.listed = true
	for _, p := range m.pods {
		p.noteSurvivors()
		m.refreshLocked(p)
	}
	m.progressLocked()
}

func isLive(container *runtimeapi.Container) bool {
	return container.State != runtimeapi.ContainerState_CONTAINER_EXITED
}

// findStraysLocked records what a plugin lists without the manager knowing that
// it is held: after a lost checkpoint, or an Allocate that outlived its release.
func (m *Manager) findStraysLocked(pl *plugin) {
	// A poll from before a release still lists that pod.
	if pl.report == nil || !pl.report.pushed && pl.report.began < pl.releasedAt {
		return
	}
	for key := range pl.report.containers {
		p := m.podLocked(key.Pod)
		if p.holds[pl.name] != nil || p.attempt != nil {
			continue
		}
		p.holds[pl.name], p.ended = &hold{}, false
		m.changedLocked()
		if pl.standingBy != "" {
			m.queueReleaseLocked(p, pl.name)
		} else if p.spec != nil {
			m.releaseUnusedLocked(p)
		}
	}
}

// sweep releases pods that are gone without the manager having been told. It
// takes the word of both the pod sources and the runtime, because active pods
// are incomplete at first, and leave out force-deleted pods that still run.
func (m *Manager) sweep(ctx context.Context) {
	if !m.kubelet.SourcesReady() {
		return
	}
	began := m.tick()
	active := sets.New[types.UID]()
	for _, spec := range m.kubelet.ActivePods() {
		active.Insert(spec.UID)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.progressLocked()
	if !m.sourcesReady {
		m.sourcesReady = true
		m.retryNowLocked()
	}
	maps.DeleteFunc(m.rejections, func(uid types.UID, r lateRejection) bool { return !active.Has(uid) && r.at < began })
	var gone []*pod
	for uid, p := range m.pods {
		if p.usedAt < began {
			p.leaving = !p.ended && !active.Has(uid)
		}
		if p.leaving {
			gone = append(gone, p)
		}
	}
	if len(gone) == 0 || !m.listed {
		return
	}

	ctx, cancel := context.WithTimeout(ctx, endpoint.CallTimeout)
	defer cancel()
	var (
		containers []*runtimeapi.Container
		err        error
	)
	m.unlocked(func() { containers, err = m.kubelet.Runtime.ListContainers(ctx, nil) })
	if err != nil {
		m.logger.Error(err, "Cannot list containers, so deleted pods keep their resources for now")
		return
	}
	live := sets.New[types.UID]()
	for _, container := range containers {
		if isLive(container) {
			live.Insert(types.UID(container.Labels[podUIDLabel]))
		}
	}
	for _, p := range gone {
		if p.leaving && p.usedAt < began && !live.Has(p.uid) {
			m.endLocked(p)
		}
	}
}
