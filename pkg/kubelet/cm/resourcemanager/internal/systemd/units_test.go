package systemd

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"testing"

	systemddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
)

// fakeUnit holds the properties of the one unit that a fake systemd has.
type fakeUnit map[string]any

func (fakeUnit) Connected() bool { return true }

func (u fakeUnit) GetUnitTypePropertyContext(_ context.Context, _, _, name string) (*systemddbus.Property, error) {
	if u[name] == nil {
		return nil, dbus.Error{Name: "org.freedesktop.DBus.Error.UnknownProperty"}
	}
	return &systemddbus.Property{Name: name, Value: dbus.MakeVariant(u[name])}, nil
}

func (u fakeUnit) SetUnitPropertiesContext(_ context.Context, _ string, _ bool, properties ...systemddbus.Property) error {
	for _, property := range properties {
		u[property.Name] = property.Value.Value()
	}
	return nil
}

func correct(t *testing.T, cgroupName string, unit fakeUnit, wanted cgroup.Values) []Correction {
	pod := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(pod, cgroupName), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(pod, "cgroup.controllers"), nil, 0o600))
	units := NewUnits(func(context.Context) (Connection, error) {
		require.NotNil(t, unit, "systemd is not to be asked")
		return unit, nil
	})
	corrections, err := units.Correct(t.Context(), cgroup.Mounts{"cpuset": pod}.Find(pod, "fab"), wanted)
	require.NoError(t, err)
	return corrections
}

func TestCorrectsWhatRuntimesGetWrong(t *testing.T) {
	unit := fakeUnit{"AllowedCPUs": []byte{0x0f, 0}, "AllowedMemoryNodes": []byte{2, 0, 0, 0}, "CPUQuotaPerSecUSec": uint64(184467440740000)}
	wanted := cgroup.Values{"CpusetCpus": "8-11", "CpusetMems": "1", "CpuQuota": "-1"}
	corrections := correct(t, "fab.scope", unit, wanted)
	require.Len(t, corrections, 2)
	assert.Contains(t, corrections[0].String(), "fab.scope had AllowedCPUs=0-3 in place of 8-11. runc before 1.1.6")
	assert.Equal(t, fakeUnit{"AllowedCPUs": []byte{0, 0x0f}, "AllowedMemoryNodes": []byte{2, 0, 0, 0}, "CPUQuotaPerSecUSec": uint64(math.MaxUint64)}, unit)
	assert.Empty(t, correct(t, "fab.scope", unit, wanted))
}

func TestLeavesAloneWhatIsNotThere(t *testing.T) {
	wanted := cgroup.Values{"CpusetCpus": "8-11"}
	assert.Empty(t, correct(t, "fab", nil, wanted), "the cgroupfs driver")
	assert.Empty(t, correct(t, "fab.scope", fakeUnit{}, wanted), "an old systemd")
}

func TestGivesAUnitTheFilesThatAReloadWouldReset(t *testing.T) {
	unit := fakeUnit{"IOWeight": uint64(math.MaxUint64), "MemoryHigh": uint64(4096), "CPUWeight": uint64(20), "TasksMax": uint64(7)}
	wanted := cgroup.Values{"Unified/io.weight": "300\n8:0 50", "Unified/memory.high": "max", "Unified/cpu.idle": "1", "Unified/pids.max": "7"}
	assert.Len(t, correct(t, "fab.scope", unit, wanted), 3)
	assert.Equal(t, fakeUnit{"IOWeight": uint64(300), "MemoryHigh": uint64(math.MaxUint64), "CPUWeight": uint64(0), "TasksMax": uint64(7)}, unit)
	assert.Empty(t, correct(t, "fab.scope", nil, cgroup.Values{"Unified/io.max": "8:0 wbps=5"}), "systemd leaves that alone")
}
