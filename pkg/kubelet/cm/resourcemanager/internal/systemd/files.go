package systemd

import (
	"math"
	"strconv"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
)

// numberFiles lists the cgroup v2 files that systemd writes from a unit's number, even if it was
// given none. Runtimes pass on only some, and are not at fault for that.
var numberFiles = []struct {
	file     cgroupfile.File
	property string
}{
	{"io.weight", "IOWeight"},
	{"memory.high", "MemoryHigh"},
	{"memory.low", "MemoryLow"},
	{"memory.min", "MemoryMin"},
	{"memory.zswap.max", "MemoryZSwapMax"},
	{"pids.max", "TasksMax"},
}

// fileSettings lists what keeps a reload from undoing the wanted files.
func fileSettings(wanted cgroup.Values) (settings []setting) {
	valueOf := func(file cgroupfile.File) string {
		return cgroup.Settings(file.Property(), wanted[file.Property()])[cgroupfile.Setting{}]
	}
	for _, f := range numberFiles {
		if value := valueOf(f.file); value == "max" {
			settings = append(settings, setting{property: f.property, value: uint64(math.MaxUint64)})
		} else if number, err := strconv.ParseUint(value, 10, 64); err == nil {
			settings = append(settings, setting{property: f.property, value: number})
		}
	}
	if value := valueOf("memory.zswap.writeback"); value != "" {
		settings = append(settings, setting{property: "MemoryZSwapWriteback", value: value == "1"})
	}
	if wanted.Idle() {
		settings = append(settings, idleWeight)
	}
	return settings
}

// idleWeight stands for cpu.idle from systemd 252 on. An older one refuses it, and leaves that file alone.
var idleWeight = setting{property: "CPUWeight", value: uint64(0), mayBeRefused: true}
