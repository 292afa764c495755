package request

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// SkipsAdmission reports whether a pod asks that no plugin be called to admit it.
func SkipsAdmission(pod *v1.Pod) bool {
	return pod.Annotations[pluginapi.AnnotationSkipAdmission] == "true"
}

// Exempt reports whether a pod neither waits nor fails for a resource, so that
// a plugin or a control plane that runs as a pod cannot wait for itself.
func Exempt(pod *v1.Pod, needs []Need, resource string) bool {
	return NeverFails(pod) || isDaemonSetPod(pod) && !slices.ContainsFunc(needs, func(n Need) bool { return n.Resource == resource && n.Requested })
}

// NeverFails reports whether a pod is Exempt for every resource.
func NeverFails(pod *v1.Pod) bool {
	// Not IsCriticalPod, which would take in every static pod.
	class := pod.Spec.PriorityClassName
	return class == scheduling.SystemNodeCritical || class == scheduling.SystemClusterCritical || SkipsAdmission(pod)
}

// IsStatic reports whether a pod comes from a file or URL, and so is never replaced if it fails.
func IsStatic(pod *v1.Pod) bool {
	// The kubelet writes this annotation on every pod, over any that its author gave.
	source := pod.Annotations["kubernetes.io/config.source"]
	return source != "" && source != "api"
}

// StartsInOutage reports whether a pod starts without a plugin that is away,
// whatever the failure policy. The way to the API server, and so to the plugin's
// own pod, may lead through a static pod.
func StartsInOutage(pod *v1.Pod, needs []Need, resource string) bool {
	if !IsStatic(pod) || pod.Annotations[pluginapi.AnnotationQoSLevel] == pluginapi.QoSLevelDedicated {
		return false
	}
	return isCPUOrMemory(resource) || !slices.ContainsFunc(needs, func(n Need) bool { return n.Resource == resource && n.Requested && !isCPUOrMemory(n.Name) })
}

func isCPUOrMemory(resource string) bool {
	name := v1.ResourceName(resource)
	return name == v1.ResourceCPU || name == v1.ResourceMemory || v1helper.IsHugePageResourceName(name)
}

// Ignorable reports whether the Ignore failure policy can apply to a pod.
func Ignorable(pod *v1.Pod) bool {
	level := pod.Annotations[pluginapi.AnnotationQoSLevel]
	return level == "" || level == pluginapi.QoSLevelShared
}
