package policy

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Reserved names the static manager that writes a property, by property. Its
// methods say why a plugin must stand by, or return "".
type Reserved map[string]string

// ForResource covers the resources that the static managers allocate themselves.
func (r Reserved) ForResource(resource string) string { return r.forProperty(cpusetOf(resource)) }

// ForEntries covers any other plugin, once an answer shows what it sets.
func (r Reserved) ForEntries(entries map[string]state.Entry) (why string) {
	for _, entry := range entries {
		if entry.Value != "" {
			// The same entries must give the same reason, in whatever order they come.
			why = max(why, r.forProperty(entry.Property))
		}
	}
	return why
}

func (r Reserved) forProperty(property string) string {
	if r[property] == "" {
		return ""
	}
	return fmt.Sprintf("the kubelet's %s sets %s", r[property], property)
}

// cpusetOf returns the property by which a container is given a resource, if it is cpu or a kind of memory.
func cpusetOf(resource string) string {
	switch name := v1.ResourceName(resource); {
	case name == v1.ResourceCPU:
		return pluginapi.PropertyCpusetCpus
	case name == v1.ResourceMemory || v1helper.IsHugePageResourceName(name):
		return pluginapi.PropertyCpusetMems
	}
	return ""
}
