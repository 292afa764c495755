package validation

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// settingFiles takes pairs of a file and a value, and names the entries e0, e1 and so on.
func settingFiles(pairs ...string) *api.ResourceAllocation {
	entries := map[string]*api.ResourceAllocationInfo{}
	for i := 0; i < len(pairs); i += 2 {
		entries[fmt.Sprint("e", i/2)] = &api.ResourceAllocationInfo{OciPropertyName: "Unified/" + pairs[i], AllocationResult: pairs[i+1]}
	}
	return &api.ResourceAllocation{ResourceAllocation: entries}
}

func TestFilesAreCanonicalAndZeroIsAValue(t *testing.T) {
	values, err := Machine{}.Allocation(settingFiles("memory.high", "1K", "cpu.idle", "0", "pids.max", ""))
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"e0": "1024", "e1": "0"}, values)
}

func TestInvalidFilesNameTheCause(t *testing.T) {
	v1, v2 := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(v2, "cgroup.controllers"), []byte("cpu pids\n"), 0o600))
	var many []string
	for i := range maxFiles + 1 {
		many = append(many, fmt.Sprint("cpu.file", i), "1")
	}
	for _, tc := range []struct {
		mount, cause string
		pairs        []string
	}{
		{v1, `e0: property "Unified/pids.max": it needs cgroup v2, and the node runs cgroup v1`, []string{"pids.max", "9"}},
		{v2, "no io controller, only cpu, pids", []string{"io.weight", "9"}},
		{v2, "cgroup.* files", []string{"cgroup.kill", "1"}},
		{v2, "CpuQuota", []string{"cpu.max", ""}},
		{v2, `Unified/pids.max: "many": want a whole number`, []string{"pids.max", "many"}},
		{v2, "to both 1 and 2", []string{"pids.max", "1", "pids.max", "2"}},
		{v2, "25 cgroup files exceed the limit of 24", many},
	} {
		_, err := Machine{Cgroups: CgroupsAt(tc.mount)}.Allocation(settingFiles(tc.pairs...))
		assert.ErrorContains(t, err, tc.cause)
	}
}
