package nic

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// representorPort matches the port names of a NIC's built-in switch that lead to a
// function and not to a cable, such as pf0vf1. Older drivers give just a number.
var representorPort = regexp.MustCompile(`^((c\d+)?pf\d+.*|(vf)?\d+)$`)

// links returns one interface for each physical link, or for each bond of them.
func (s scanner) links(names []string) []string {
	var links []string
	seen := map[string]bool{}
	for _, name := range names {
		// A virtual function's bandwidth is part of its physical function's.
		if !s.has(name, "device") || s.has(name, "device/physfn") || s.isRepresentor(name) {
			continue
		}
		switch master, port := s.master(name), s.port(name); {
		case s.isBond(master):
			links = append(links, master)
		case master != "" && s.has(master, "device"):
			// A cloud's fast path, which the virtual NIC above it stands for.
		case !seen[port]:
			links, seen[port] = append(links, name), true
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}

func (s scanner) isRepresentor(name string) bool {
	port := s.text(name, "phys_port_name")
	return representorPort.MatchString(port) && (strings.Contains(port, "f") || s.text(name, "phys_switch_id") != "")
}

// port is equal for interfaces on one connector, such as InfiniBand partitions.
func (s scanner) port(name string) string {
	device, err := filepath.EvalSymlinks(filepath.Join(s.dir, name, "device"))
	if err != nil || !s.has(name, "dev_port") {
		return name
	}
	return strings.Join([]string{device, s.text(name, "dev_port"), s.text(name, "dev_id"), s.text(name, "phys_port_name")}, " ")
}

// master returns the bond, bridge or other interface that one is enslaved to, or "".
func (s scanner) master(name string) string {
	target, err := os.Readlink(filepath.Join(s.dir, name, "master"))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

func (s scanner) isBond(name string) bool { return name != "" && s.has(name, "bonding/mode") }

func (s scanner) members(bond string) []string {
	return slices.DeleteFunc(s.names(), func(name string) bool { return s.master(name) != bond })
}

// bondSpeed returns what the members that carry traffic can send together.
func (s scanner) bondSpeed(bond string) int {
	mode, _, _ := strings.Cut(s.text(bond, "bonding/mode"), " ")
	active, aggregator := s.text(bond, "bonding/active_slave"), s.text(bond, "bonding/ad_aggregator")
	total := 0
	for _, member := range s.members(bond) {
		switch speed := s.speed(Interface{Name: member}); {
		case speed <= 0 || s.down(member):
		case mode == "active-backup" && active != "" && member != active:
		case mode == "802.3ad" && aggregator != "" && s.text(member, "bonding_slave/ad_aggregator_id") != aggregator:
		case total > 0 && (mode == "active-backup" || mode == "broadcast"):
			total = min(total, speed)
		default:
			total += speed
		}
	}
	return total
}

// bondNode counts idle members too, so that a failover does not move the bond.
func (s scanner) bondNode(bond string) int {
	var nodes []int
	for _, member := range s.members(bond) {
		nodes = append(nodes, s.node(Interface{Name: member}))
	}
	if nodes = slices.Compact(nodes); len(nodes) != 1 {
		return resourceplugin.AnyNode
	}
	return nodes[0]
}
