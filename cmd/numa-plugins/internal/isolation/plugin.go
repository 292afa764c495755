package isolation

import (
	"context"
	"fmt"
	"maps"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	latencyAnnotation = "resource-plugins.kubeletresourceplugins.github.io/wakeup-latency"
	// noteLatency keeps the pod's limit with its grant, since annotations can be edited.
	noteLatency = "wakeupLatency"
)

// Wrap returns the cpu plugin with the host following its exclusive CPUs.
//
// The wait for the host is in Adjust, which runs before Allocate is answered. PreStart
// would miss a resize, and would keep every container from restarting while the plugin is down.
func (h *Host) Wrap(cpu resourceplugin.Plugin) resourceplugin.Plugin {
	wrapped := cpu
	wrapped.Allocate = func(ctx context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
		old, _ := state.Grant(cpu.Resource, request.Container)
		note, err := h.config.latencyNote(request, old)
		if err != nil {
			return resourceplugin.Allocation{}, err
		}
		allocation, err := cpu.Allocate(ctx, request, state)
		if note != "" {
			notes := map[string]string{noteLatency: note}
			maps.Copy(notes, allocation.Notes)
			allocation.Notes = notes
		}
		return allocation, err
	}
	if len(h.keepers) > 0 {
		wrapped.Adjust = func(state *resourceplugin.State) {
			cpu.Adjust(state)
			h.require(demandOf(state.Grants(cpu.Resource)))
		}
	}
	return wrapped
}

// latencyNote returns the limit to keep with a grant, or "" for none.
func (c Config) latencyNote(request resourceplugin.Request, old resourceplugin.Grant) (string, error) {
	if request.Resize {
		return old.Notes[noteLatency], nil
	}
	text, asked := request.Annotations[latencyAnnotation]
	latency, valid := parseLatency(text)
	switch {
	case valid && c.MinWakeupLatency.on && latency >= c.MinWakeupLatency.least:
		return latency.String(), nil
	// A container that has run was admitted under other settings, and must keep its CPUs.
	case !asked || request.Current().CPUs != "":
		return "", nil
	case !c.MinWakeupLatency.on:
		return "", fmt.Errorf("annotation %s: this node allows no value, because cpu.isolation.minWakeupLatency is off", latencyAnnotation)
	default:
		return "", fmt.Errorf("annotation %s: bad value %+.60q: this node allows %s", latencyAnnotation, text, latenciesFrom(c.MinWakeupLatency.least))
	}
}

func demandOf(grants []resourceplugin.Grant) demand {
	d := demand{latencies: map[int]Latency{}}
	for _, grant := range grants {
		// The cpu plugin wrote this list.
		cpus, _ := cpuset.Parse(grant.ExclusiveCPUs)
		if cpus.IsEmpty() {
			continue
		}
		d.exclusive = d.exclusive.Union(cpus)
		if latency, asked := parseLatency(grant.Notes[noteLatency]); asked {
			for _, cpu := range cpus.UnsortedList() {
				d.latencies[cpu] = latency
			}
		}
	}
	return d
}
