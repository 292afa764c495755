// Package disk is the plugin that shares out disks' bandwidth and IOPS, and holds
// containers to their part with io.max.
package disk

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// Set is the configured disks. Any of them may be missing, and come or go.
type Set struct {
	host  Host
	disks []Disk
	// found has an element for each of disks.
	found atomic.Pointer[[]sighting]
}

// sighting is a disk's device, or why it has none.
type sighting struct {
	device
	problem string
}

// New checks the settings and looks for the disks.
func New(config Config, host Host) (*Set, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	s := &Set{host: host, disks: config.Disks}
	s.found.Store(new(s.scan()))
	return s, nil
}

func (s *Set) scan() []sighting {
	var all []sighting
	for _, d := range s.disks {
		found, err := s.host.find(d)
		if first := slices.IndexFunc(all, func(other sighting) bool { return other.number == found.number }); err == nil && first >= 0 {
			// Its capacity would count twice, and one limit would replace the other.
			err = fmt.Errorf("it is on %s, as is disk %q", found.name, s.disks[first].Name)
		}
		if err != nil {
			all = append(all, sighting{problem: err.Error()})
		} else {
			all = append(all, sighting{device: found})
		}
	}
	return all
}

func (s *Set) device(index int) (device, error) {
	seen := (*s.found.Load())[index]
	if seen.problem != "" {
		return device{}, fmt.Errorf("disk %q cannot be used: %s", s.disks[index].Name, seen.problem)
	}
	return seen.device, nil
}

// Missing says which disks have nothing to offer now, and why.
func (s *Set) Missing() (all error) {
	for i := range s.disks {
		_, err := s.device(i)
		all = errors.Join(all, err)
	}
	return all
}

// Rescan reports whether a disk has come, gone or got another number since the last look.
func (s *Set) Rescan() bool {
	found := s.scan()
	return !slices.Equal(found, *s.found.Swap(&found))
}

// Plugins returns one for each capacity of each disk. The kubelet puts their limits together.
func (s *Set) Plugins() (plugins []resourceplugin.Plugin) {
	for i, d := range s.disks {
		for _, r := range rates {
			if capacity := r.capacity(d); capacity != nil {
				plugins = append(plugins, share{
					resource: fmt.Sprintf("%s%s-%s", resourcePrefix, d.Name, r.suffix),
					disk:     d, rate: r, capacity: float64(capacity.Value.Value()), nodes: s.host.Nodes,
					device: func() (device, error) { return s.device(i) },
				}.plugin())
			}
		}
	}
	return plugins
}
