// Package v1alpha1 holds the optional services that a plugin can serve beside the base protocol.
package v1alpha1

// RevisionTrailer is the gRPC trailer in which a plugin that pushes updates
// returns, in decimal, the Update.Revision that its Allocate reply reflects.
const RevisionTrailer = "resource-plugin-revision"

// PodRequestsMetadata is the gRPC metadata key that holds a marshalled PodRequests.
const PodRequestsMetadata = "resource-plugin-pod-requests-bin"

// AnnotationTopologyPolicy is a pod's request to the kubelet for a stricter topology policy than the node's.
const AnnotationTopologyPolicy = "resource-plugins.kubeletresourceplugins.github.io/topology-policy"

// AnnotationExclusiveCPUs lists, in the entry that sets CpusetCpus, the CPUs that
// the kubelet is to keep every other container off. It does not reach the container.
const AnnotationExclusiveCPUs = "resource-plugins.kubeletresourceplugins.github.io/exclusive-cpus"

// AnnotationAllocatableCPUs lists, on a NUMA node's allocatable quantity of cpu, the
// CPUs that it counts. Pod-resources shows them as its allocatable cpu_ids.
const AnnotationAllocatableCPUs = "resource-plugins.kubeletresourceplugins.github.io/allocatable-cpus"
