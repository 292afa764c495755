package policy

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	// RegistrationGrace is how long after the kubelet's start a plugin is Registering.
	RegistrationGrace = 30 * time.Second
	// StaticPodPatience is how long a static pod waits for an optional plugin that is connected.
	StaticPodPatience = 5 * time.Second
)

// Facts is how one pod stands with one plugin.
type Facts struct {
	Resource  string
	Treatment Treatment
	// Static and Started describe the pod. New means that it surely was not admitted before.
	Static, Started, New bool
	// Down, Slow and PreStart describe the plugin. Registering means that it is
	// Down only because the kubelet has just started.
	Down, Registering, Slow, PreStart bool
	// Failure is why the pod last got nothing from the plugin, if it did.
	Failure *record.Failure
}

// Action is what the queue does about one unmet need.
type Action int

const (
	// Ask has the plugin take part in the pod's next attempt.
	Ask Action = iota
	// Skip leaves it out, so that the pod's other plugins need not wait for it.
	Skip
	// Postpone makes no attempt, so that the pod holds nothing while it waits.
	Postpone
	// Fail fails the pod.
	Fail
)

// Action decides about a need. stuck says that the plugin may not be ready for a long time.
func (f Facts) Action(stuck bool) Action {
	switch {
	case f.Down && f.FailsInOutage():
		return Fail
	case f.Down && !f.Started && !f.Treatment.Optional():
		return Postpone
	case f.Down, stuck && (f.Started || f.Treatment == Exempt || f.Impatient()):
		return Skip
	}
	return Ask
}

// FailsInOutage reports whether the pod fails if the plugin is down.
func (f Facts) FailsInOutage() bool { return f.Treatment == FailsInOutage && f.New && !f.Registering }

// Impatient reports whether StaticPodPatience applies.
func (f Facts) Impatient() bool { return f.Static && f.Treatment.Optional() }

// StartsWithout reports whether the pod goes on without a plugin that has let it down.
func (f Facts) StartsWithout() bool {
	return f.Treatment.Optional() && (f.Down || f.Failure != nil && (f.Started || f.Treatment.Tolerates(f.Failure.Cause)))
}

// Why says why the pod has nothing from the plugin, or returns nil if it is only queued.
func (f Facts) Why() error {
	switch {
	case f.Down:
		return fmt.Errorf("resource plugin %q is not connected", f.Resource)
	case f.Failure != nil:
		return f.Failure.Err
	case f.Slow:
		return fmt.Errorf("resource plugin %q is slow to answer", f.Resource)
	}
	return nil
}

// Sandbox stands for the pod's sandbox where a container is named.
const Sandbox = ""

// holdsBack reports whether an unmet need is one that a container must wait for.
func (f Facts) holdsBack(container string, need request.Need) bool {
	switch {
	case f.Treatment == Exempt || f.StartsWithout():
		return false
	// A pod that never ran starts whole or not at all.
	case !f.Started:
		return true
	// One container that is refused need not cost a pod that has run the others.
	case container == Sandbox:
		return need.Container.Type == pluginapi.ContainerType_MAIN || f.Failure == nil || Reason(f.Failure.Cause) == ""
	}
	return need.Container.Name == container
}

// ErrLocating holds back a pod whose place depends on its claimed devices.
var ErrLocating = errors.New("the API server has yet to say where the pod's claimed devices are")

// Obstacle says what keeps a container or the Sandbox from starting, or returns nil.
func Obstacle(p *record.Pod, container string, facts func(p *record.Pod, resource string) Facts) error {
	if container != Sandbox {
		container = p.StandIn(container)
	}
	if p.Wishes.Locating && (len(p.Unmet()) > 0 || align.Binds(&p.Wishes)) {
		return ErrLocating
	}
	var queued error
	for _, need := range p.Unmet() {
		f := facts(p, need.Resource)
		// A resize that is not through leaves the container as it was.
		if g := p.Grant(record.SlotOf(need)).InForce(); !f.holdsBack(container, need) || g != nil && g.Phase() == record.Unsettled {
			continue
		}
		if err := f.Why(); err != nil {
			return err
		}
		queued = cmp.Or(queued, fmt.Errorf("resource plugin %q has yet to allocate for the pod", need.Resource))
	}
	if queued != nil {
		return queued
	}
	for _, need := range p.Needs() {
		if f := facts(p, need.Resource); need.Container.Name == container && f.PreStart && f.Down && !f.Treatment.Optional() {
			return f.Why()
		}
	}
	return nil
}
