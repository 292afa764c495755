package resourceplugin

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// Plugins compare these with ==, which a map among the fields would break.
var _ map[Cgroup]bool

func limiting(unified func(Request) map[string]string) Plugin {
	plugin := slotPlugin()
	plugin.Allocate = func(_ context.Context, request Request, _ *State) (Allocation, error) {
		return Allocation{Unified: unified(request)}, nil
	}
	return plugin
}

func TestAPluginIsToldWhatTheKubeletLacks(t *testing.T) {
	plugin := limiting(func(Request) map[string]string { return map[string]string{"pids.max": "9"} })
	plugin.Needs = []Capability{CgroupFiles}
	i := start(t, newOptions(t), plugin)
	for cause, ctx := range map[string]context.Context{
		"lacks the capability CgroupFiles: it is from before":       t.Context(),
		"lacks the capability CgroupFiles: its node runs cgroup v1": validation.Cgroups{V1: true}.WithCapabilities(t.Context()),
		"": validation.Cgroups{}.WithCapabilities(t.Context()),
	} {
		_, registering := extension.NewFeaturesClient(i.conn).GetFeatures(ctx, &extension.GetFeaturesRequest{})
		_, allocating := i.Allocate(ctx, wireRequest("a", 1))
		for _, err := range []error{registering, allocating} {
			if cause == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, cause)
			}
		}
	}
}

func TestAPluginCanDoWithoutACapability(t *testing.T) {
	i := start(t, newOptions(t), limiting(func(request Request) map[string]string {
		if !slices.Contains(request.Capabilities, CgroupFiles) {
			return nil
		}
		return map[string]string{"pids.max": "9"}
	}))
	reply, err := i.Allocate(t.Context(), wireRequest("old", 1))
	require.NoError(t, err)
	require.Len(t, reply.AllocationResult.ResourceAllocation, 1)

	reply, err = i.Allocate(validation.Cgroups{}.WithCapabilities(t.Context()), wireRequest("new", 1))
	require.NoError(t, err)
	require.Equal(t, "Unified/pids.max", reply.AllocationResult.ResourceAllocation[slots+"-pids.max"].GetOciPropertyName())
}

func TestTheKubeletCanNameAFilesFault(t *testing.T) {
	grant := Grant{Resource: "example.com/" + strings.Repeat("x", maxNameLength)}
	grant.Unified = map[string]string{"memory.zswap.writeback": "0", "memory.zswap.max": "1M"}
	values, err := validation.Machine{}.Allocation(encodeAllocation(grant))
	require.NoError(t, err)
	require.Len(t, values, 2)

	grant.Unified["../pids.max"] = "1"
	_, err = validation.Machine{}.Allocation(encodeAllocation(grant))
	require.ErrorContains(t, err, "it has a path")
}
