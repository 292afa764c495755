package main

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

// claimedResource stands for the resource of a device in a DRA claim, which has none.
const claimedResource = "DRA"

// deviceView is a device plugin's device, or one that a pod has claimed.
type deviceView struct {
	Resource string `json:"resource"`
	ID       string `json:"id"`
	// NUMANodes is empty for a device with no known locality.
	NUMANodes []int    `json:"numaNodes"`
	Pods      []string `json:"pods"`
}

func devicesOf(snapshot *zones.Snapshot) []*deviceView {
	devices, byID := []*deviceView{}, map[[2]string]*deviceView{}
	device := func(resource, id string) *deviceView {
		key := [2]string{resource, id}
		if byID[key] == nil {
			byID[key] = &deviceView{Resource: resource, ID: id, NUMANodes: []int{}, Pods: []string{}}
			devices = append(devices, byID[key])
		}
		return byID[key]
	}
	// The kubelet lists a device once for each of its NUMA nodes.
	for _, group := range snapshot.Allocatable.GetDevices() {
		for _, id := range group.GetDeviceIds() {
			d := device(group.GetResourceName(), id)
			for _, node := range group.GetTopology().GetNodes() {
				d.addNode(int(node.GetID()))
			}
		}
	}
	for _, pod := range snapshot.Pods {
		for _, container := range pod.Containers {
			for _, group := range container.GetDevices() {
				for _, id := range group.GetDeviceIds() {
					d := device(group.GetResourceName(), id)
					d.Pods = insertOnce(d.Pods, pod.GetNamespace()+"/"+pod.GetName())
				}
			}
		}
	}
	for _, pod := range snapshot.Status.GetPods() {
		for _, claimed := range pod.GetClaimedDevices() {
			d := device(claimedResource, claimed.GetName())
			d.Pods = insertOnce(d.Pods, podLabel(pod.GetNamespace(), pod.GetName(), pod.GetUid()))
			for _, node := range claimed.GetNumaNodes() {
				d.addNode(int(node))
			}
		}
	}
	slices.SortFunc(devices, func(a, b *deviceView) int {
		return cmp.Or(strings.Compare(a.Resource, b.Resource), cmp.Compare(len(a.ID), len(b.ID)), strings.Compare(a.ID, b.ID))
	})
	return devices
}

// addNode leaves out the -1 that device plugins pass on from sysfs.
func (d *deviceView) addNode(node int) {
	if node >= 0 && !slices.Contains(d.NUMANodes, node) {
		d.NUMANodes = append(d.NUMANodes, node)
	}
}

// drawDevices lists the devices that pods have on a NUMA node, or with no node those with no locality.
// Free ones are only counted, in the node's heading, since a node can have hundreds.
func (v *topologyView) drawDevices(p *page, node, indent string) {
	for _, d := range v.Devices {
		here := slices.ContainsFunc(d.NUMANodes, func(id int) bool { return strconv.Itoa(id) == node })
		if len(d.Pods) > 0 && (here || node == "" && len(d.NUMANodes) == 0) {
			p.linef("%sdevice %s %s   %s", indent, d.Resource, d.ID, strings.Join(d.Pods, ", "))
		}
	}
}
