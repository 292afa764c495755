// Package dra runs the DRA driver of test/compat on a node, and claims its devices.
package dra

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Driver is the driver's name.
const Driver = "dra.example.com"

// localDevices are those that Start publishes. Any other passes for one on a network.
var localDevices = []string{"gpu-0", "gpu-1", "nic-1", "numbered-1", "own-1", "remote"}

// Start runs the driver until it has published a guest's devices, each of which says where it is in another way:
//
//	gpu-0, gpu-1       by PCI address, on sockets 0 and 1
//	nic-1              by root complex, on socket 1
//	numbered-1, own-1  on NUMA node 1, by the standard attribute and by the driver's "numa"
//	remote             not at all
func Start(ctx context.Context, n *testbed.Node, kubeconfig string) (*testbed.Process, error) {
	const standard = ",resource.kubernetes.io/"
	args := []string{"dra", "--kubeconfig=" + kubeconfig, "--node-name=" + n.Name}
	for _, device := range []string{
		"gpu-0" + standard + "pciBusID=" + testbed.PCIDevices(0)[0].Address,
		"gpu-1" + standard + "pciBusID=" + testbed.PCIDevices(1)[0].Address,
		"nic-1" + standard + "pcieRoot=" + testbed.PCIDevices(1)[0].Root,
		"numbered-1" + standard + "numaNode=1", "own-1,numa=1", "remote",
	} {
		args = append(args, "--device="+device)
	}
	driver, err := n.StartProgram(ctx, "device-drivers", args...)
	if err != nil {
		return nil, err
	}
	_, err = AwaitSlice(ctx, n, "")
	return driver, err
}

// AwaitSlice returns the driver's slice, once it is another than the old one. A kubelet deletes it soon after its start.
func AwaitSlice(ctx context.Context, n *testbed.Node, old types.UID) (current types.UID, err error) {
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		list, err := n.Client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: resourceapi.ResourceSliceSelectorNodeName + "=" + n.Name})
		if err != nil || len(list.Items) == 0 {
			return false, err
		}
		current = list.Items[0].UID
		return current != old, nil
	})
	if err != nil {
		return "", fmt.Errorf("wait for the DRA driver's ResourceSlice: %w", err)
	}
	return current, nil
}

// Claim does the scheduler's part but for the binding. It creates a pod whose first
// container has a new claim, to which it allocates some of the driver's devices.
func Claim(ctx context.Context, n *testbed.Node, pod *v1.Pod, devices ...string) (*v1.Pod, *resourceapi.ResourceClaim, error) {
	const name = "accelerator"
	claims := n.Client.ResourceV1().ResourceClaims(pod.Namespace)
	claim, err := claims.Create(ctx, &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{GenerateName: pod.Name + "-"},
		Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
			{Name: name, Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: name, Count: int64(len(devices))}},
		}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, nil, err
	}
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: name, ResourceClaimName: &claim.Name}}
	pod.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: name}}
	if pod, err = n.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return nil, nil, err
	}
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	for _, device := range devices {
		if slices.Contains(localDevices, device) {
			claim.Status.Allocation.NodeSelector = &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
				MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name", Operator: v1.NodeSelectorOpIn, Values: []string{n.Name}}},
			}}}
		}
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results,
			resourceapi.DeviceRequestAllocationResult{Request: name, Driver: Driver, Pool: n.Name, Device: device})
	}
	claim, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return pod, claim, err
}

// Bind gives a pod to a node.
func Bind(ctx context.Context, n *testbed.Node, pod *v1.Pod) error {
	return n.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Target:     v1.ObjectReference{Kind: "Node", Name: n.Name},
	}, metav1.CreateOptions{})
}
