package pinning

import (
	"k8s.io/utils/cpuset"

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
)

// noteMems, in a grant of memory or huge pages, holds the memory nodes that the
// container had when it was taken over, if we would have given it others.
const noteMems = "mems"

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

// exclusiveCPUs returns what grants hold. They must be as stored, not as Adjust leaves them.
func exclusiveCPUs(grants ...resourceplugin.Grant) cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, grant := range grants {
		if grantedMode(grant).holdsCPUs() {
			sets = append(sets, parseList(grant.Cgroup.CPUs))
		}
	}
	return cpuset.New().Union(sets...)
}

// parseList reads a list of CPUs or nodes that we or the kubelet wrote. A bad one is empty.
func parseList(list string) cpuset.CPUSet {
	ids, _ := cpuset.Parse(list)
	return ids
}
