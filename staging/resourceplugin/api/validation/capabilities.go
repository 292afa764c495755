package validation

import (
	"context"

	"google.golang.org/grpc/metadata"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// WithCapabilities returns a context whose calls tell a plugin what a kubelet with these cgroups can do.
func (c Cgroups) WithCapabilities(ctx context.Context) context.Context {
	const key = extension.CapabilitiesMetadata
	pairs := []string{key, extension.CapabilityUnified, key, extension.CapabilityGuaranteedDaemonSets}
	if !c.V1 {
		pairs = append(pairs, key, extension.CapabilityCgroupV2)
	}
	return metadata.AppendToOutgoingContext(ctx, pairs...)
}
