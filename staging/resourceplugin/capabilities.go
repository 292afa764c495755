package resourceplugin

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/metadata"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// Capability is something that not every kubelet can do.
type Capability string

// The capabilities.
const (
	// CgroupFiles is setting [Allocation.Unified]. It also takes a node with cgroup v2.
	CgroupFiles Capability = "CgroupFiles"
	// GuaranteedDaemonSets is heeding the field of that name in [Plugin].
	GuaranteedDaemonSets Capability = "GuaranteedDaemonSets"
)

// prerequisite is a word that the kubelet must have sent, and what its absence means.
type prerequisite struct{ word, otherwise string }

var prerequisites = map[Capability][]prerequisite{
	CgroupFiles: {
		{extension.CapabilityUnified, "it is from before plugins could set cgroup v2 files, and must be upgraded"},
		{extension.CapabilityCgroupV2, "its node runs cgroup v1, and cgroup v2 files need cgroup v2"},
	},
	GuaranteedDaemonSets: {
		{extension.CapabilityGuaranteedDaemonSets, "it never tells plugins of DaemonSet pods' cpu and memory, and must be upgraded"},
	},
}

// lacking says why the kubelet that is calling lacks one of the capabilities, if it does.
func lacking(ctx context.Context, needs ...Capability) error {
	words := metadata.ValueFromIncomingContext(ctx, extension.CapabilitiesMetadata)
	for _, need := range needs {
		if prerequisites[need] == nil {
			return fmt.Errorf("the plugin needs %q, which is not a capability", need)
		}
		for _, p := range prerequisites[need] {
			if !slices.Contains(words, p.word) {
				return fmt.Errorf("this kubelet lacks the capability %s: %s", need, p.otherwise)
			}
		}
	}
	return nil
}

// capabilitiesOf returns those of the kubelet that is calling.
func capabilitiesOf(ctx context.Context) (all []Capability) {
	for capability := range prerequisites {
		if lacking(ctx, capability) == nil {
			all = append(all, capability)
		}
	}
	slices.Sort(all)
	return all
}
