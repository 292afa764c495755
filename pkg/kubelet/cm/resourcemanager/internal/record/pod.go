// Package record is what the manager knows about a pod: where it is in its life,
// what it needs, what plugins have granted it, and which may hold something for it.
//
// Phases change only through the transitions here, which docs/architecture.md
// draws. The package has no lock, no I/O and no clock.
package record

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Phase is whether the kubelet has the pod.
type Phase int

const (
	// Found is a pod that the checkpoint, the runtime or a plugin speaks of, and the kubelet has yet to admit.
	Found Phase = iota
	// Admitted is a pod that the kubelet runs, or is about to.
	Admitted
	// Deleted is a pod that is no longer active, and whose containers may still run.
	Deleted
	// Ended is a pod of which only releases remain. The same UID may be admitted again.
	Ended
)

// Progress is how far a pod has come. The further, the more the manager protects it.
type Progress int

const (
	// New is a pod that this kubelet process was the first to see.
	New Progress = iota
	// Readmitted is a pod that was admitted before, so no outage may fail it.
	Readmitted
	// Started is a pod that has had a container, which may use what plugins hold. It is never failed.
	Started
	// Initialized is a pod whose init containers are done, and need nothing more.
	Initialized
)

// Pod is one pod's record.
type Pod struct {
	UID             types.UID
	Namespace, Name string
	// Level is the pod's QoS level, if it has one.
	Level string
	// FoundAt and UsedAt are the ticks at which the record was made, and the kubelet last asked about the pod.
	FoundAt, UsedAt uint64
	// Affinity is what later allocations must align with, by container.
	Affinity map[string]numa.Hint
	Wishes   Wishes
	// Failures holds why the pod got nothing from a plugin, by resource.
	Failures map[string]*Failure
	// Retry spaces out the pod's attempts.
	Retry Backoff

	phase    Phase
	progress Progress
	spec     *v1.Pod
	needs    []request.Need
	// running lists the containers that the runtime showed before there was a spec to look them up in.
	running []string
	// ephemeral lists the containers that were created without being in the spec.
	ephemeral []string
	// inherited holds the cpusets of containers that were found running with none from a plugin.
	inherited map[string]state.Cpusets
	attempt   *attempt
	grants    map[Slot]*Grant
	holds     map[string]*Hold
	intents   map[string]uint64
}

// attempt is what a record knows of an attempt that is under way.
type attempt struct {
	needs     []request.Need
	abandoned bool
}

// NewPod returns the record of a pod that is Found and New.
func NewPod(uid types.UID, tick uint64) *Pod {
	return &Pod{UID: uid, FoundAt: tick, Affinity: map[string]numa.Hint{}, Failures: map[string]*Failure{}, grants: map[Slot]*Grant{}, holds: map[string]*Hold{}}
}

// Phase returns the pod's phase.
func (p *Pod) Phase() Phase { return p.phase }

// Reached reports whether the pod has come at least this far.
func (p *Pod) Reached(progress Progress) bool { return p.progress >= progress }

// Spec returns the pod with its allocated resources, or nil before admission, after the end, or with no record.
func (p *Pod) Spec() *v1.Pod {
	if p == nil {
		return nil
	}
	return p.spec
}

// Needs returns what the spec calls for.
func (p *Pod) Needs() []request.Need { return p.needs }

// Admit makes the pod Admitted, with a new spec if it already was.
func (p *Pod) Admit(spec *v1.Pod, rules request.Rules, tick uint64) {
	p.phase, p.spec, p.Namespace, p.Name, p.UsedAt = Admitted, spec, spec.Namespace, spec.Name, tick
	p.Level = spec.Annotations[pluginapi.AnnotationQoSLevel]
	for _, container := range p.running {
		p.Create(container)
	}
	p.running = nil
	p.SetRules(rules)
}

// SetRules works out the pod's needs again.
func (p *Pod) SetRules(rules request.Rules) {
	if p.spec != nil {
		// Only a pod that can't be refused gets this far with one resource under two names.
		p.needs, _ = rules.Needs(p.spec)
	}
}

// SetActive moves the pod to Deleted if it is not among the kubelet's active pods, and back if it is.
func (p *Pod) SetActive(active bool) {
	switch {
	case p.phase == Ended:
	case !active:
		p.phase = Deleted
	case p.spec == nil:
		p.phase = Found
	default:
		p.phase = Admitted
	}
}

// End releases all of the pod's holds, and forgets the rest. The checkpoint has that from version on.
func (p *Pod) End(version uint64) {
	for resource := range p.holds {
		p.Release(resource, version)
	}
	if p.attempt != nil {
		p.attempt.abandoned = true
	}
	p.phase, p.progress, p.spec, p.needs, p.running, p.Retry = Ended, New, nil, nil, nil, Backoff{}
	p.ephemeral, p.inherited = nil, nil
	clear(p.grants)
	clear(p.Affinity)
	clear(p.Failures)
}

// Find makes an Ended pod Found, when the runtime or a plugin turns out to have it still.
func (p *Pod) Find() {
	if p.phase == Ended {
		p.phase = Found
	}
}

// Gone reports whether the record can be dropped.
func (p *Pod) Gone() bool { return p.phase == Ended && len(p.holds) == 0 && p.attempt == nil }

// Advance moves the progress of a pod that has not ended forward, never back.
func (p *Pod) Advance(progress Progress) {
	if p.phase != Ended {
		p.progress = max(p.progress, progress)
	}
}

// Create notes that a container is being created, or was found running.
func (p *Pod) Create(container string) {
	p.Advance(Started)
	delete(p.inherited, container)
	switch {
	case p.phase == Ended:
	case p.spec == nil:
		p.running = append(p.running, container)
	case hasContainer(p.spec.Spec.Containers, container):
		p.Advance(Initialized)
	case p.IsEphemeral(container) && !slices.Contains(p.ephemeral, container):
		p.ephemeral = append(p.ephemeral, container)
	}
}

// StartOver takes an Initialized pod back to Started, if the container that is
// about to run is an init container. It reports whether it did.
func (p *Pod) StartOver(container string) bool {
	again := p.progress == Initialized && slices.ContainsFunc(request.Containers(p.spec), func(c request.Container) bool {
		return c.Name == container && c.Type == pluginapi.ContainerType_INIT
	})
	if again {
		p.progress = Started
	}
	return again
}

// BeginAttempt notes that plugins are being asked for these needs.
func (p *Pod) BeginAttempt(needs []request.Need) { p.attempt = &attempt{needs: needs} }

// EndAttempt notes that they no longer are.
func (p *Pod) EndAttempt() { p.attempt = nil }

// InAttempt reports whether an attempt is under way.
func (p *Pod) InAttempt() bool { return p.attempt != nil }

// Asking returns the needs that the attempt under way is for.
func (p *Pod) Asking() []request.Need {
	if p.attempt == nil {
		return nil
	}
	return p.attempt.needs
}

// AttemptAbandoned reports whether the pod has ended since its attempt began, even if it has come back.
func (p *Pod) AttemptAbandoned() bool { return p.attempt != nil && p.attempt.abandoned }

// Unmet lists the needs that call for an attempt.
func (p *Pod) Unmet() []request.Need {
	var unmet []request.Need
	for _, need := range p.needs {
		if g := p.grants[SlotOf(need)]; (need.Vacates || !g.settled() || !g.Size.Matches(need.Size)) && p.StillNeeds(need) {
			unmet = append(unmet, need)
		}
	}
	return unmet
}

// Lacks reports whether one of the unmet needs is for a resource.
func (p *Pod) Lacks(resource string) bool { return len(request.Of(p.Unmet(), resource)) > 0 }

// StillNeeds is false for the need of an init container that is done.
func (p *Pod) StillNeeds(need request.Need) bool {
	return p.progress != Initialized || need.Container.Type != pluginapi.ContainerType_INIT
}

// Finished reports whether a container is an init container that is done.
func (p *Pod) Finished(container string) bool {
	return slices.ContainsFunc(p.needs, func(need request.Need) bool { return need.Container.Name == container && !p.StillNeeds(need) })
}

// IsEphemeral reports whether a container is missing from the spec and has no grant, as one added for debugging.
func (p *Pod) IsEphemeral(container string) bool {
	return p.spec != nil && !p.inSpec(container) && !slices.Contains(p.Departed(), container)
}

// StandIn returns the container whose CPUs one gets: the main one for an ephemeral container, and otherwise itself.
func (p *Pod) StandIn(container string) string {
	if p.IsEphemeral(container) {
		return request.MainContainer(p.spec)
	}
	return container
}

// Ephemeral lists the ephemeral containers that have been created.
func (p *Pod) Ephemeral() []string { return p.ephemeral }

func (p *Pod) inSpec(container string) bool {
	return hasContainer(p.spec.Spec.Containers, container) || hasContainer(p.spec.Spec.InitContainers, container)
}

func hasContainer(containers []v1.Container, name string) bool {
	return slices.ContainsFunc(containers, func(c v1.Container) bool { return c.Name == name })
}
