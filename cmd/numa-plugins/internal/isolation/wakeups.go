package isolation

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// The kernel's words for the two extremes of a CPU's limit. Others are microseconds.
const (
	anyLatency = "0"
	noLatency  = "n/a"
)

// wakeups is each CPU's resume latency limit, which keeps it out of deeper idle states.
type wakeups struct {
	dir      string
	topology func() *machine.Topology
}

func newWakeups(root string, topology func() *machine.Topology) wakeups {
	return wakeups{filepath.Join(root, "sys/devices/system/cpu"), topology}
}

func (w wakeups) path(cpu int) string {
	return filepath.Join(w.dir, fmt.Sprint("cpu", cpu), "power/pm_qos_resume_latency_us")
}

func (w wakeups) check(context.Context) error {
	return checkWritable(w.path(w.topology().CPUs().List()[0]))
}

func (w wakeups) meet(_ context.Context, d demand, r *record) failures {
	var values []value
	// A CPU keeps its limit, and the file, while it is offline.
	for _, cpu := range w.topology().PresentCPUs().List() {
		name := fmt.Sprint("CPU ", cpu)
		limit, asked := d.latencies[cpu]
		if !asked && len(r.Changes[name].Ours) == 0 {
			continue
		}
		values = append(values, value{
			name:  name,
			read:  func() (string, error) { return readValue(w.path(cpu)) },
			write: func(text string) error { return writeValue(w.path(cpu), text) },
			suit: func(original string) (string, error) {
				if !asked {
					return original, nil
				}
				return stricter(original, limit)
			},
		})
	}
	return r.converge(values)
}

// stricter keeps a pod from loosening a limit that the administrator has set.
func stricter(original string, limit Latency) (string, error) {
	if original == noLatency || limit == 0 {
		return noLatency, nil
	}
	if original != anyLatency {
		microseconds, err := strconv.Atoi(original)
		if err != nil || microseconds <= 0 {
			return "", fmt.Errorf("%.60q is not a latency limit", original)
		}
		limit = min(limit, Latency(microseconds))
	}
	return strconv.Itoa(int(limit)), nil
}
