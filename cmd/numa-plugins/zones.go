package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

func printZones(out io.Writer, plugins []resourceplugin.Plugin) error {
	// Errors from writing come back from Flush.
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "RESOURCE\tNUMA NODE\tDEVICE\tCAPACITY\tALLOCATABLE")
	for _, plugin := range plugins {
		if plugin.Zones == nil {
			continue
		}
		zones := plugin.Zones()
		if len(zones) == 0 {
			_, _ = fmt.Fprintf(table, "%s\t-\t-\t0\t0\n", plugin.Resource)
		}
		for _, zone := range zones {
			node := strconv.Itoa(zone.Node)
			if zone.Node == resourceplugin.AnyNode {
				node = "any"
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%.0f\t%.0f\n", plugin.Resource, node, cmp.Or(zone.Name, "-"), zone.Capacity, zone.Capacity-zone.Reserved)
		}
	}
	return table.Flush()
}
