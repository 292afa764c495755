// Package v1alpha1 is the resource plugin protocol, as Katalyst's plugins speak it.
package v1alpha1

const (
	// Version is the protocol version that a plugin registers with.
	Version = "v1alpha1"
	// PluginType is the type that a plugin gives the kubelet's plugin watcher.
	PluginType = "ResourcePlugin"
)

// The values of ResourceAllocationInfo.OciPropertyName.
const (
	PropertyCpusetCpus             = "CpusetCpus"
	PropertyCpusetMems             = "CpusetMems"
	PropertyCPUPeriod              = "CpuPeriod"
	PropertyCPUQuota               = "CpuQuota"
	PropertyCPUShares              = "CpuShares"
	PropertyMemoryLimitInBytes     = "MemoryLimitInBytes"
	PropertyMemorySwapLimitInBytes = "MemorySwapLimitInBytes"
	// PropertyOomScoreAdj takes effect only when a container is created.
	PropertyOomScoreAdj = "OomScoreAdj"
	// PropertyUnifiedPrefix and the name of a cgroup v2 file make a property, as in "Unified/pids.max".
	PropertyUnifiedPrefix = "Unified/"
)

// The pod labels and annotations that the protocol gives a meaning.
const (
	// LabelPodRole is sent as ResourceRequest.PodRole.
	LabelPodRole = "katalyst.kubewharf.io/pod_role"
	// AnnotationPodType is sent as ResourceRequest.PodType.
	AnnotationPodType = "katalyst.kubewharf.io/pod_type"
	// AnnotationQoSLevel holds one of the QoSLevel values.
	AnnotationQoSLevel = "katalyst.kubewharf.io/qos_level"
	// AnnotationSkipAdmission, when "true", keeps a pod from waiting for a plugin or failing for one.
	AnnotationSkipAdmission = "katalyst.kubewharf.io/skip_qrm_admit"
	// AnnotationMainContainer names the MAIN container.
	AnnotationMainContainer = "kubernetes.io/main-container-name"
	// AnnotationResizing is set to "true" by the kubelet in the requests of an in-place resize.
	AnnotationResizing = "pod.kubernetes.io/inplace-update-resizing"
	// AnnotationPodTotal is set by the kubelet in requests for cpu and memory under
	// those names. It holds the whole pod's requests of both, as a ResourceList in JSON.
	AnnotationPodTotal = "pod.kubernetes.io/pod-aggregated-requests"
)

// The values of AnnotationQoSLevel.
const (
	QoSLevelDedicated = "dedicated_cores"
	QoSLevelShared    = "shared_cores"
	QoSLevelReclaimed = "reclaimed_cores"
	QoSLevelSystem    = "system_cores"
)
