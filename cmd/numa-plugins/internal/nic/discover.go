package nic

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// Config is the nic section of the configuration file.
type Config struct {
	// Interfaces lists the NICs to manage. The default is every physical one.
	Interfaces []Interface `json:"interfaces"`
}

// Interface names a NIC, and overrides what sysfs says of it.
type Interface struct {
	Name         string `json:"name"`
	SpeedMbps    uint32 `json:"speedMbps"`
	ReservedMbps uint32 `json:"reservedMbps"`
	NUMANode     *int   `json:"numaNode"`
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
		key := fmt.Sprintf("nic.interfaces[%d]", i)
		switch {
		case !slices.Contains(s.names(), nic.Name):
			return fmt.Errorf("%s.name: %s has no interface %q; a plugin in a pod needs hostNetwork", key, s.dir, nic.Name)
		case slices.ContainsFunc(s.config.Interfaces[:i], func(other Interface) bool { return other.Name == nic.Name }):
			return fmt.Errorf("%s.name: %q is listed twice", key, nic.Name)
		case nic.NUMANode != nil && !slices.Contains(s.nodes, *nic.NUMANode):
			return fmt.Errorf("%s.numaNode: the machine has no NUMA node %d", key, *nic.NUMANode)
		case s.speed(nic) > 0 && int(nic.ReservedMbps) > s.speed(nic):
			return fmt.Errorf("%s.reservedMbps: %d is more than the speed of %s, %d", key, nic.ReservedMbps, nic.Name, s.speed(nic))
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

// zones returns the NICs whose speed is known, which a link that is down has not.
func (s scanner) zones() []resourceplugin.Zone {
	nics := s.config.Interfaces
	if len(nics) == 0 {
		for _, name := range s.names() {
			// A virtual function's bandwidth is part of its physical function's.
			if s.has(name, "device") && !s.has(name, "device/physfn") {
				nics = append(nics, Interface{Name: name})
			}
		}
	}
	var zones []resourceplugin.Zone
	for _, nic := range nics {
		if speed := float64(s.speed(nic)); speed > 0 && s.has(nic.Name, ".") {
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

func (s scanner) speed(nic Interface) int {
	if nic.SpeedMbps > 0 {
		return int(nic.SpeedMbps)
	}
	return readNumber(filepath.Join(s.dir, nic.Name, "speed"))
}

func (s scanner) node(nic Interface) int {
	if nic.NUMANode != nil {
		return *nic.NUMANode
	}
	if len(s.nodes) == 1 {
		return s.nodes[0]
	}
	// A virtio or USB NIC has no node of its own: the PCI device above it has.
	device, err := filepath.EvalSymlinks(filepath.Join(s.dir, nic.Name, "device"))
	for ; err == nil && device != filepath.Dir(device); device = filepath.Dir(device) {
		if node := readNumber(filepath.Join(device, "numa_node")); slices.Contains(s.nodes, node) {
			return node
		}
	}
	return resourceplugin.AnyNode
}

// readNumber returns -1 for a value that is unknown, as sysfs itself does.
func readNumber(path string) int {
	text, err := os.ReadFile(path)
	if err != nil {
		return -1
	}
	n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 32)
	if err != nil {
		return -1
	}
	return int(n)
}
