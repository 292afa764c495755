package nic

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/sysfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// ErrUnusable means that a listed NIC is missing or too slow. Either can pass, and
// the plugin works all the same.
var ErrUnusable = errors.New("a NIC has nothing to offer")

// Config is the nic section of the configuration file.
type Config struct {
	// Interfaces lists the NICs to manage. The default is every physical one.
	Interfaces []Interface `json:"interfaces"`
}

// Interface names a NIC, and overrides what sysfs says of it.
type Interface struct {
	Name         string            `json:"name"`
	SpeedMbps    configfile.Uint32 `json:"speedMbps"`
	ReservedMbps configfile.Uint32 `json:"reservedMbps"`
	NUMANode     *configfile.Int   `json:"numaNode"`
}

// scanner reads the NICs from sysfs.
type scanner struct {
	// dir is /sys/class/net.
	dir    string
	nodes  []int
	config Config
}

func (s scanner) validate() error {
	for i, nic := range s.config.Interfaces {
		switch {
		case slices.ContainsFunc(s.config.Interfaces[:i], func(other Interface) bool { return other.Name == nic.Name }):
			return fmt.Errorf("nic.interfaces[%d].name: %q is listed twice", i, nic.Name)
		case nic.NUMANode != nil && !slices.Contains(s.nodes, int(*nic.NUMANode)):
			return fmt.Errorf("nic.interfaces[%d].numaNode: the machine has no NUMA node %d", i, *nic.NUMANode)
		}
	}
	// Last, since callers may go on after these.
	for i, nic := range s.config.Interfaces {
		switch {
		case !slices.Contains(s.names(), nic.Name):
			return fmt.Errorf("%w: nic.interfaces[%d].name: %s has no interface %q; a plugin in a pod needs hostNetwork", ErrUnusable, i, s.dir, nic.Name)
		case s.speed(nic) > 0 && int(nic.ReservedMbps) > s.speed(nic):
			return fmt.Errorf("%w: nic.interfaces[%d].reservedMbps: %d is more than the speed of %s, %d", ErrUnusable, i, nic.ReservedMbps, nic.Name, s.speed(nic))
		}
	}
	return nil
}

func (s scanner) names() []string {
	entries, _ := os.ReadDir(s.dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// zones returns the NICs that are up and whose speed is known.
func (s scanner) zones() []resourceplugin.Zone {
	nics, names := s.config.Interfaces, s.names()
	if len(nics) == 0 {
		for _, name := range s.links(names) {
			nics = append(nics, Interface{Name: name})
		}
	}
	var zones []resourceplugin.Zone
	for _, nic := range nics {
		if speed := float64(s.speed(nic)); speed > 0 && slices.Contains(names, nic.Name) && !s.down(nic.Name) {
			zones = append(zones, resourceplugin.Zone{
				Location: resourceplugin.Location{Node: s.node(nic), Type: zoneType, Name: nic.Name},
				Capacity: speed,
				Reserved: min(speed, float64(nic.ReservedMbps)),
			})
		}
	}
	return zones
}

func (s scanner) has(name, file string) bool {
	_, err := os.Stat(filepath.Join(s.dir, name, file))
	return err == nil
}

func (s scanner) text(name, file string) string {
	return sysfile.Text(filepath.Join(s.dir, name), file)
}

// down is false for the state "unknown", in which many drivers leave a working link.
func (s scanner) down(name string) bool {
	return slices.Contains([]string{"down", "lowerlayerdown"}, s.text(name, "operstate"))
}

func (s scanner) speed(nic Interface) int {
	if nic.SpeedMbps > 0 {
		return int(nic.SpeedMbps)
	}
	if s.isBond(nic.Name) {
		return s.bondSpeed(nic.Name)
	}
	return sysfile.Number(filepath.Join(s.dir, nic.Name), "speed")
}

func (s scanner) node(nic Interface) int {
	if nic.NUMANode != nil {
		return int(*nic.NUMANode)
	}
	if len(s.nodes) == 1 {
		return s.nodes[0]
	}
	if s.isBond(nic.Name) {
		return s.bondNode(nic.Name)
	}
	device, err := filepath.EvalSymlinks(filepath.Join(s.dir, nic.Name, "device"))
	if err != nil {
		return resourceplugin.AnyNode
	}
	return sysfile.NUMANode(device, s.nodes)
}
