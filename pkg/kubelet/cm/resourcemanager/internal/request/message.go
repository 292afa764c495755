package request

import (
	"encoding/json"
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	v1qos "k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Request is one question to a plugin.
type Request struct {
	Pod  *v1.Pod
	Need Need
	// Resizing says that the plugin was last asked for a different size.
	Resizing bool
	// PodScope says that Need is the pod's Total.
	PodScope bool
	// Current holds where the pod's containers run, and Taken the CPUs that are exclusive to other pods.
	Current map[string]state.Cpusets
	Taken   string
}

// HintsMessage returns the request as sent in GetTopologyHints.
func (r Request) HintsMessage() *pluginapi.ResourceRequest {
	return &pluginapi.ResourceRequest{
		PodUid:           string(r.Pod.UID),
		PodNamespace:     r.Pod.Namespace,
		PodName:          r.Pod.Name,
		ContainerName:    r.Need.Container.Name,
		ContainerType:    r.Need.Container.Type,
		ContainerIndex:   uint64(r.Need.Container.Index),
		PodRole:          r.Pod.Labels[pluginapi.LabelPodRole],
		PodType:          r.Pod.Annotations[pluginapi.AnnotationPodType],
		ResourceName:     r.Need.Name,
		ResourceRequests: r.quantities(),
		Labels:           r.Pod.Labels,
		Annotations:      r.annotations(),
		NativeQosClass:   string(v1qos.GetPodQOS(r.Pod)),
	}
}

func (r Request) quantities() map[string]float64 {
	quantities := map[string]float64{r.Need.Name: r.Need.Quantity}
	for resource, count := range r.Need.Devices {
		quantities[resource] = float64(count)
	}
	return quantities
}

func (r Request) annotations() map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, r.Pod.Annotations)
	// These are the kubelet's word, whatever the pod's author wrote.
	delete(annotations, pluginapi.AnnotationResizing)
	delete(annotations, pluginapi.AnnotationPodTotal)
	if r.Resizing {
		annotations[pluginapi.AnnotationResizing] = "true"
	}
	if r.Need.toldPodTotal() {
		totals := podTotals(r.Pod)
		maps.DeleteFunc(totals, func(name v1.ResourceName, _ resource.Quantity) bool { return !isCPUOrMemory(string(name)) })
		// Every quantity has a text form.
		encoded, _ := json.Marshal(totals)
		annotations[pluginapi.AnnotationPodTotal] = string(encoded)
	}
	return annotations
}

// AllocateMessage returns the request as sent in Allocate. It always has a
// hint, because Katalyst's plugins crash without one.
func (r Request) AllocateMessage(hint numa.Hint) *pluginapi.ResourceRequest {
	message := r.HintsMessage()
	message.Hint = &pluginapi.TopologyHint{Preferred: hint.Preferred}
	for _, node := range hint.Mask.Nodes() {
		message.Hint.Nodes = append(message.Hint.Nodes, uint64(node))
	}
	return message
}

// PodRequests returns what the whole pod requests, for plugins that ask to see it.
func (r Request) PodRequests(seesDaemonSets bool) *extensionapi.PodRequests {
	amounts := func(list v1.ResourceList) map[string]float64 {
		amounts := map[string]float64{}
		for name, quantity := range list {
			if !leftAlone(r.Pod, string(name), seesDaemonSets) {
				amounts[string(name)] = amount(name, quantity)
			}
		}
		return amounts
	}
	message := &extensionapi.PodRequests{PodScope: r.PodScope, TakenCpus: r.Taken}
	if resources := r.Pod.Spec.Resources; resources != nil {
		message.Requests, message.Limits = amounts(resources.Requests), amounts(resources.Limits)
	}
	for _, container := range Containers(r.Pod) {
		described := &extensionapi.ContainerRequests{Name: container.Name, Type: container.Type, Requests: amounts(container.requests), Limits: amounts(container.limits)}
		if current := r.Current[container.Name]; current != (state.Cpusets{}) {
			described.Current = &extensionapi.Cpusets{Cpus: current.CPUs, Mems: current.Mems}
		}
		message.Containers = append(message.Containers, described)
	}
	return message
}
