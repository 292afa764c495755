package cgroup

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func findV2(t *testing.T, tree files) *Container {
	tree["cgroup.controllers"] = "cpu io memory"
	return find(t, tree)
}

func TestTheRuntimeGetsWhatTheKernelWillTake(t *testing.T) {
	r := &runtimeapi.LinuxContainerResources{CpuQuota: 20000, CpuShares: 512}
	Values{"Unified/cpu.max.burst": "50000", "Unified/cpu.idle": "1", "Unified/io.max": "8:0 wbps=5\n8:16 wbps=6"}.ApplyTo(r)
	assert.Equal(t, files{"cpu.max.burst": "20000", "cpu.idle": "1", "io.max": "8:0 wbps=5"}, r.Unified)
	assert.Zero(t, r.CpuShares)
}

func TestCredit(t *testing.T) {
	for _, tc := range []struct {
		file, stored, want string
		visible, credited  bool
	}{
		{"io.max", "8:0 wbps=5", "8:0 wbps=5\n8:16 wbps=6", false, true},
		{"io.max", "8:0 wbps=5", "8:16 wbps=6", true, true},
		{"io.max", "8:0 wbps=5", "8:16 wbps=6", false, false},
		{"io.max", "8:0 wbps=5", "8:0 wbps=6", true, false},
		{"pids.max", "", "5", true, false},
		{"cpu.idle", "0", "1", true, true},
		{"cpu.idle", "1", "0", true, false},
	} {
		property := "Unified/" + tc.file
		stored := Values{property: tc.stored}
		stored.Credit(Values{property: tc.want}, tc.visible)
		assert.Equal(t, tc.credited, stored[property] == tc.want, tc)
	}
}

func TestFilesAreCompletedOnCrunsScope(t *testing.T) {
	c := findV2(t, files{"fab.scope/io.weight": "default 100", "fab.scope/container/io.weight": "default 300"})
	wanted := Values{"Unified/io.weight": "300", "Unified/io.latency": "8:0 target=5"}
	found, err := c.Read(wanted)
	require.NoError(t, err)
	assert.Equal(t, Values{"Unified/io.weight": "100"}, found)

	require.NoError(t, c.WriteFiles(wanted))
	found, err = c.Read(wanted)
	require.NoError(t, err)
	assert.Equal(t, Values{"Unified/io.weight": "300"}, found)
}

func TestSuspendIdle(t *testing.T) {
	for _, tc := range []struct {
		was, asked   string
		failed, idle bool
	}{
		{was: "1", idle: true},
		{was: "1", asked: "0"},
		{was: "1", asked: "0", failed: true, idle: true},
		{was: "0", asked: "1", idle: true},
		{was: "0", asked: "1", failed: true},
	} {
		c := findV2(t, files{"fab/cpu.idle": tc.was})
		update := &runtimeapi.LinuxContainerResources{Unified: files{"cpu.idle": tc.asked}}
		resume, err := c.SuspendIdle(update)
		require.NoError(t, err)
		assert.False(t, c.Idle() || MakesIdle(update), tc)
		require.NoError(t, resume(tc.failed))
		assert.Equal(t, tc.idle, c.Idle(), tc)
	}
}

func TestABurstMakesWayForALowerQuota(t *testing.T) {
	c := findV2(t, files{"fab/cpu.max.burst": "50000"})
	update := &runtimeapi.LinuxContainerResources{CpuQuota: 20000}
	require.NoError(t, c.LowerBurst(update))
	found, err := c.Read(Values{burstProperty: "50000"})
	require.NoError(t, err)
	assert.Equal(t, []string{"20000", "20000"}, []string{found[burstProperty], update.Unified[burstFile]})
}
