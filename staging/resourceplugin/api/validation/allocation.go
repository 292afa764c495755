package validation

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	names "k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// numberRanges holds what the kernel accepts for each numeric property.
var numberRanges = map[string]struct {
	low, high      int64
	allowUnlimited bool
}{
	api.PropertyCPUPeriod:              {low: 1000, high: 1_000_000},
	api.PropertyCPUQuota:               {low: 1000, high: 1<<44 - 1, allowUnlimited: true},
	api.PropertyCPUShares:              {low: 2, high: 262144},
	api.PropertyMemoryLimitInBytes:     {low: 1, high: math.MaxInt64, allowUnlimited: true},
	api.PropertyMemorySwapLimitInBytes: {low: 1, high: math.MaxInt64, allowUnlimited: true},
	api.PropertyOomScoreAdj:            {low: -1000, high: 1000},
}

// Allocation checks one container's allocation. It returns the value of each
// property that the allocation sets, in canonical form, by entry name.
func (m Machine) Allocation(allocation *api.ResourceAllocation) (map[string]string, error) {
	entries := allocation.GetResourceAllocation()
	if len(entries) == 0 {
		return nil, nil
	}
	if err := cmp.Or(atMost(len(entries), maxEntries, "entries"), atMost(proto.Size(allocation), maxContainerBytes, "bytes for one container")); err != nil {
		return nil, err
	}
	byEntry, byProperty := map[string]string{}, map[string]string{}
	for _, name := range sortedKeys(entries) {
		if err := ResourceName(name); err != nil {
			return nil, err
		}
		property := entries[name].GetOciPropertyName()
		value, valueErr := m.value(property, entries[name].GetAllocationResult())
		if err := cmp.Or(valueErr, m.entry(entries[name])); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if _, err := m.ExclusiveCPUs(entries[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if value == "" {
			continue
		}
		if first := byProperty[property]; first != "" && first != value {
			return nil, fmt.Errorf("it sets %s to both %s and %s", property, first, value)
		}
		byEntry[name], byProperty[property] = value, value
	}
	if err := atMost(countFiles(byProperty), maxFiles, "cgroup files"); err != nil {
		return nil, err
	}
	return byEntry, nil
}

// entry checks all of an entry but its property.
func (m Machine) entry(entry *api.ResourceAllocationInfo) error {
	if err := cmp.Or(
		m.hintList(entry.GetResourceHints()),
		quantity(entry.GetAllocatedQuantity()),
		atMost(len(entry.GetMounts()), maxMounts, "mounts"),
		atMost(len(entry.GetDevices()), maxDevices, "devices"),
		envs(entry.GetEnvs()),
		annotations(entry.GetAnnotations()),
	); err != nil {
		return err
	}
	for _, mount := range entry.GetMounts() {
		if err := paths(mount.GetContainerPath(), mount.GetHostPath()); err != nil {
			return fmt.Errorf("mount: %w", err)
		}
	}
	for _, device := range entry.GetDevices() {
		if err := paths(device.GetContainerPath(), device.GetHostPath()); err != nil {
			return fmt.Errorf("device: %w", err)
		}
		if device.Permissions == "" || strings.Trim(device.Permissions, "rwm") != "" {
			return fmt.Errorf("device permissions %.32q must be made of r, w and m", device.Permissions)
		}
	}
	return nil
}

// value returns the canonical form of a property's value, or "" for no value.
func (m Machine) value(property, text string) (string, error) {
	limits, numeric := numberRanges[property]
	file, isFile := cgroupfile.Of(property)
	switch {
	case property == "":
		return "", nil
	case isFile:
		return m.Cgroups.value(file, text)
	case property == api.PropertyCpusetCpus:
		return list(property, text, m.CPUs, maxCPUs)
	case property == api.PropertyCpusetMems:
		return list(property, text, m.Nodes, maxNodes)
	case !numeric:
		return "", fmt.Errorf("unknown property %.64q", property)
	case text == "":
		return "", nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil:
		return "", fmt.Errorf("%s %.32q is not a whole number", property, text)
	case number >= limits.low && number <= limits.high, number == -1 && limits.allowUnlimited:
		return strconv.FormatInt(number, 10), nil
	case number == 0:
		// CRI reads zero as "not set".
		return "", nil
	}
	return "", fmt.Errorf("%s %d is not between %d and %d", property, number, limits.low, limits.high)
}

func envs(values map[string]string) error {
	if err := atMost(len(values), maxEnvs, "envs"); err != nil {
		return err
	}
	for _, name := range sortedKeys(values) {
		if problems := names.IsRelaxedEnvVarName(name); len(problems) > 0 {
			return fmt.Errorf("env name %.64q: %s", name, problems[0])
		}
		if strings.ContainsRune(values[name], 0) {
			return fmt.Errorf("env %.64q holds a NUL byte", name)
		}
	}
	return nil
}

func paths(all ...string) error {
	for _, p := range all {
		if !path.IsAbs(p) || strings.ContainsRune(p, 0) || slices.Contains(strings.Split(p, "/"), "..") {
			return fmt.Errorf("path %.128q must be absolute and free of \"..\"", p)
		}
	}
	return nil
}
