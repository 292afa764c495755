package answer

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// maxCPUs is the most that a Linux kernel can be built for.
const maxCPUs = 8192

// numberRanges holds what the kernel accepts for each numeric property.
var numberRanges = map[string]struct {
	low, high      int64
	allowUnlimited bool
}{
	pluginapi.PropertyCPUPeriod:              {low: 1000, high: 1_000_000},
	pluginapi.PropertyCPUQuota:               {low: 1000, high: 1<<44 - 1, allowUnlimited: true},
	pluginapi.PropertyCPUShares:              {low: 2, high: 262144},
	pluginapi.PropertyMemoryLimitInBytes:     {low: 1, high: math.MaxInt64, allowUnlimited: true},
	pluginapi.PropertyMemorySwapLimitInBytes: {low: 1, high: math.MaxInt64, allowUnlimited: true},
	pluginapi.PropertyOomScoreAdj:            {low: -1000, high: 1000},
}

// Entries checks one container's allocation. It returns nil for a grant of nothing.
func (c *Checker) Entries(allocation *pluginapi.ResourceAllocation) (map[string]state.Entry, error) {
	infos := allocation.GetResourceAllocation()
	if len(infos) == 0 {
		return nil, nil
	}
	if err := cmp.Or(atMost(len(infos), maxEntries, "entries"), atMost(proto.Size(allocation), maxContainerBytes, "bytes for one container")); err != nil {
		return nil, err
	}
	entries := make(map[string]state.Entry, len(infos))
	// Sorted, so that the same reply always gives the same error.
	for _, name := range slices.Sorted(maps.Keys(infos)) {
		if err := ResourceName(name); err != nil {
			return nil, err
		}
		entry, err := c.entry(cmp.Or(infos[name], &pluginapi.ResourceAllocationInfo{}))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		entries[name] = entry
	}
	return entries, nil
}

func (c *Checker) entry(info *pluginapi.ResourceAllocationInfo) (state.Entry, error) {
	value, err := c.value(info.OciPropertyName, info.AllocationResult)
	if err != nil {
		return state.Entry{}, err
	}
	_, hintsErr := c.hintList(info.ResourceHints)
	if err := cmp.Or(
		hintsErr,
		quantity(info.AllocatedQuantity),
		atMost(len(info.Mounts), maxMounts, "mounts"),
		atMost(len(info.Devices), maxDevices, "devices"),
		envs(info.Envs),
		annotations(info.Annotations),
	); err != nil {
		return state.Entry{}, err
	}
	entry := state.Entry{
		Property:    info.OciPropertyName,
		Value:       value,
		Quantity:    info.AllocatedQuantity,
		Envs:        nilIfEmpty(info.Envs),
		Annotations: nilIfEmpty(info.Annotations),
	}
	for _, mount := range info.Mounts {
		if err := paths(mount.GetContainerPath(), mount.GetHostPath()); err != nil {
			return state.Entry{}, fmt.Errorf("mount: %w", err)
		}
		entry.Mounts = append(entry.Mounts, state.Mount{ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, ReadOnly: mount.ReadOnly})
	}
	for _, device := range info.Devices {
		if err := paths(device.GetContainerPath(), device.GetHostPath()); err != nil {
			return state.Entry{}, fmt.Errorf("device: %w", err)
		}
		if device.Permissions == "" || strings.Trim(device.Permissions, "rwm") != "" {
			return state.Entry{}, fmt.Errorf("device permissions %.32q must be made of r, w and m", device.Permissions)
		}
		entry.Devices = append(entry.Devices, state.Device{ContainerPath: device.ContainerPath, HostPath: device.HostPath, Permissions: device.Permissions})
	}
	return entry, nil
}

// value returns the canonical form of a property's value, or "" for no value.
func (c *Checker) value(property, text string) (string, error) {
	limits, numeric := numberRanges[property]
	switch {
	case property == "":
		return "", nil
	case !numeric && !cgroup.IsCpuset(property):
		return "", fmt.Errorf("unknown property %.64q", property)
	case text == "":
		return "", nil
	case c.Reserved[property] != "":
		return "", fmt.Errorf("%s is already set by the kubelet's %s", property, c.Reserved[property])
	case property == pluginapi.PropertyCpusetCpus:
		return list(property, text, c.CPUs, maxCPUs)
	case property == pluginapi.PropertyCpusetMems:
		return list(property, text, cpuset.New(c.Nodes.Nodes()...), numa.MaxNodes)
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

func list(property, text string, present cpuset.CPUSet, limit int) (string, error) {
	ids, err := numa.ParseList(text, limit)
	if err != nil {
		return "", fmt.Errorf("%s %.64q: %w", property, text, err)
	}
	if !ids.IsSubsetOf(present) {
		return "", fmt.Errorf("%s %.64q: %.64s does not exist or is offline (the machine has %s)", property, text, ids.Difference(present), present)
	}
	return ids.String(), nil
}

func envs(values map[string]string) error {
	if err := atMost(len(values), maxEnvs, "envs"); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if problems := validation.IsRelaxedEnvVarName(name); len(problems) > 0 {
			return fmt.Errorf("env name %.64q: %s", name, problems[0])
		}
		if strings.ContainsRune(values[name], 0) {
			return fmt.Errorf("env %.64q holds a NUL byte", name)
		}
	}
	return nil
}

func annotations(values map[string]string) error {
	if err := atMost(len(values), maxAnnotations, "annotations"); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if problems := validation.IsQualifiedName(strings.ToLower(name)); len(problems) > 0 {
			return fmt.Errorf("annotation name %.64q: %s", name, problems[0])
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

// nilIfEmpty makes equal contents compare equal, also after a trip through the checkpoint.
func nilIfEmpty[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return m
}
