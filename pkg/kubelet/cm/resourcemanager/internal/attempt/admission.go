package attempt

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// admissionPhase is how far the kubelet has come with admitting a pod.
type admissionPhase int

const (
	// merging lasts while the topology manager goes through the pod's containers.
	merging admissionPhase = iota
	// merged means that it has been through all of them, or has refused the pod.
	merged
	// finished means that the affinity that it chose is saved.
	finished
)

// Admission is where a pod's attempt meets the topology manager. The attempt
// offers a step's hints, and the topology manager takes them and gives its
// verdict. Steps are keyed by container name, or by "" for the whole pod.
type Admission struct {
	*Runner
	pod  *record.Pod
	spec *v1.Pod
	// budget ends when the kubelet can wait no longer.
	budget context.Context
	// underWay reports whether the pod's attempt is worth waiting for.
	underWay func() bool

	phase admissionPhase
	// detached means that the pod is left to the queue, and no more offers are taken.
	detached bool
	offers   map[string]map[string][]numa.Hint
	verdicts map[string]*align.Verdict
	// taken is the step whose hints are being merged.
	taken *string
	// affinity is the topology manager's latest choice, by container.
	affinity map[string]numa.Hint
}

// NewAdmission returns the Admission of a pod. One that is detached waits for no plugin.
func (r *Runner) NewAdmission(budget context.Context, p *record.Pod, detached bool, underWay func() bool) *Admission {
	return &Admission{
		Runner: r, pod: p, spec: p.Spec(), budget: budget, underWay: underWay, phase: merging, detached: detached,
		offers: map[string]map[string][]numa.Hint{}, verdicts: map[string]*align.Verdict{}, affinity: map[string]numa.Hint{},
	}
}

// Run calls topologyAdmit, which calls Hints and Aligned, and waits for the pod's attempt.
func (ad *Admission) Run(topologyAdmit func() *policy.Rejection) (rejection *policy.Rejection) {
	defer func() { ad.phase = finished }()
	ad.mon.Unlocked(func() { rejection = topologyAdmit() })
	ad.phase = merged
	if rejection != nil {
		if rejection.Reason != policy.ReasonUnaligned || ad.taken == nil || len(ad.offers[*ad.taken]) == 0 {
			return rejection
		}
		ad.verdicts[*ad.taken] = &align.Verdict{}
	}
	ad.taken = nil
	ad.mon.Progress()
	ad.await(func() bool { return false })

	// Hints that led to no grant must neither refuse the pod nor bind it. Without
	// them the topology manager chooses what devices and its own managers need.
	influenced := slices.ContainsFunc(slices.Collect(maps.Keys(ad.verdicts)), func(key string) bool { return len(ad.offers[key]) > 0 })
	if influenced && len(ad.pod.Unmet()) > 0 {
		clear(ad.affinity)
		ad.mon.Unlocked(func() { rejection = topologyAdmit() })
	}
	// The topology manager forgets its choice when a container stops.
	for container, affinity := range ad.affinity {
		if rejection == nil && ad.pod.Spec() != nil && affinity.Mask != 0 && ad.pod.Affinity[container].Mask == 0 {
			ad.pod.Affinity[container] = affinity
			ad.checkpoint.Changed()
		}
	}
	return rejection
}

// await waits for a condition, for as long as the pod's attempt is making timely
// progress. Once it has given up, it does not wait again.
func (ad *Admission) await(done func() bool) bool {
	ad.HoldSyncLoop(ad.budget, func() bool { return ad.detached || done() || !ad.underWay() })
	ad.detached = ad.detached || !done()
	return !ad.detached
}

// Hints gives the topology manager a step's hints, if they come in time.
func (ad *Admission) Hints(container string) map[string][]numa.Hint {
	beforeMain := slices.ContainsFunc(request.Containers(ad.spec), func(c request.Container) bool { return c.Name == container && c.BeforeMain })
	if beforeMain || !ad.await(func() bool { return ad.offers[container] != nil }) {
		return nil
	}
	ad.taken = &container
	return ad.offers[container]
}

// Aligned takes the topology manager's choice for a container.
func (ad *Admission) Aligned(container string, affinity numa.Hint) {
	ad.affinity[container] = ad.topology.Narrow(affinity)
	if ad.taken != nil {
		ad.verdicts[*ad.taken], ad.taken = &align.Verdict{Affinity: affinity, Admit: true}, nil
	}
	ad.mon.Progress()
}

// consult offers a step's hints to the topology manager, and returns its verdict.
// Without one, it returns when the affinity to merge with is known.
func (ad *Admission) consult(container request.Container, hints map[string][]numa.Hint) *align.Verdict {
	ad.offers[container.Name] = hints
	ad.mon.Progress()
	if len(hints) == 0 {
		return nil
	}
	decided := func() bool {
		_, visited := ad.affinity[container.Name]
		return ad.verdicts[container.Name] != nil || container.BeforeMain && visited
	}
	ad.mon.Await(ad.mon.Context(), func() bool { return decided() || ad.phase >= merged })
	if !decided() {
		ad.detached = true
		ad.mon.Progress()
		ad.mon.Await(ad.mon.Context(), func() bool { return ad.phase == finished })
	}
	return ad.verdicts[container.Name]
}
