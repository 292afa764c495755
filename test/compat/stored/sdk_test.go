package stored

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"

	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// storedGrants starts plugins on a state folder, and returns the grants that they find.
func storedGrants(t *testing.T, stateDir string) (grants []rp.Grant) {
	// The path of t.TempDir is too long for a socket.
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(root) }()

	var plugins []rp.Plugin
	for _, resource := range []string{"cpu", "memory", nic} {
		plugins = append(plugins, rp.Plugin{
			Resource: resource,
			Zones:    func() []rp.Zone { return nil },
			Allocate: func(context.Context, rp.Request, *rp.State) (rp.Allocation, error) {
				return rp.Allocation{}, errors.ErrUnsupported
			},
		})
	}
	plugins[0].Adjust = func(state *rp.State) {
		grants = slices.Concat(state.Grants("cpu"), state.Grants("memory"), state.Grants(nic))
	}
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	server, err := rp.Start(t.Context(), rp.Options{KubeletRootDir: root, StateDir: stateDir, Logger: logger}, plugins...)
	require.NoError(t, err)
	server.Stop()
	return grants
}

func TestTheSDKsStateOpens(t *testing.T) {
	mainOf := func(uid, name string) rp.Container {
		return rp.Container{PodUID: uid, PodNamespace: "default", PodName: name, Name: "main", Type: rp.Main}
	}
	pinned, shared := mainOf(pinnedUID, "pinned"), mainOf(sharedUID, "shared")
	resized, releasing := mainOf(resizedUID, "resized"), mainOf(releasingUID, "releasing")
	bandwidth := func(quantity float64) rp.Allocation {
		return rp.Allocation{
			Amounts: []rp.Amount{{Location: rp.Location{Type: "NIC", Name: "lo"}, Quantity: quantity}},
			Envs:    nicEnvs, Annotations: nicAnnotations,
		}
	}
	want := []rp.Grant{
		{Resource: "cpu", Container: pinned, Requested: 1, Allocation: rp.Allocation{
			Amounts: []rp.Amount{{Quantity: 1}}, Cgroup: rp.Cgroup{CPUs: "1", CPUQuota: -1},
		}},
		{Resource: "cpu", Container: shared, Requested: 0.1},
		{Resource: "cpu", Container: resized, Requested: 0.5, Allocation: rp.Allocation{
			Cgroup: rp.Cgroup{CPUQuota: 50_000, CPUPeriod: 100_000}, Notes: map[string]string{"previousCPUs": "1"},
		}},
		{Resource: "cpu", Container: releasing, Requested: 0.2},
		{Resource: "memory", Container: pinned, Requested: 128 * mi, Allocation: rp.Allocation{Amounts: []rp.Amount{{Quantity: 128 * mi}}}},
		{Resource: "memory", Container: shared},
		{Resource: "memory", Container: resized, Requested: 96 * mi},
		{Resource: "memory", Container: releasing, Requested: 32 * mi},
		{Resource: nic, Container: pinned, Requested: 300, Allocation: bandwidth(300)},
		{Resource: nic, Container: releasing, Requested: 200, Allocation: bandwidth(200)},
	}

	dir := copyOf(t, "numa-plugins")
	require.Empty(t, cmp.Diff(want, storedGrants(t, dir)))
	require.Empty(t, cmp.Diff(want, storedGrants(t, dir)), "after this release has had the folder")
}
