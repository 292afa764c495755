package reporter

import (
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

// fingerprint signs the pods that the zones account for. The scheduler's cache
// takes a report only if this equals its own signature, which by default covers
// every pod object on the node that is not Pending.
func (r report) fingerprint() string {
	signed := podfingerprint.NewFingerprint(len(r.Pods))
	add := func(pod zones.PodName) { _ = signed.Add(pod.Namespace, pod.Name) } // It cannot fail.

	// A running pod counts only if the kubelet lists it. Otherwise the zones would
	// offer what it holds, and the scheduler is right to refuse them.
	for _, pod := range r.Pods {
		name := zones.PodName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
		phase, exists := r.phases[name]
		if r.phases == nil || exists && phase != v1.PodPending && !finished(phase) {
			add(name)
		}
	}
	for name, phase := range r.phases {
		if finished(phase) {
			add(name)
		}
	}
	return signed.Sign()
}

func finished(phase v1.PodPhase) bool {
	return phase == v1.PodSucceeded || phase == v1.PodFailed
}
