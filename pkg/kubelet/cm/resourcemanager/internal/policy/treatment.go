// Package policy decides who is exempt, who waits, who fails and who starts
// without a grant. Each decision is a function of plain facts.
package policy

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// FailurePolicy says what happens to a new pod while a plugin that it needs is down.
type FailurePolicy string

// The failure policies. A resource that has none has Wait.
const (
	Wait   FailurePolicy = "Wait"
	Reject FailurePolicy = "Reject"
	Ignore FailurePolicy = "Ignore"
)

// Treatment is what becomes of one pod when one plugin lets it down. The later in the list, the more lenient.
type Treatment int

const (
	// FailsInOutage fails a new pod.
	FailsInOutage Treatment = iota
	// WaitsInOutage holds back the pod's containers.
	WaitsInOutage
	// StartsInOutage starts them without the grant.
	StartsInOutage
	// StartsIfRefused starts them also if Allocate refuses.
	StartsIfRefused
	// Exempt neither waits nor fails, whatever happens.
	Exempt
)

// Treat returns the treatment of a pod with these needs, for a resource with this failure policy.
func Treat(pod *v1.Pod, needs []request.Need, resource string, policy FailurePolicy) Treatment {
	level := pod.Annotations[pluginapi.AnnotationQoSLevel]
	requested := slices.DeleteFunc(request.Of(needs, resource), func(need request.Need) bool { return !need.Requested && len(need.Devices) == 0 })
	// The kubelet can run a container without a plugin for cpu or memory, and repair it later.
	repairable := hasCpuset(resource) || !slices.ContainsFunc(requested, func(need request.Need) bool { return !hasCpuset(need.Name) })
	switch {
	// A plugin or a control plane that runs as a pod must not wait for itself.
	case NeverFails(pod), request.IsDaemonSetPod(pod) && len(requested) == 0:
		return Exempt
	case policy == Ignore && (level == "" || level == pluginapi.QoSLevelShared):
		return StartsIfRefused
	// The way to the API server, and so to the plugin's own pod, may lead through a static pod.
	case IsStatic(pod) && repairable && level != pluginapi.QoSLevelDedicated:
		return StartsInOutage
	// Nothing replaces a static pod that has failed.
	case policy == Reject && !IsStatic(pod):
		return FailsInOutage
	}
	return WaitsInOutage
}

// Optional reports whether the pod may start without a plugin that is down.
func (t Treatment) Optional() bool { return t >= StartsInOutage }

// Tolerates reports whether a pod that never ran may start in spite of a failure.
func (t Treatment) Tolerates(cause record.Cause) bool {
	switch cause {
	case record.Outage, record.NoCheckpoint:
		return t >= StartsInOutage
	case record.AllocateRefused:
		return t >= StartsIfRefused
	}
	return t == Exempt
}

// NeverFails reports whether a pod is Exempt for every resource.
func NeverFails(pod *v1.Pod) bool {
	// Not IsCriticalPod, which would take in every static pod.
	class := pod.Spec.PriorityClassName
	return class == scheduling.SystemNodeCritical || class == scheduling.SystemClusterCritical || SkipsAdmission(pod)
}

// SkipsAdmission reports whether a pod asks that no plugin be called to admit it.
func SkipsAdmission(pod *v1.Pod) bool {
	return pod.Annotations[pluginapi.AnnotationSkipAdmission] == "true"
}

// IsStatic reports whether a pod comes from a file or a URL.
func IsStatic(pod *v1.Pod) bool {
	// The kubelet writes this annotation on every pod, over any that its author gave.
	source := pod.Annotations["kubernetes.io/config.source"]
	return source != "" && source != "api"
}

func hasCpuset(resource string) bool { return cpusetOf(resource) != "" }
