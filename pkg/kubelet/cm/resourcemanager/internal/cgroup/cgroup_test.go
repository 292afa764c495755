package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestMemoryLimitTakesAForbiddenSwapLimitAlong(t *testing.T) {
	for name, tc := range map[string]struct {
		swap, want int64
		values     Values
	}{
		"no swap allowed":  {swap: 100, want: 200, values: Values{"MemoryLimitInBytes": "200"}},
		"swap allowed":     {swap: 500, want: 500, values: Values{"MemoryLimitInBytes": "200"}},
		"plugin sets both": {swap: 100, want: 300, values: Values{"MemoryLimitInBytes": "200", "MemorySwapLimitInBytes": "300"}},
	} {
		resources := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 100, MemorySwapLimitInBytes: tc.swap}
		tc.values.ApplyTo(resources)
		assert.Equal(t, tc.want, resources.MemorySwapLimitInBytes, name)
	}
}

func TestReadCpusetsFindsTheContainersOwnCgroup(t *testing.T) {
	pod := t.TempDir()
	for child, cpus := range map[string]string{"crio-conmon-fab.scope": "0-7", "crio-fab.scope": "2-3"} {
		require.NoError(t, os.Mkdir(filepath.Join(pod, child), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(pod, child, "cpuset.cpus"), []byte(cpus+"\n"), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(pod, child, "cpuset.mems"), []byte("\n"), 0o600))
	}
	assert.Equal(t, Values{"CpusetCpus": "2-3", "CpusetMems": ""}, ReadCpusets(pod, "fab"))
	assert.Nil(t, ReadCpusets(pod, "other"))
}

func TestSwapLimitReplacesTheKubeletsOnCgroupV2(t *testing.T) {
	resources := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 100, Unified: map[string]string{"memory.swap.max": "0"}}
	Values{"MemorySwapLimitInBytes": "130"}.ApplyTo(resources)
	assert.Equal(t, "30", resources.Unified["memory.swap.max"])

	for swap, want := range map[string]string{"150": "50", "-1": "max"} {
		update := Values{"MemorySwapLimitInBytes": swap}.UpdateFrom(FromCRI(resources))
		assert.EqualValues(t, 100, update.MemoryLimitInBytes)
		assert.Equal(t, want, update.Unified["memory.swap.max"])
	}
}
