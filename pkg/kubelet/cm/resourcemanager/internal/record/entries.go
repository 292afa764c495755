package record

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// ReallocatedEntries returns a container's entries after Allocate. Plugins leave
// parts out when they repeat an answer, and an empty value means "no value", so
// those parts are kept from the old entry of the same name.
func ReallocatedEntries(old, answered map[string]state.Entry) map[string]state.Entry {
	entries := maps.Clone(answered)
	for name, entry := range entries {
		last := old[name]
		if entry.Property == "" || entry.Property == last.Property && entry.Value == "" {
			entry.Property, entry.Value, entry.Exclusive = last.Property, last.Value, last.Exclusive
		}
		if entry.Envs == nil {
			entry.Envs = last.Envs
		}
		if entry.Annotations == nil {
			entry.Annotations = last.Annotations
		}
		if entry.Mounts == nil {
			entry.Mounts = last.Mounts
		}
		if entry.Devices == nil {
			entry.Devices = last.Devices
		}
		entries[name] = entry
	}
	return entries
}

// ReportedEntries returns a container's entries after a poll or a push, which
// may leave out whole entries too.
func ReportedEntries(old, reported map[string]state.Entry) map[string]state.Entry {
	if reported == nil {
		return old
	}
	entries := ReallocatedEntries(old, reported)
	taken := sets.New[string]()
	for _, entry := range entries {
		taken.Insert(entry.Property)
	}
	for name, entry := range old {
		if _, found := entries[name]; !found && (entry.Property == "" || !taken.Has(entry.Property)) {
			entries[name] = entry
		}
	}
	// The report is kept too, and even a map of one entry takes a kilobyte.
	if Repeats(reported, entries) {
		return reported
	}
	return entries
}

// Repeats reports whether a report names every entry and changes none, as nearly all do.
func Repeats(old, reported map[string]state.Entry) bool {
	for name, entry := range reported {
		last, found := old[name]
		if !found || entry.Property != last.Property || entry.Value != last.Value || entry.Exclusive != last.Exclusive || entry.Quantity != last.Quantity ||
			entry.Envs != nil && !maps.Equal(entry.Envs, last.Envs) || entry.Annotations != nil && !maps.Equal(entry.Annotations, last.Annotations) ||
			entry.Mounts != nil && !slices.Equal(entry.Mounts, last.Mounts) || entry.Devices != nil && !slices.Equal(entry.Devices, last.Devices) {
			return false
		}
	}
	return len(reported) == len(old)
}

// EmptiedCpuset complains if a report takes a cpuset away, which CRI cannot do.
func EmptiedCpuset(old, reported map[string]state.Entry) error {
	for _, name := range slices.Sorted(maps.Keys(reported)) {
		if entry := reported[name]; cgroup.IsCpuset(entry.Property) && entry.Value == "" && old[name].Value != "" {
			return fmt.Errorf("%s is empty", entry.Property)
		}
	}
	return nil
}

// Conflict complains if entries give a cgroup property of a container a second
// value, among themselves or beside another plugin's grant. Plugins may share a
// file with a line for each device, if no setting in it gets two values.
func Conflict(s Slot, entries map[string]state.Entry, grants iter.Seq2[Slot, *Grant]) error {
	values := cgroup.Values{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[name]
		if entry.Value == "" {
			continue
		}
		if first := values[entry.Property]; first != "" && first != entry.Value {
			return fmt.Errorf("it sets %s to both %s and %s", entry.Property, first, entry.Value)
		}
		values[entry.Property] = entry.Value
	}
	for other, g := range grants {
		if other.Container != s.Container || other == s {
			continue
		}
		for _, entry := range g.Entries {
			// Disks may have swapped numbers since a grant that is yet to be made again.
			if g.phase == Unconfirmed && cgroup.IsPerDevice(entry.Property) {
				continue
			}
			if ours := values[entry.Property]; cgroup.Contradict(entry.Property, ours, entry.Value) {
				return fmt.Errorf("it sets %s to %s, which resource plugin %q sets to %s", entry.Property, ours, other.Resource, entry.Value)
			}
		}
	}
	return nil
}
