package notify

import (
	"errors"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Aligned logs the plugins' hints for a container, or with no name for the whole pod, and what they merged to.
func (n *Notifier) Aligned(p *record.Pod, container string, hints map[string][]numa.Hint, affinity numa.Hint, err error) {
	n.Log(p).V(4).Info("Merged hints", "containerName", container, "hints", hints, "affinity", affinity, "admit", err == nil)
}

// Merged remembers a choice of NUMA nodes, and reports one that is away from the pod's devices.
func (n *Notifier) Merged(p *record.Pod, merge explain.Merge) {
	n.Decisions.Merged(p.UID, merge)
	if entries := n.Decisions.Entries(p.UID); merge.Admit && !merge.Near.Beside(merge.Affinity.Mask) {
		n.Pod(p, NotAligned, NotAligned, explain.Sentence(entries[len(entries)-1].String()))
	}
}

// Granted logs a grant that is on disk.
func (n *Notifier) Granted(p *record.Pod, s record.Slot, g *record.Grant) {
	n.Log(p).V(2).Info("Granted a resource", "containerName", s.Container, "resourceName", s.Resource, "request", g.Size.Quantity, "numaNodes", g.Hint.Mask.String(), "cgroup", g.Values())
}

// Waits reports why a pod's containers are held back, once for each cause.
func (n *Notifier) Waits(p *record.Pod, resource, why string) {
	if n.warn(p, resource, Waiting, "Waiting for a grant: "+why) {
		n.Log(p).Info("Pod waits for a grant", "resourceName", resource, "cause", why)
	}
}

// StartsWithout reports why a pod goes on without a grant, once for each cause.
func (n *Notifier) StartsWithout(p *record.Pod, resource, why string) {
	if n.warn(p, resource, Ignored, "Going on without a grant: "+why) {
		n.Log(p).Info("Pod goes on without a grant", "resourceName", resource, "cause", why)
	}
}

// Refused reports that a pod fails. During admission the kubelet records the event itself.
func (n *Notifier) Refused(p *record.Pod, rejection *policy.Rejection, inAdmission bool) {
	n.Log(p).Info("Refused a pod", "reason", rejection.Reason, "cause", rejection.Message)
	n.Decisions.Refused(p, *rejection)
	if inAdmission {
		countWarning(rejection.Reason)
	} else {
		n.warn(p, rejection.Reason, rejection.Reason, rejection.Message)
	}
}

// Resized logs the end of a resize that concerned a plugin.
func (n *Notifier) Resized(p *record.Pod, err error) {
	switch {
	case err == nil:
		n.Log(p).V(2).Info("Resized a pod")
	case errors.Is(err, policy.ErrInfeasible):
		n.Log(p).V(2).Info("Refused a resize", "cause", err.Error())
	default:
		n.Log(p).V(2).Info("Deferred a resize", "cause", err.Error())
	}
}

// Released logs that a plugin has confirmed a release.
func (n *Notifier) Released(p *record.Pod, resource string) {
	n.Log(p).V(2).Info("Released a resource", "resourceName", resource)
}
