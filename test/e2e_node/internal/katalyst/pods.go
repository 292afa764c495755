package katalyst

import (
	v1 "k8s.io/api/core/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// MemoryEnhancement is the annotation that asks for NUMA binding.
const MemoryEnhancement = "katalyst.kubewharf.io/memory_enhancement"

// AtLevel gives a pod a QoS level.
func AtLevel(level string, pod *v1.Pod) *v1.Pod {
	pod.Annotations[pluginapi.AnnotationQoSLevel] = level
	return pod
}

// Bound gives a pod CPUs of its own, and binds it to their NUMA nodes.
func Bound(pod *v1.Pod) *v1.Pod {
	pod.Annotations[MemoryEnhancement] = `{"numa_binding": "true"}`
	return AtLevel(pluginapi.QoSLevelDedicated, pod)
}
