package podresources

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	katalystPrefix = "katalyst.kubewharf.io/"
	// entryOverhead covers the tags and lengths of one map entry.
	entryOverhead = 12
)

// encodeMetadata marshals a pod's role, type, labels and annotations into at
// most budget bytes. It keeps Katalyst's own keys first, then the shortest
// entries, and never cuts a value.
func encodeMetadata(spec *v1.Pod, budget int) []byte {
	extension := &podresourcesapi.PodExtension{Labels: map[string]string{}, Annotations: map[string]string{}}
	fits := func(size int) bool {
		if size+entryOverhead > budget {
			return false
		}
		budget -= size + entryOverhead
		return true
	}
	if role := spec.Labels[pluginapi.LabelPodRole]; fits(len(role)) {
		extension.PodRole = role
	}
	if podType := spec.Annotations[pluginapi.AnnotationPodType]; fits(len(podType)) {
		extension.PodType = podType
	}

	type entry struct {
		key, value string
		into       map[string]string
	}
	var entries []entry
	for key, value := range spec.Labels {
		entries = append(entries, entry{key, value, extension.Labels})
	}
	for key, value := range spec.Annotations {
		entries = append(entries, entry{key, value, extension.Annotations})
	}
	rank := func(e entry) int {
		if strings.HasPrefix(e.key, katalystPrefix) {
			return 0
		}
		return 1
	}
	size := func(e entry) int { return len(e.key) + len(e.value) }
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(size(a), size(b)), cmp.Compare(a.key, b.key))
	})
	for _, e := range entries {
		if fits(size(e)) {
			e.into[e.key] = e.value
		}
	}
	return marshal(extension)
}
