package validation

import (
	"context"

	"google.golang.org/grpc/metadata"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// WithCapabilities returns a context whose calls tell a plugin what it may answer with these cgroups.
func (c Cgroups) WithCapabilities(ctx context.Context) context.Context {
	ctx = metadata.AppendToOutgoingContext(ctx, extension.CapabilitiesMetadata, extension.CapabilityUnified)
	if !c.V1 {
		ctx = metadata.AppendToOutgoingContext(ctx, extension.CapabilitiesMetadata, extension.CapabilityCgroupV2)
	}
	return ctx
}
