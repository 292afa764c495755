package isolation

import (
	"fmt"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

// Config is the cpu.isolation section of the configuration file.
type Config struct {
	// IRQs keeps device interrupts off exclusive CPUs.
	IRQs configfile.Bool `json:"irqs"`
	// SystemSlices does so for systemd, its services and users' sessions.
	SystemSlices configfile.Bool `json:"systemSlices"`
	// Workqueues does so for the kernel's unbound work queues.
	Workqueues configfile.Bool `json:"workqueues"`
	// MinWakeupLatency is the lowest limit that a pod may ask for.
	MinWakeupLatency LatencyFloor `json:"minWakeupLatency"`
}

// LatencyFloor is a duration, or off, which lets no pod ask for a limit.
type LatencyFloor struct {
	on    bool
	least Latency
}

// UnmarshalText implements encoding.TextUnmarshaler. Off has a spelling because an
// upgrade that reuses a chart's values cannot remove one.
func (f *LatencyFloor) UnmarshalText(text []byte) error {
	var on configfile.Bool
	if f.least, f.on = parseLatency(string(text)); f.on || on.UnmarshalText(text) == nil && !bool(on) {
		return nil
	}
	return configfile.BadValue(text, latenciesFrom(0)+", or off")
}

// Latency is a limit in microseconds on the time that an idle CPU takes to wake up.
type Latency int

// maxLatency is far above the exit latency of any idle state.
const maxLatency Latency = 1_000_000

func (l Latency) String() string { return fmt.Sprintf("%dus", int(l)) }

func parseLatency(text string) (Latency, bool) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d%time.Microsecond != 0 || d.Microseconds() > int64(maxLatency) {
		return 0, false
	}
	return Latency(d.Microseconds()), true
}

func latenciesFrom(least Latency) string {
	return fmt.Sprintf("whole microseconds with a unit, from %v to 1s", least)
}
