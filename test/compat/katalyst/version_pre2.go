//go:build pre2

package main

import pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"

// This file is Katalyst from v0.5.43, built with pre2.mod.

const understandsResize, booksPodTotal = true, true

// requestedName returns the key that the request is looked up by.
func requestedName(req *pluginapi.ResourceRequest) string { return req.ResourceName }

// addNewerFields uses the three allocation fields that this version added.
func addNewerFields(info *pluginapi.ResourceAllocationInfo, g *grant) {
	info.TopologyAssignments = map[uint64]uint64{g.Nodes[0]: uint64(g.Quantity)}
	info.Mounts = []*pluginapi.Mount{{HostPath: "/var/lib/katalyst", ContainerPath: "/katalyst", ReadOnly: true}}
	info.Devices = []*pluginapi.DeviceSpec{{HostPath: "/dev/null", ContainerPath: "/dev/" + nicName, Permissions: "rw"}}
}
