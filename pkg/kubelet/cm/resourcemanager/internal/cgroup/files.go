package cgroup

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Two files depend on values that the runtime writes before them.
const (
	// idleFile, while it is on, makes the kernel refuse any CPU weight.
	idleFile = "cpu.idle"
	on, off  = "1", "0"
	// burstFile and the quota are each refused if the burst would be the larger.
	burstFile = "cpu.max.burst"

	idleProperty  = pluginapi.PropertyUnifiedPrefix + idleFile
	burstProperty = pluginapi.PropertyUnifiedPrefix + burstFile
)

// IsFile reports whether a property sets a cgroup v2 file.
func IsFile(property string) bool {
	_, isFile := cgroupfile.Of(property)
	return isFile
}

// IsPerDevice reports whether a property's value is made of settings that different plugins may give.
func IsPerDevice(property string) bool {
	file, isFile := cgroupfile.Of(property)
	return isFile && file.PerDevice()
}

// Settings returns those in a file's value. It has none if a plugin could not have given it.
func Settings(property, value string) cgroupfile.Settings {
	file, _ := cgroupfile.Of(property)
	settings, _ := file.Parse(value)
	return settings
}

// Contradict reports whether two values of a property cannot both be in force.
func Contradict(property, a, b string) bool {
	if IsPerDevice(property) {
		return Settings(property, a).Contradicts(Settings(property, b))
	}
	return a != "" && b != "" && a != b
}

// Merge adds another plugin's values.
func (v Values) Merge(other Values) {
	for property, value := range other {
		if v[property] != "" && IsPerDevice(property) {
			settings := cgroupfile.Settings{}
			maps.Copy(settings, Settings(property, v[property]))
			maps.Copy(settings, Settings(property, value))
			value = settings.String()
		}
		v[property] = value
	}
}

// Idle reports whether the values put a container in the idle class, where it has no CPU shares.
func (v Values) Idle() bool { return v[idleProperty] == on }

// Wakes reports whether the values take a container out of the idle class.
func (v Values) Wakes(actual Values) bool { return v[idleProperty] == off && actual.Idle() }

// Shares returns the CPU shares, or zero if there are none.
func (v Values) Shares() int64 { return v.number(pluginapi.PropertyCPUShares) }

// Fit gives up what the kernel would refuse a container that has actual: shares in
// the idle class, and more burst than quota.
func (v Values) Fit(actual Values) {
	if v.Idle() {
		delete(v, pluginapi.PropertyCPUShares)
	}
	if quota := cmp.Or(v.number(pluginapi.PropertyCPUQuota), actual.number(pluginapi.PropertyCPUQuota)); quota > 0 && v.number(burstProperty) > quota {
		v[burstProperty] = strconv.FormatInt(quota, 10)
	}
}

// applyFiles is the last step of ApplyTo.
func (v Values) applyFiles(r *runtimeapi.LinuxContainerResources) {
	files := v.Select(IsFile)
	files.Fit(Values{pluginapi.PropertyCPUQuota: strconv.FormatInt(r.CpuQuota, 10)})
	for property, value := range files {
		file, _ := cgroupfile.Of(property)
		setFile(r, string(file), forRuntime(value))
	}
	if v.Idle() {
		r.CpuShares = 0
	}
}

func setFile(r *runtimeapi.LinuxContainerResources, file, value string) {
	if r.Unified == nil {
		r.Unified = map[string]string{}
	}
	r.Unified[file] = value
}

// forRuntime returns a value's first line. The kernel takes one line in a write, and
// older runtimes write all in one. WriteFiles adds the others.
func forRuntime(value string) string {
	line, _, _ := strings.Cut(value, "\n")
	return line
}

// Credit gives v, which a runtime has stored, the wanted value of each file for which the
// runtime has all that it would be sent. If the kernel can be read too, it is enough that
// the runtime would undo nothing.
func (v Values) Credit(wanted Values, kernelVisible bool) {
	for property, want := range wanted.Select(IsFile) {
		stored := v[property]
		// SuspendIdle keeps the runtime's copy off.
		harmless := property == idleProperty && want == on || !Contradict(property, stored, want)
		if stored == forRuntime(want) || stored != "" && kernelVisible && harmless {
			v[property] = want
		}
	}
}
