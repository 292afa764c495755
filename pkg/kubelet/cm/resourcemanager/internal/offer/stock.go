package offer

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// TakeStock asks the device manager. The lock must not be held.
func TakeStock(devices device.Manager, machine numa.Mask, pod *v1.Pod, resource string) Stock {
	s := Stock{Resource: resource, Devices: devices.List(resource), Machine: machine, Held: map[string][]string{}}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		s.Held[c.Name] = devices.Held(pod.UID, c.Name, resource)
	}
	return s
}
