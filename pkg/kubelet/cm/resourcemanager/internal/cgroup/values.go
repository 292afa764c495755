// Package cgroup translates between plugins' property values and CRI.
package cgroup

import (
	"cmp"
	"strconv"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Unlimited is the value of a quota or limit that is turned off.
const Unlimited = "-1"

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

// ApplyTo overwrites the fields of r that v has a value for.
func (v Values) ApplyTo(r *runtimeapi.LinuxContainerResources) {
	// The swap limit includes memory. The kubelet forbids swap by making the two
	// equal, and the runtime refuses a memory limit above the swap limit.
	swapForbidden := r.MemoryLimitInBytes != 0 && r.MemorySwapLimitInBytes == r.MemoryLimitInBytes
	for property, field := range numbers(r) {
		if number, err := strconv.ParseInt(v[property], 10, 64); err == nil {
			*field = number
		}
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
}

// FromCRI returns the values that r holds.
func FromCRI(r *runtimeapi.LinuxContainerResources) Values {
	v := Values{pluginapi.PropertyCpusetCpus: r.CpusetCpus, pluginapi.PropertyCpusetMems: r.CpusetMems}
	for property, field := range numbers(r) {
		v[property] = strconv.FormatInt(*field, 10)
	}
	if swap, found := r.Unified[swapMaxFile]; found {
		v[swapMaxFile] = swap
	}
	return v
}

// UpdateFrom returns the CRI update that takes a container from actual to v.
func (v Values) UpdateFrom(actual Values) *runtimeapi.LinuxContainerResources {
	changes, r := v.NotIn(actual), &runtimeapi.LinuxContainerResources{}
	// The two memory limits only mean something together: containerd sets the
	// swap limit to the memory limit in an update that has just the latter.
	const memory, swap = pluginapi.PropertyMemoryLimitInBytes, pluginapi.PropertyMemorySwapLimitInBytes
	if v[swap] != "" && (changes[memory] != "" || changes[swap] != "") {
		changes[memory], changes[swap] = cmp.Or(v[memory], actual[memory]), v[swap]
		if current, unified := actual[swapMaxFile]; unified {
			r.Unified = map[string]string{swapMaxFile: current}
		}
	}
	changes.ApplyTo(r)
	return r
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
