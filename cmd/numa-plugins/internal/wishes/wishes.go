// Package wishes reads what a pod asks of the cpu and memory plugins by annotation.
package wishes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

const (
	prefix = "resource-plugins.kubeletresourceplugins.github.io/"
	// CPULessMemory is the annotation that memory.cpulessNodes allows, and not the list.
	CPULessMemory = "cpuless-memory"
	numaBind      = "numa-bind"

	katalystEnhancement = "katalyst.kubewharf.io/memory_enhancement"
)

// others are the names in our domain that something else reads or writes.
var others = []string{"config", "nic", "topology-policy", "wakeup-latency"}

// Wishes is what one pod asks for.
type Wishes struct {
	CPUs cpupool.Overrides
	// SharedCPUs adds shared CPUs to exclusive ones.
	SharedCPUs bool
	// NUMABind keeps a shared pod on one NUMA node.
	NUMABind bool
	// CPULessMemory opens the NUMA nodes that have memory and no CPUs.
	CPULessMemory bool
}

type annotation struct {
	values []string
	set    func(w *Wishes, value string)
}

func flag(set func(*Wishes, bool)) annotation {
	return annotation{[]string{"true", "false"}, func(w *Wishes, value string) { set(w, value == "true") }}
}

var annotations = map[string]annotation{
	"shared-cpus":         flag(func(w *Wishes, on bool) { w.SharedCPUs = on }),
	numaBind:              flag(func(w *Wishes, on bool) { w.NUMABind = on }),
	CPULessMemory:         flag(func(w *Wishes, on bool) { w.CPULessMemory = on }),
	"whole-cores":         flag(func(w *Wishes, on bool) { w.CPUs.WholeCores = new(configfile.Bool(on)) }),
	"spread-across-cores": flag(func(w *Wishes, on bool) { w.CPUs.SpreadAcrossCores = new(configfile.Bool(on)) }),
	"spread-across-nodes": flag(func(w *Wishes, on bool) { w.CPUs.SpreadAcrossNodes = new(configfile.Bool(on)) }),
	"isolated-cpus": {
		[]string{string(cpupool.IsolatedPrefer), string(cpupool.IsolatedOnly), string(cpupool.IsolatedNever)},
		func(w *Wishes, value string) { w.CPUs.IsolatedCPUs = cpupool.IsolatedUse(value) },
	},
	"exclusive-domain": {
		[]string{string(cpupool.L3Cache), string(cpupool.NUMANode)},
		func(w *Wishes, value string) { w.CPUs.Domain = cpupool.Domain(value) },
	},
}

// Allowed lists the annotations that pods may use, without their domain.
type Allowed []string

// Allow checks the setting cpu.allowedAnnotations.
func Allow(names []string) (Allowed, error) {
	known := slices.DeleteFunc(slices.Sorted(maps.Keys(annotations)), func(name string) bool { return name == CPULessMemory })
	var allowed Allowed
	for i, name := range names {
		if allowed = append(allowed, strings.TrimPrefix(name, prefix)); !slices.Contains(known, allowed[i]) {
			return nil, fmt.Errorf("cpu.allowedAnnotations[%d]: bad value %+.60q: want one of %s", i, name, strings.Join(known, ", "))
		}
	}
	return allowed, nil
}

// Read returns what a pod's good annotations ask for, and the fault of its first bad one.
func (a Allowed) Read(pod map[string]string) (w Wishes, fault error) {
	// Katalyst's pods run without the binding where it is not allowed, as they do without Katalyst.
	w.NUMABind = slices.Contains(a, numaBind) && katalystBinds(pod[katalystEnhancement])
	for _, key := range slices.Sorted(maps.Keys(pod)) {
		name, ours := strings.CutPrefix(key, prefix)
		if !ours || slices.Contains(others, name) {
			continue
		}
		if err := a.check(name, pod[key]); err != nil {
			fault = cmp.Or(fault, fmt.Errorf("annotation %s: %w", key, err))
			continue
		}
		annotations[name].set(&w, pod[key])
	}
	if whole, spread := w.CPUs.WholeCores, w.CPUs.SpreadAcrossCores; whole != nil && spread != nil && *whole && *spread {
		fault = cmp.Or(fault, fmt.Errorf("annotations %swhole-cores and %[1]sspread-across-cores contradict each other: set only one", prefix))
	}
	return w, fault
}

func (a Allowed) check(name, value string) error {
	allowed := cmp.Or(strings.Join(a, ", "), "none")
	switch known, found := annotations[name]; {
	case !found:
		return fmt.Errorf("unknown name: want one of %s, topology-policy, wakeup-latency", strings.Join(slices.Sorted(maps.Keys(annotations)), ", "))
	case !slices.Contains(known.values, value):
		return fmt.Errorf("bad value %+.60q: want one of %s", value, strings.Join(known.values, ", "))
	case slices.Contains(a, name):
		return nil
	case name == CPULessMemory:
		return fmt.Errorf("not allowed by this node's memory.cpulessNodes; it allows %s", allowed)
	default:
		return fmt.Errorf("not in this node's cpu.allowedAnnotations; it allows %s", allowed)
	}
}

func katalystBinds(enhancement string) bool {
	var values map[string]string
	return json.Unmarshal([]byte(enhancement), &values) == nil && values["numa_binding"] == "true"
}
