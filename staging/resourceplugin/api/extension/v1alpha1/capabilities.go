package v1alpha1

// CapabilitiesMetadata is the gRPC metadata key under which the kubelet says what it
// can do, with one value for each capability. Every call but WatchUpdates has it.
// A kubelet that sends none has none of them.
const CapabilitiesMetadata = "resource-plugin-capabilities"

// The values of CapabilitiesMetadata.
const (
	// CapabilityUnified means that the kubelet knows the properties that begin with "Unified/".
	CapabilityUnified = "unified-properties"
	// CapabilityCgroupV2 means that its node runs cgroup v2.
	CapabilityCgroupV2 = "cgroup-v2"
	// CapabilityGuaranteedDaemonSets means that it heeds the feature guaranteed_daemon_sets.
	CapabilityGuaranteedDaemonSets = "guaranteed-daemon-sets"
)
