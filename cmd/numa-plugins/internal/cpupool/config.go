package cpupool

import (
	"regexp"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

// Config is the cpu section of the configuration file, less cpu.isolation.
type Config struct {
	// ReservedCPUs are never exclusive. The default is the lowest CPU that is not isolated.
	ReservedCPUs List `json:"reservedCPUs"`
	// StrictReservation keeps the shared pool off the reserved CPUs too.
	StrictReservation configfile.Bool `json:"strictReservation"`
	// SharedCPUs never leave the shared pool.
	SharedCPUs List `json:"sharedCPUs"`
	// WholeCores never splits a core's threads between owners.
	WholeCores configfile.Bool `json:"wholeCores"`
	// SpreadAcrossCores takes one thread of each core before a second of any.
	SpreadAcrossCores configfile.Bool `json:"spreadAcrossCores"`
	// SpreadAcrossNodes evenly splits a container that needs several NUMA nodes.
	SpreadAcrossNodes configfile.Bool `json:"spreadAcrossNodes"`
	// AlignBySocket also prefers wider sets of NUMA nodes, if they need no more sockets.
	AlignBySocket configfile.Bool `json:"alignBySocket"`
	// IsolatedCPUs says whether exclusive CPUs come from the kernel's isolated ones.
	IsolatedCPUs IsolatedUse `json:"isolatedCPUs"`
	// PinDaemonSets treats Guaranteed DaemonSet pods like other Guaranteed ones.
	PinDaemonSets configfile.Bool `json:"pinDaemonSets"`
	// ReservedNamespaces holds patterns for the namespaces whose pods run on the reserved CPUs.
	ReservedNamespaces []string `json:"reservedNamespaces"`
	// AllowedAnnotations lists those by which a pod may ask for something else.
	AllowedAnnotations []string `json:"allowedAnnotations"`
}

// List is a set of CPUs, written as in "0-3,8".
type List struct{ cpuset.CPUSet }

// cpuList bounds the numbers, because parsing expands every range.
var cpuList = regexp.MustCompile(`^(\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*)?$`)

var spaceAroundPunctuation = regexp.MustCompile(`\s*([,-])\s*`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *List) UnmarshalText(text []byte) (err error) {
	list := spaceAroundPunctuation.ReplaceAllString(strings.TrimSpace(string(text)), "$1")
	if cpuList.MatchString(list) && named(list) <= mostNamed {
		if l.CPUSet, err = cpuset.Parse(list); err == nil {
			return nil
		}
	}
	return configfile.BadValue(text, `a list of CPUs such as "0-3,8"`)
}

// mostNamed is more CPUs than a list can name without repeating itself.
const mostNamed = 1 << 17

// named counts the CPUs in the ranges of a well-formed list, with repeats.
func named(list string) (count int) {
	for part := range strings.SplitSeq(list, ",") {
		if from, to, isRange := strings.Cut(part, "-"); isRange {
			first, _ := strconv.Atoi(from)
			last, _ := strconv.Atoi(to)
			count += max(0, last-first)
		}
	}
	return count
}

// IsolatedUse is a value of Config.IsolatedCPUs.
type IsolatedUse string

// The uses of isolated CPUs. The shared pool never has any, since the kernel does
// not balance load on them, and no container gets a mix.
const (
	IsolatedPrefer IsolatedUse = "Prefer"
	IsolatedOnly   IsolatedUse = "Only"
	IsolatedNever  IsolatedUse = "Never"
)
