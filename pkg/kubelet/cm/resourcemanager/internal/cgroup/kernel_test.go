package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type files = map[string]string

// find writes files below a pod's cgroup, with every controller on one mount, and looks for container "fab".
func find(t *testing.T, tree files) *Container {
	root := t.TempDir()
	for name, text := range tree {
		path := filepath.Join(root, "pod", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
	return Mounts{"cpuset": root, "cpu": root, "memory": root}.Find(filepath.Join(root, "pod"), "fab")
}

func TestFindTellsTheContainerFromItsMonitor(t *testing.T) {
	assert.Equal(t, "crio-fab.scope", find(t, files{"crio-conmon-fab.scope/cpuset.cpus": "0-7", "crio-fab.scope/cpuset.cpus": "2-3"}).Unit())
	assert.Empty(t, find(t, files{"fab/cpuset.cpus": "2-3"}).Unit())
	assert.Nil(t, find(t, files{"other/cpuset.cpus": "2-3"}))
}

func TestRead(t *testing.T) {
	const scope, crun = "fab.scope/", "fab.scope/container/"
	for name, tc := range map[string]struct {
		v1             bool
		tree           files
		property, want string
		// found is empty if it is what is wanted.
		found string
	}{
		"cpuset":                      {tree: files{scope + "cpuset.cpus": "0-3"}, property: "CpusetCpus", want: "8-11", found: "0-3"},
		"cpuset below the scope":      {tree: files{scope + "cpuset.cpus": "8", crun + "cpuset.cpus": "9"}, property: "CpusetCpus", want: "8", found: "9"},
		"cpuset only below it":        {tree: files{scope + "cpuset.mems": "", crun + "cpuset.mems": "1"}, property: "CpusetMems", want: "1"},
		"no quota":                    {tree: files{scope + "cpu.max": "max 100000"}, property: "CpuQuota", want: "-1"},
		"quota set by hand":           {tree: files{scope + "cpu.max": "30000 100000"}, property: "CpuQuota", want: "-1", found: "30000"},
		"quota on crun's scope":       {tree: files{scope + "cpu.max": "1000 100000", crun + "cpu.max": "max 100000"}, property: "CpuQuota", want: "-1", found: "1000"},
		"quota below crun's scope":    {tree: files{scope + "cpu.max": "max 100000", crun + "cpu.max": "5000 100000"}, property: "CpuQuota", want: "-1", found: "5000"},
		"quota rounded by systemd":    {tree: files{scope + "cpu.max": "13000 100000"}, property: "CpuQuota", want: "12345"},
		"quota off by more":           {tree: files{scope + "cpu.max": "14000 100000"}, property: "CpuQuota", want: "12345", found: "14000"},
		"quota lifted":                {tree: files{scope + "cpu.max": "max 100000"}, property: "CpuQuota", want: "50000", found: "-1"},
		"period":                      {tree: files{scope + "cpu.max": "1000 100000"}, property: "CpuPeriod", want: "50000", found: "100000"},
		"period of no quota":          {tree: files{scope + "cpu.max": "max 100000"}, property: "CpuPeriod", want: "50000"},
		"weight on the line":          {tree: files{scope + "cpu.weight": "39"}, property: "CpuShares", want: "1024"},
		"weight on the curve":         {tree: files{scope + "cpu.weight": "100"}, property: "CpuShares", want: "1024"},
		"weight changed":              {tree: files{scope + "cpu.weight": "10000"}, property: "CpuShares", want: "1024", found: "262144"},
		"memory rounded to a page":    {tree: files{scope + "memory.max": "99999744"}, property: "MemoryLimitInBytes", want: "100000000"},
		"memory changed":              {tree: files{scope + "memory.max": "1048576"}, property: "MemoryLimitInBytes", want: "100000000", found: "1048576"},
		"swap counts memory too":      {tree: files{scope + "memory.max": "1048576", scope + "memory.swap.max": "1048576"}, property: "MemorySwapLimitInBytes", want: "2097152"},
		"swap forbidden":              {tree: files{scope + "memory.max": "max", scope + "memory.swap.max": "0"}, property: "MemorySwapLimitInBytes", want: "-1", found: "0"},
		"v1 quota":                    {v1: true, tree: files{"fab/cpu.cfs_quota_us": "12500", "fab/cpu.cfs_period_us": "100000"}, property: "CpuQuota", want: "12345", found: "12500"},
		"v1 shares":                   {v1: true, tree: files{"fab/cpu.shares": "2"}, property: "CpuShares", want: "1024", found: "2"},
		"v1 has no word for no limit": {v1: true, tree: files{"fab/memory.limit_in_bytes": "9223372036854771712"}, property: "MemoryLimitInBytes", want: "-1"},
	} {
		t.Run(name, func(t *testing.T) {
			if !tc.v1 {
				tc.tree["cgroup.controllers"] = "cpuset cpu memory"
			}
			found, err := find(t, tc.tree).Read(Values{tc.property: tc.want})
			require.NoError(t, err)
			if tc.found == "" {
				tc.found = tc.want
			}
			assert.Equal(t, tc.found, found[tc.property])
		})
	}
}

func TestReadLeavesOutWhatTheKernelDoesNotAccount(t *testing.T) {
	found, err := find(t, files{"fab/memory.limit_in_bytes": "1048576"}).Read(Values{"MemorySwapLimitInBytes": "2097152"})
	require.NoError(t, err)
	assert.Empty(t, found)
}
