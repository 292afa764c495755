package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

const (
	// mapWidth keeps a row of cores, with its label, within 80 columns.
	mapWidth = 68
	// podsShown is how many of a pool's pods the legend names.
	podsShown = 3
)

func (v *topologyView) draw(p *page) {
	v.drawZones(p, v.Zones, "")
	v.drawDevices(p, "", "")
	p.linef("")
	if len(v.CPUSets) == 0 {
		p.linef("No container is confined to a cpuset.")
		return
	}
	var rows [][]string
	for _, set := range v.CPUSets {
		pods := strings.Join(set.Pods[:min(len(set.Pods), podsShown)], ", ")
		if more := len(set.Pods) - podsShown; more > 0 {
			pods += fmt.Sprintf(" and %d more", more)
		}
		rows = append(rows, []string{set.Key, string(set.Use), set.CPUs, cmp.Or(strings.Join(set.Mems, " "), "any"), pods})
	}
	p.table("KEY USE CPUS MEMORY-NODES PODS", rows)
}

func (v *topologyView) drawZones(p *page, list []*zones.Zone, indent string) {
	// Devices come in the order of text, where eth10 is before eth2.
	list = slices.SortedStableFunc(slices.Values(list), func(a, b *zones.Zone) int {
		return cmp.Or(strings.Compare(a.Type, b.Type), cmp.Compare(len(a.Name), len(b.Name)))
	})
	for _, zone := range list {
		title := zone.Type
		if zone.Type == zones.TypeNUMA {
			title = "NUMA node"
		}
		p.linef("%s%s %s   %s", indent, title, zone.Name, usage(zone))
		if zone.Type == zones.TypeNUMA {
			v.drawCores(p, zone.Name, indent+"  ")
			v.drawDevices(p, zone.Name, indent+"  ")
		}
		v.drawZones(p, zone.Children, indent+"  ")
	}
}

func (v *topologyView) drawCores(p *page, node, indent string) {
	// One width for the whole machine lines the NUMA nodes up with each other.
	var width int
	for _, core := range v.Cores {
		for _, cpu := range core.CPUs {
			width = max(width, len(strconv.Itoa(cpu)), len(v.keysOf(cpu)))
		}
	}
	var cpuRow, keyRow string
	flush := func() {
		if cpuRow != "" {
			p.linef("%sCPUs  %s", indent, cpuRow)
			p.linef("%sowner %s", indent, keyRow)
		}
		cpuRow, keyRow = "", ""
	}
	for _, core := range v.Cores {
		if strconv.Itoa(core.NUMANode) != node {
			continue
		}
		var cpus, keys []string
		for _, cpu := range core.CPUs {
			cpus = append(cpus, fmt.Sprintf("%*d", width, cpu))
			keys = append(keys, fmt.Sprintf("%*s", width, v.keysOf(cpu)))
		}
		cell := " [" + strings.Join(cpus, " ") + "]"
		if len(cpuRow)+len(cell) > mapWidth {
			flush()
		}
		cpuRow += cell
		keyRow += "  " + strings.Join(keys, " ") + " "
	}
	flush()
}

func (v *topologyView) keysOf(cpu int) string {
	var keys []string
	for _, set := range v.CPUSets {
		if set.set.Contains(cpu) {
			keys = append(keys, set.Key)
		}
	}
	if len(keys) > 3 {
		return "*"
	}
	return cmp.Or(strings.Join(keys, ""), ".")
}

// usage reads like "held: 2/3 cpu, 128Mi/1.9Gi memory".
func usage(zone *zones.Zone) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(zone.Allocatable)) {
		if allocatable := zone.Allocatable[name]; !allocatable.IsZero() || name == v1.ResourceCPU {
			parts = append(parts, fmt.Sprintf("%s/%s %s", rounded(zone.Allocated(name)), rounded(allocatable), name))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "held: " + strings.Join(parts, ", ")
}

// rounded shortens a number of bytes, which is rarely a whole number of GiB.
func rounded(quantity resource.Quantity) string {
	value := quantity.AsApproximateFloat64()
	if quantity.Format != resource.BinarySI || value < 1<<20 {
		return strconv.FormatFloat(math.Round(value*1000)/1000, 'f', -1, 64)
	}
	unit := "Mi"
	value /= 1 << 20
	for _, larger := range []string{"Gi", "Ti"} {
		if value >= 1<<10 {
			value, unit = value/(1<<10), larger
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}
