package align

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Strict reports whether the policy promises alignment, and not just an effort.
func (t Topology) Strict() bool { return t.Policy != PolicyNone && t.Policy != policyBestEffort }

// Check complains if a container's cpusets reach outside its NUMA nodes.
func (t Topology) Check(values cgroup.Values, nodes numa.Mask) error {
	// The values have been validated.
	cpus, _ := cpuset.Parse(values[pluginapi.PropertyCpusetCpus])
	mems, _ := cpuset.Parse(values[pluginapi.PropertyCpusetMems])
	cpuNodes, nodeOf := numa.Mask(0), t.Machine.Current().CPUNodes
	for _, cpu := range cpus.UnsortedList() {
		if node, found := nodeOf[cpu]; found {
			cpuNodes |= numa.MaskOf(node)
		}
	}
	switch {
	case !nodes.Contains(cpuNodes):
		return fmt.Errorf("CPUs %s are on NUMA nodes {%s}, and topology policy %s binds the container to {%s}", cpus, cpuNodes, t.Policy, nodes)
	case !nodes.Contains(numa.MaskOf(mems.List()...)):
		return fmt.Errorf("its memory is on NUMA nodes {%s}, and topology policy %s binds the container to {%s}", mems, t.Policy, nodes)
	}
	return nil
}
