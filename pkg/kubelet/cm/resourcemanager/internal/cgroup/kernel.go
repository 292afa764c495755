package cgroup

import (
	"os"
	"path/filepath"
	"strings"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// ReadCpusets returns a container's cpusets as the kernel has them, or nil if
// its cgroup is not found directly below podDir. The runtime only reports what
// it last wrote, which misses a change made behind its back.
func ReadCpusets(podDir, containerID string) Values {
	children, err := os.ReadDir(podDir)
	if err != nil {
		return nil
	}
	for _, child := range children {
		// CRI-O puts its monitor in a sibling that is named after the container too.
		if !strings.Contains(child.Name(), containerID) || strings.Contains(child.Name(), "conmon") {
			continue
		}
		values := Values{}
		for property, file := range map[string]string{pluginapi.PropertyCpusetCpus: "cpuset.cpus", pluginapi.PropertyCpusetMems: "cpuset.mems"} {
			list, err := os.ReadFile(filepath.Join(podDir, child.Name(), file))
			if err != nil {
				return nil
			}
			values[property] = strings.TrimSpace(string(list))
		}
		return values
	}
	return nil
}
