// Package static turns the settings of a kubelet's static CPU and memory managers into ours.
package static

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// kubeletConfig is the part of a KubeletConfiguration that matters here.
type kubeletConfig struct {
	Kind                    string                `json:"kind"`
	CPUManagerPolicy        string                `json:"cpuManagerPolicy"`
	CPUManagerPolicyOptions map[string]string     `json:"cpuManagerPolicyOptions"`
	ReservedSystemCPUs      cpupool.List          `json:"reservedSystemCPUs"`
	KubeReserved            reserved              `json:"kubeReserved"`
	SystemReserved          reserved              `json:"systemReserved"`
	MemoryManagerPolicy     string                `json:"memoryManagerPolicy"`
	ReservedMemory          []pinning.Reservation `json:"reservedMemory"`
}

type reserved struct {
	CPU configfile.Quantity `json:"cpu"`
}

// options holds our setting for each option of the static CPU policy, or "" if we need none.
var options = map[string]string{
	"full-pcpus-only":                  "wholeCores",
	"distribute-cpus-across-numa":      "spreadAcrossNodes",
	"distribute-cpus-across-cores":     "spreadAcrossCores",
	"align-by-socket":                  "alignBySocket",
	"strict-cpu-reservation":           "strictReservation",
	"prefer-align-cpus-by-uncorecache": "",
}

// Translate reads a kubelet's configuration file, and returns a file for --config.
func Translate(path string, topology *machine.Topology) (string, error) {
	var kubelet kubeletConfig
	if err := configfile.LoadPart(path, &kubelet); err != nil {
		return "", err
	}
	settings, err := kubelet.settings(topology)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text, err := yaml.Marshal(settings)
	return fmt.Sprintf("# For --plugins=%s\n%s", strings.Join(slices.Sorted(maps.Keys(settings)), ","), text), err
}

type section = map[string]any

func (k kubeletConfig) settings(topology *machine.Topology) (settings map[string]section, err error) {
	if k.Kind != "KubeletConfiguration" {
		return nil, fmt.Errorf("kind is %+.60q: want KubeletConfiguration", k.Kind)
	}
	settings = map[string]section{}
	if k.CPUManagerPolicy == "static" {
		if settings["cpu"], err = k.cpu(topology); err != nil {
			return nil, err
		}
	}
	if k.MemoryManagerPolicy == "Static" {
		settings["memory"] = section{"bindFractional": true}
		if len(k.ReservedMemory) > 0 {
			settings["memory"]["reservedMemory"] = k.ReservedMemory
		}
	}
	if len(settings) == 0 {
		return nil, errors.New("neither cpuManagerPolicy is static nor memoryManagerPolicy Static; the kubelet's flags and drop-in files are not read")
	}
	return settings, nil
}

func (k kubeletConfig) cpu(topology *machine.Topology) (section, error) {
	cpu := section{"pinDaemonSets": true}
	cpus := k.ReservedSystemCPUs.CPUSet
	if cpus.IsEmpty() {
		var count resource.Quantity
		count.Add(k.KubeReserved.CPU.Value)
		count.Add(k.SystemReserved.CPU.Value)
		if count.Sign() <= 0 || count.CmpInt64(int64(topology.CPUs().Size())) > 0 {
			return nil, fmt.Errorf("kubeReserved and systemReserved have %s CPUs between them: want 1 to %d, or reservedSystemCPUs", &count, topology.CPUs().Size())
		}
		cpus = firstCPUs(topology, int(count.Value()))
	}
	cpu["reservedCPUs"] = cpus.String()
	for _, name := range slices.Sorted(maps.Keys(k.CPUManagerPolicyOptions)) {
		key, known := options[name]
		on, err := strconv.ParseBool(k.CPUManagerPolicyOptions[name])
		switch {
		case err != nil:
			return nil, fmt.Errorf("cpuManagerPolicyOptions.%s: bad value %+.60q: want true or false", name, k.CPUManagerPolicyOptions[name])
		case on && !known:
			return nil, fmt.Errorf("cpuManagerPolicyOptions.%s: the plugins have no such setting", name)
		case on && key != "":
			cpu[key] = true
		}
	}
	return cpu, nil
}

// firstCPUs takes cores in order, as the static policy does for a reservation by count.
func firstCPUs(topology *machine.Topology, n int) cpuset.CPUSet {
	var cpus []int
	for _, node := range topology.Nodes {
		for _, core := range node.Cores {
			cpus = append(cpus, core.CPUs.List()...)
		}
	}
	return cpuset.New(cpus[:n]...)
}
