package resourcemanager

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/queue"
)

// ErrInfeasible begins the error of a resize that no later try would get through.
var ErrInfeasible = policy.ErrInfeasible

// ErrResizeUnderWay defers a resize that plugins have yet to answer.
var ErrResizeUnderWay = queue.ErrResizeUnderWay

// CheckResizable returns ErrInfeasible if a resize changes a resource that is set as not resizable. It calls no plugin.
func (m *Manager) CheckResizable(spec *v1.Pod) error {
	m.mon.Lock()
	defer m.mon.Unlock()
	p := m.store.Pod(spec.UID)
	if p.Spec() == nil {
		return nil
	}
	for _, need := range m.queue.ChangedNeeds(p, spec) {
		if slices.Contains(m.config.Settings.NonResizable, need.Resource) {
			err := fmt.Errorf("%w: %s is not resizable on this node (qosResourceManagerNonResizableResources)", ErrInfeasible, need.Resource)
			m.notifier.Resized(p, err)
			return err
		}
	}
	return nil
}

// Resize gets a pod its new grants, or says why the resize is deferred or infeasible.
// It must be the last step of the resize's admission. If it fails, the old grants
// stay in force, and the manager calls RetryResizes when it is worth asking again.
func (m *Manager) Resize(ctx context.Context, spec *v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, admissionBudget)
	defer cancel()
	m.sweeper.ReleaseDeleted(ctx)
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.queue.Resize(ctx, spec)
}
