package resourcemanager

import (
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// PreSandbox fails while a pod has to wait for a grant, whose annotations its sandbox must have.
func (m *Manager) PreSandbox(spec *v1.Pod) error {
	m.mon.Lock()
	defer m.mon.Unlock()
	if err := m.ensureAdmitted(spec); err != nil {
		return err
	}
	budget, cancel := context.WithTimeout(m.mon.Context(), admissionBudget)
	defer cancel()
	m.queue.AwaitGrants(budget, m.store.Pod(spec.UID))
	_, err := m.queue.MayStart(spec.UID, policy.Sandbox)
	return err
}

// SandboxAnnotations returns the annotations that plugins give any of a pod's containers.
// Where containers disagree the main one wins, and then the last in the pod.
func (m *Manager) SandboxAnnotations(uid types.UID) map[string]string {
	m.mon.Lock()
	defer m.mon.Unlock()
	p := m.store.Pod(uid)
	if p.Spec() == nil {
		return nil
	}
	containers := request.Containers(p.Spec())
	main := slices.IndexFunc(containers, func(c request.Container) bool { return c.Type == pluginapi.ContainerType_MAIN })
	annotations := map[string]string{}
	for _, container := range append(containers, containers[main]) {
		for _, entry := range m.entriesOf(p, container.Name) {
			maps.Copy(annotations, entry.Annotations)
		}
	}
	maps.DeleteFunc(annotations, func(name, _ string) bool {
		return KubeletReadsAnnotation(name) || strings.HasPrefix(name, "kubernetes.io/config.")
	})
	return annotations
}

// KubeletReadsAnnotation reports whether an annotation is of those that the kubelet
// reads back from the runtime. A plugin may not set even one that the kubelet has not.
func KubeletReadsAnnotation(name string) bool {
	return strings.HasPrefix(name, "io.kubernetes.container.") || strings.HasPrefix(name, "io.kubernetes.pod.")
}
