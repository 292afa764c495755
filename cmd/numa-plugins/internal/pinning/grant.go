package pinning

import (
	"cmp"
	"strconv"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// The notes of a CPU grant.
const (
	// noteMode holds the mode, where the rest of the grant does not tell it.
	noteMode = "mode"
	// noteBeside stands for the mode besideMain.
	noteBeside = "besideMain"
	// notePrevious holds the CPUs from before the last resize.
	notePrevious = "previousCPUs"
	// noteSlice, followed by a container's name, holds its own part of its pod's pool.
	noteSlice = "slice/"
	// noteDomain names the kind of domain that the grant's ExclusiveCPUs cover.
	noteDomain = "domain"
	// noteNeeds holds the CPUs that an init container requests, which the kubelet may not have asked for.
	noteNeeds = "needs"
)

// The notes of a grant of memory.
const (
	// noteMems holds the memory nodes that the container had when it was taken over,
	// if we would have given it others.
	noteMems = "mems"
	// noteCPULess lets it reach the nodes that have no CPUs.
	noteCPULess = "cpuless"
)

func formatNeed(cpus float64) string { return strconv.FormatFloat(cpus, 'f', -1, 64) }

// parseNeed reads a note that formatNeed wrote.
func parseNeed(note string) float64 {
	cpus, _ := strconv.ParseFloat(note, 64)
	return cpus
}

func notesFor(m mode) map[string]string {
	switch m {
	case shared, exclusive:
		return map[string]string{}
	case besideMain:
		return map[string]string{noteBeside: "true"}
	default:
		return map[string]string{noteMode: string(m)}
	}
}

func grantedMode(cpu resourceplugin.Grant) mode {
	switch {
	case cpu.Notes[noteMode] != "":
		return mode(cpu.Notes[noteMode])
	case len(cpu.Amounts) > 0:
		return exclusive
	case cpu.Notes[noteBeside] != "":
		return besideMain
	default:
		return shared
	}
}

// mainOf returns the grant of the main container of a container's pod, or a zero one.
func mainOf(container resourceplugin.Container, grants []resourceplugin.Grant) resourceplugin.Grant {
	for _, grant := range grants {
		if grant.Container.PodUID == container.PodUID && grant.Container.Type == resourceplugin.Main {
			return grant
		}
	}
	return resourceplugin.Grant{}
}

// ownCPUs returns those that a stored grant holds for running on.
func ownCPUs(grant resourceplugin.Grant) cpuset.CPUSet { return parseList(grant.Cgroup.CPUs) }

// exclusiveCPUs returns all that grants hold. They must be as stored, not as Adjust leaves them.
func exclusiveCPUs(grants ...resourceplugin.Grant) cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, grant := range grants {
		if grantedMode(grant).holdsCPUs() {
			sets = append(sets, parseList(cmp.Or(grant.ExclusiveCPUs, grant.Cgroup.CPUs)))
		}
	}
	return cpuset.New().Union(sets...)
}

// parseList reads a list of CPUs or nodes that we or the kubelet wrote. A bad one is empty.
func parseList(list string) cpuset.CPUSet {
	ids, _ := machine.ParseList(list)
	return ids
}
