package attempt

import (
	"fmt"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// vacate takes back what containers had that have left the pod. RemovePod would take
// the others' too, so each is resized to nothing.
func (a *Attempt) vacate() {
	for _, need := range a.plan.Needs {
		pl := a.plugin(need.Resource)
		if !need.Vacates || !a.active(pl) {
			continue
		}
		var err error
		r := request.Request{Pod: a.spec, Need: need, Resizing: true}
		a.call(pl, endpoint.MethodAllocate, func(e *endpoint.Endpoint) { _, err = e.Allocate(a.mon.Context(), r, numa.Hint{Preferred: true}) })
		switch {
		case err == nil:
		case endpoint.KindOf(err) == endpoint.Outage:
			a.callFailed(pl, r, record.AllocateRefused, err)
			continue
		case endpoint.KindOf(err) == endpoint.Refusal:
			a.notifier.Pod(a.pod, need.Container.Name+"/"+pl.Name, notify.Ignored, fmt.Sprintf("What removed container %q had may stay taken until the pod ends: %v", need.Container.Name, err))
		}
		a.store.Vacated(a.pod, pl, need.Container.Name)
		a.outcome.Granted++
	}
}
