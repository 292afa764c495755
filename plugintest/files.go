package plugintest

import (
	"maps"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// filesOf adds to the runtime's cgroup v2 files the further lines, which a kubelet writes to the kernel itself.
func filesOf(told map[string]string, allocations []*podresourcesapi.AllocationStatus) map[string]string {
	files := maps.Clone(told)
	for name, line := range told {
		file, all := cgroupfile.File(name), cgroupfile.Settings{}
		for _, allocation := range allocations {
			// The kubelet has checked them.
			settings, _ := file.Parse(allocation.Cgroup[file.Property()])
			maps.Copy(all, settings)
		}
		if value := all.String(); strings.HasPrefix(value, line+"\n") {
			files[name] = value
		}
	}
	return files
}
