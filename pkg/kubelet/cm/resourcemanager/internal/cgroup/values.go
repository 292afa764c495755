// Package cgroup translates between plugins' property values and CRI, and
// reads them back from the kernel.
package cgroup

import (
	"cmp"
	"maps"
	"math"
	"strconv"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Unlimited is the value of a quota or limit that is turned off.
const Unlimited = "-1"

const (
	unlimited = -1
	// noLimitFrom is where a memory limit stands for none, as cgroup v1 prints it.
	noLimitFrom = 1 << 62
)

// swapMaxFile is how the kubelet sets swap on cgroup v2. It counts swap alone,
// and the runtime writes it last, over what MemorySwapLimitInBytes says.
const swapMaxFile = "memory.swap.max"

// Values holds checked values in canonical form, by OCI property name.
type Values map[string]string

// IsCpuset reports whether a property's value is a list rather than a number.
func IsCpuset(property string) bool {
	return property == pluginapi.PropertyCpusetCpus || property == pluginapi.PropertyCpusetMems
}

func numbers(r *runtimeapi.LinuxContainerResources) map[string]*int64 {
	return map[string]*int64{
		pluginapi.PropertyCPUPeriod:              &r.CpuPeriod,
		pluginapi.PropertyCPUQuota:               &r.CpuQuota,
		pluginapi.PropertyCPUShares:              &r.CpuShares,
		pluginapi.PropertyMemoryLimitInBytes:     &r.MemoryLimitInBytes,
		pluginapi.PropertyMemorySwapLimitInBytes: &r.MemorySwapLimitInBytes,
		pluginapi.PropertyOomScoreAdj:            &r.OomScoreAdj,
	}
}

// ApplyTo overwrites the fields of r that v has a value for. A quota or memory
// limit that is Unlimited becomes zero, which is none at creation and no change
// in an update: crun turns a quota of -1 into 1% of a CPU, and CRI-O refuses a
// memory limit of -1. Only UpdateFrom lifts one that a container has.
func (v Values) ApplyTo(r *runtimeapi.LinuxContainerResources) {
	// The swap limit includes memory. The kubelet forbids swap by making the two
	// equal, and the runtime refuses a memory limit above the swap limit.
	swapForbidden := r.MemoryLimitInBytes != 0 && r.MemorySwapLimitInBytes == r.MemoryLimitInBytes
	for property, field := range numbers(r) {
		if number, err := strconv.ParseInt(v[property], 10, 64); err == nil {
			*field = number
		}
	}
	if v[pluginapi.PropertyCPUQuota] == Unlimited {
		r.CpuQuota = 0
	}
	if v[pluginapi.PropertyMemoryLimitInBytes] == Unlimited {
		r.MemoryLimitInBytes = 0
	}
	_, unified := r.Unified[swapMaxFile]
	switch swap := v[pluginapi.PropertyMemorySwapLimitInBytes]; {
	case swap == "" && swapForbidden:
		r.MemorySwapLimitInBytes = r.MemoryLimitInBytes
	case swap == Unlimited && unified:
		r.Unified[swapMaxFile] = "max"
	case swap != "" && unified:
		r.Unified[swapMaxFile] = strconv.FormatInt(max(0, r.MemorySwapLimitInBytes-max(0, r.MemoryLimitInBytes)), 10)
	}
	if cpus := v[pluginapi.PropertyCpusetCpus]; cpus != "" {
		r.CpusetCpus = cpus
	}
	if mems := v[pluginapi.PropertyCpusetMems]; mems != "" {
		r.CpusetMems = mems
	}
	v.applyFiles(r)
}

// FromCRI returns the values that r holds.
func FromCRI(r *runtimeapi.LinuxContainerResources) Values {
	v := Values{pluginapi.PropertyCpusetCpus: r.CpusetCpus, pluginapi.PropertyCpusetMems: r.CpusetMems}
	for property, field := range numbers(r) {
		v[property] = strconv.FormatInt(*field, 10)
	}
	if r.CpuQuota <= 0 {
		v[pluginapi.PropertyCPUQuota] = Unlimited
	}
	if r.MemoryLimitInBytes <= 0 || r.MemoryLimitInBytes >= noLimitFrom {
		v[pluginapi.PropertyMemoryLimitInBytes] = Unlimited
	}
	for file, value := range r.Unified {
		if file != swapMaxFile {
			file = pluginapi.PropertyUnifiedPrefix + file
		}
		v[file] = value
	}
	return v
}

// UpdateFrom returns the CRI update that takes a container from actual to v.
func (v Values) UpdateFrom(actual Values) *runtimeapi.LinuxContainerResources {
	const (
		memory, swap  = pluginapi.PropertyMemoryLimitInBytes, pluginapi.PropertyMemorySwapLimitInBytes
		quota, period = pluginapi.PropertyCPUQuota, pluginapi.PropertyCPUPeriod
		defaultPeriod = 100_000
	)
	changes, r := v.NotIn(actual), &runtimeapi.LinuxContainerResources{}
	// The two memory limits only mean something together: containerd sets the
	// swap limit to the memory limit in an update that has just the latter.
	if v[swap] != "" && (changes[memory] != "" || changes[swap] != "") {
		changes[memory], changes[swap] = cmp.Or(v[memory], actual[memory]), v[swap]
	}
	// CRI-O drops this key from a container whose update does not have it.
	if current, unified := actual[swapMaxFile]; unified {
		r.Unified = map[string]string{swapMaxFile: current}
	}
	changes.ApplyTo(r)
	if changes[quota] != "" || changes[period] != "" {
		// crun ignores a quota of -1 that has no period beside it, and lifts the quota for a period alone.
		r.CpuPeriod = cmp.Or(v.number(period), actual.number(period), defaultPeriod)
		r.CpuQuota = cmp.Or(changes.number(quota), max(0, actual.number(quota)))
	}
	if changes[memory] == Unlimited && actual[memory] != Unlimited {
		r.MemoryLimitInBytes = math.MaxInt64
	}
	return r
}

// Record notes in v an update that the runtime has accepted.
func (v Values) Record(wanted Values, update *runtimeapi.LinuxContainerResources) {
	maps.Copy(v, wanted)
	if update.CpusetCpus != "" {
		v[pluginapi.PropertyCpusetCpus] = update.CpusetCpus
	}
	if swap, found := update.Unified[swapMaxFile]; found {
		v[swapMaxFile] = swap
	}
}

// number returns zero for a property that has no value.
func (v Values) number(property string) int64 {
	number, _ := strconv.ParseInt(v[property], 10, 64)
	return number
}

// Select returns the values whose property satisfies keep.
func (v Values) Select(keep func(property string) bool) Values {
	selected := Values{}
	for property, value := range v {
		if keep(property) {
			selected[property] = value
		}
	}
	return selected
}

// NotIn returns the values that actual lacks or differs in.
func (v Values) NotIn(actual Values) Values {
	return v.Select(func(property string) bool { return v[property] != actual[property] })
}
