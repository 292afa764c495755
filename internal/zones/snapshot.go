// Package zones joins the machine's topology with what the kubelet has handed
// out, for the programs that show or publish it.
package zones

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

const (
	annotationMemoryEnhancement = "katalyst.kubewharf.io/memory_enhancement"
	annotationNUMABind          = "resource-plugins.kubeletresourceplugins.github.io/numa-bind"
)

// Snapshot is the node as read from sysfs and the kubelet. The parts are read
// one after another, so a pod can be in one and missing from the next.
type Snapshot struct {
	Machine     *machine.Topology
	Allocatable client.Allocatable
	Pods        []client.Pod
	Status      *api.GetStatusResponse
}

// Read takes a snapshot.
func Read(ctx context.Context, kubelet *client.Client, topology *machine.Topology) (*Snapshot, error) {
	s := &Snapshot{Machine: topology}
	var err error
	if s.Pods, err = kubelet.List(ctx); err != nil {
		return nil, err
	}
	if s.Allocatable, err = kubelet.GetAllocatableResources(ctx); err != nil {
		return nil, err
	}
	// Last, so that it knows every pod that was listed and is still there.
	if s.Status, err = kubelet.Status(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// PodName identifies a pod as pod-resources does.
type PodName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (p PodName) String() string {
	return p.Namespace + "/" + p.Name
}

func nameOf(pod interface {
	GetNamespace() string
	GetName() string
}) PodName {
	return PodName{pod.GetNamespace(), pod.GetName()}
}

// statuses indexes the manager's pods. One that is being released has stopped,
// and its name may already belong to its replacement.
func (s *Snapshot) statuses() map[PodName]*api.PodStatus {
	byName := map[PodName]*api.PodStatus{}
	for _, pod := range s.Status.GetPods() {
		if _, taken := byName[nameOf(pod)]; !taken || len(pod.GetReleasing()) == 0 {
			byName[nameOf(pod)] = pod
		}
	}
	return byName
}

// numaBound reports whether the pod asks the bundled plugins or Katalyst to bind it to NUMA nodes.
func numaBound(pod client.Pod) (bool, error) {
	if pod.Annotations[annotationNUMABind] == "true" {
		return true, nil
	}
	text := pod.Annotations[annotationMemoryEnhancement]
	if text == "" {
		return false, nil
	}
	var enhancements map[string]string
	if err := json.Unmarshal([]byte(text), &enhancements); err != nil {
		return false, fmt.Errorf("annotation %s: %w", annotationMemoryEnhancement, err)
	}
	return enhancements["numa_binding"] == "true", nil
}
