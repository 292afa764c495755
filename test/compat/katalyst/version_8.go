//go:build !pre2

package main

import pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"

// This file is Katalyst v0.5.0 to v0.5.7, built with go.mod.

const understandsResize, booksPodTotal = false, false

// requestedName returns the key of the only request.
func requestedName(req *pluginapi.ResourceRequest) string {
	for name := range req.ResourceRequests {
		return name
	}
	return ""
}

// addNewerFields has none to add at this version.
func addNewerFields(*pluginapi.ResourceAllocationInfo, *grant) {}
