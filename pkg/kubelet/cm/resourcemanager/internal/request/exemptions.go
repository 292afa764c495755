package request

import (
	"slices"

	v1 "k8s.io/api/core/v1"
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

// Ignorable reports whether the Ignore failure policy can apply to a pod.
func Ignorable(pod *v1.Pod) bool {
	level := pod.Annotations[pluginapi.AnnotationQoSLevel]
	return level == "" || level == pluginapi.QoSLevelShared
}
