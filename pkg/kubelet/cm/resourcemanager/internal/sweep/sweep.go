// Package sweep compares the manager's records with the runtime's containers and
// the kubelet's active pods. A Sweeper's methods take the lock themselves.
package sweep

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/queue"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
)

// Runtime is the part of the kubelet's CRI client that a Sweeper uses.
type Runtime interface {
	ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error)
	ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error)
}

// Sweeper finds pods that the manager was not told about: those that came before it, and those that have left.
type Sweeper struct {
	Monitor  *monitor.Monitor
	Store    *store.Store
	Queue    *queue.Queue
	Enforcer *enforcer.Enforcer

	Runtime      Runtime
	ActivePods   func() []*v1.Pod
	SourcesReady func() bool
}

// FindExisting learns from the runtime, once, which pods predate this kubelet process.
func (s *Sweeper) FindExisting(ctx context.Context) {
	s.Monitor.Lock()
	defer s.Monitor.Unlock()
	if s.Store.RuntimeListed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, endpoint.CallTimeout)
	defer cancel()
	var (
		sandboxes  []*runtimeapi.PodSandbox
		containers []*runtimeapi.Container
		err        error
	)
	s.Monitor.Unlocked(func() {
		if sandboxes, err = s.Runtime.ListPodSandbox(ctx, nil); err == nil {
			containers, err = s.Runtime.ListContainers(ctx, nil)
		}
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot list the runtime's pods; until that works, no pod is failed or released")
		return
	}
	for _, sandbox := range sandboxes {
		s.found(sandbox.Labels, record.Readmitted)
	}
	slices.SortFunc(containers, func(a, b *runtimeapi.Container) int { return cmp.Compare(b.CreatedAt, a.CreatedAt) })
	for _, container := range containers {
		if p, name := s.found(container.Labels, record.Started), kubelettypes.GetContainerName(container.Labels); p != nil && isLive(container) {
			p.Create(name)
			s.Enforcer.Found(enforcer.Key{Pod: p.UID, Container: name}, container.Id)
		}
	}
	s.Store.RuntimeListed = true
	for p := range s.Store.Pods() {
		s.Store.Changed(p)
	}
	s.Monitor.Progress()
}

// found returns the pod of a CRI object, or nil if that is not the kubelet's.
func (s *Sweeper) found(labels map[string]string, progress record.Progress) *record.Pod {
	uid := kubelettypes.GetPodUID(labels)
	if uid == "" {
		return nil
	}
	p := s.Store.Find(types.UID(uid))
	p.Find()
	p.Advance(progress)
	return p
}

func isLive(container *runtimeapi.Container) bool {
	return container.State != runtimeapi.ContainerState_CONTAINER_EXITED
}

// ReleaseDeleted ends the pods that are gone. It takes the word of both the pod
// sources and the runtime, because active pods are incomplete at first, and
// leave out force-deleted pods that still run.
func (s *Sweeper) ReleaseDeleted(ctx context.Context) {
	if !s.SourcesReady() {
		return
	}
	s.Monitor.Lock()
	defer s.Monitor.Unlock()
	defer s.Monitor.Progress()
	began, active := s.Monitor.Tick(), sets.New[types.UID]()
	s.Monitor.Unlocked(func() {
		for _, spec := range s.ActivePods() {
			active.Insert(spec.UID)
		}
	})
	if !s.Store.SourcesReady {
		s.Store.SourcesReady = true
		s.Queue.RetryNow()
	}
	s.Queue.PruneRejections(active, began)
	var deleted []*record.Pod
	for p := range s.Store.Pods() {
		if before := p.Phase(); p.UsedAt < began {
			if p.SetActive(active.Has(p.UID)); p.Phase() != before {
				s.Store.Changed(p)
			}
		}
		if p.Phase() == record.Deleted {
			deleted = append(deleted, p)
		}
	}
	if len(deleted) == 0 || !s.Store.RuntimeListed {
		return
	}

	containers, err := s.liveContainers(ctx)
	if err != nil {
		return
	}
	live := sets.New[types.UID]()
	for _, key := range containers {
		live.Insert(key.Pod)
	}
	for _, p := range deleted {
		if p.Phase() == record.Deleted && p.UsedAt < began && !live.Has(p.UID) {
			s.Store.End(p)
		}
	}
}

// VacateDeparted has plugins take back the grants of containers that have left their pods and have stopped.
func (s *Sweeper) VacateDeparted(ctx context.Context) {
	s.Monitor.Lock()
	defer s.Monitor.Unlock()
	began, departed := s.Monitor.Tick(), sets.New[enforcer.Key]()
	for p := range s.Store.Pods() {
		for _, container := range p.Departed() {
			departed.Insert(enforcer.Key{Pod: p.UID, Container: container})
		}
	}
	if len(departed) == 0 {
		return
	}
	containers, err := s.liveContainers(ctx)
	if err != nil {
		return
	}
	departed.Delete(containers...)
	for key := range departed {
		if p := s.Store.Pod(key.Pod); p != nil && p.UsedAt < began && !p.InAttempt() && slices.Contains(p.Departed(), key.Container) {
			p.Vacate(key.Container)
			s.Store.Changed(p)
		}
	}
	s.Monitor.Progress()
}

// liveContainers releases the lock while it asks the runtime.
func (s *Sweeper) liveContainers(ctx context.Context) (live []enforcer.Key, err error) {
	ctx, cancel := context.WithTimeout(ctx, endpoint.CallTimeout)
	defer cancel()
	var containers []*runtimeapi.Container
	s.Monitor.Unlocked(func() { containers, err = s.Runtime.ListContainers(ctx, nil) })
	if err != nil {
		klog.FromContext(s.Monitor.Context()).Error(err, "Cannot list containers, so those that are gone keep their resources for now")
		return nil, err
	}
	for _, container := range containers {
		if isLive(container) {
			live = append(live, enforcer.Key{Pod: types.UID(kubelettypes.GetPodUID(container.Labels)), Container: kubelettypes.GetContainerName(container.Labels)})
		}
	}
	return live, nil
}
