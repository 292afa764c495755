package validation

import (
	"cmp"
	"fmt"

	"k8s.io/utils/cpuset"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// ExclusiveCPUs returns the CPUs that an entry says are exclusive, in canonical form.
func (m Machine) ExclusiveCPUs(entry *api.ResourceAllocationInfo) (string, error) {
	text := entry.GetAnnotations()[extension.AnnotationExclusiveCPUs]
	if text == "" {
		return "", nil
	}
	if entry.GetOciPropertyName() != api.PropertyCpusetCpus || entry.GetAllocationResult() == "" {
		return "", fmt.Errorf("annotation %s belongs in the entry that sets %s", extension.AnnotationExclusiveCPUs, api.PropertyCpusetCpus)
	}
	return list("exclusive CPUs", text, m.CPUs, maxCPUs)
}

// Defaults checks a plugin's cpusets for containers with no grant, and returns them in canonical form.
func (m Machine) Defaults(defaults *extension.Cpusets) (*extension.Cpusets, error) {
	cpus, cpusErr := list("default CPUs", defaults.GetCpus(), m.CPUs, maxCPUs)
	mems, memsErr := list("default memory nodes", defaults.GetMems(), m.Nodes, maxNodes)
	return &extension.Cpusets{Cpus: cpus, Mems: mems}, cmp.Or(cpusErr, memsErr)
}

// CPUList checks a list of the machine's CPUs, and returns them.
func (m Machine) CPUList(text string) (cpuset.CPUSet, error) {
	checked, err := list("CPUs", text, m.CPUs, maxCPUs)
	if err != nil {
		return cpuset.New(), err
	}
	return cpuset.Parse(checked)
}
