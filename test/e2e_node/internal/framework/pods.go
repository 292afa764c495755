package framework

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// CreatePod binds a pod to the node, and does not wait.
func (n *Node) CreatePod(ctx context.Context, pod *v1.Pod) *v1.Pod {
	ginkgo.GinkgoHelper()
	pod = pod.DeepCopy()
	pod.Spec.NodeName = n.Name
	return Must(n.Client.CoreV1().Pods(cmp.Or(pod.Namespace, n.Namespace)).Create(ctx, pod, metav1.CreateOptions{}))
}

// RunPod creates a pod and waits until it runs.
func (n *Node) RunPod(ctx context.Context, pod *v1.Pod) *v1.Pod {
	ginkgo.GinkgoHelper()
	return n.WaitRunning(ctx, n.CreatePod(ctx, pod))
}

// GetPod fetches a pod's current state.
func (n *Node) GetPod(ctx context.Context, pod *v1.Pod) (*v1.Pod, error) {
	return n.Client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
}

// Phase returns, for Eventually, a pod's phase.
func (n *Node) Phase(pod *v1.Pod) func(context.Context) (v1.PodPhase, error) {
	return func(ctx context.Context) (v1.PodPhase, error) {
		current, err := n.GetPod(ctx, pod)
		if err != nil {
			return "", err
		}
		return current.Status.Phase, nil
	}
}

// WaitRunning waits until all of a pod's app containers run.
func (n *Node) WaitRunning(ctx context.Context, pod *v1.Pod) *v1.Pod {
	ginkgo.GinkgoHelper()
	return n.waitFor(ctx, pod, v1.PodRunning)
}

// WaitSucceeded waits until a pod has run to its end.
func (n *Node) WaitSucceeded(ctx context.Context, pod *v1.Pod) *v1.Pod {
	ginkgo.GinkgoHelper()
	return n.waitFor(ctx, pod, v1.PodSucceeded)
}

// WaitFailed waits until a pod has failed, and returns its status.
func (n *Node) WaitFailed(ctx context.Context, pod *v1.Pod) v1.PodStatus {
	ginkgo.GinkgoHelper()
	return n.waitFor(ctx, pod, v1.PodFailed).Status
}

func (n *Node) waitFor(ctx context.Context, pod *v1.Pod, want v1.PodPhase) (current *v1.Pod) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ctx, func() (err error) {
		if current, err = n.GetPod(ctx, pod); err != nil {
			return err
		}
		status := current.Status
		state := fmt.Sprintf("pod %s is %s, not %s: %s %s", pod.Name, status.Phase, want, status.Reason, status.Message)
		settled := true
		for _, container := range status.ContainerStatuses {
			if want == v1.PodRunning && container.State.Running == nil {
				settled = false
				state += fmt.Sprintf("\ncontainer %s: %v", container.Name, &container.State)
			}
		}
		switch {
		case status.Phase == want && settled:
			return nil
		case status.Phase == v1.PodFailed || status.Phase == v1.PodSucceeded:
			return gomega.StopTrying(state)
		}
		return errors.New(state)
	}).Should(gomega.Succeed())
	return current
}

// Resize gives Main these requests and limits, and does not wait.
func (n *Node) Resize(ctx context.Context, pod *v1.Pod, resources ...string) {
	ginkgo.GinkgoHelper()
	patch := Must(json.Marshal(map[string]any{"spec": map[string]any{
		"containers": []map[string]any{{"name": Main, "resources": Resources(resources...)}},
	}}))
	Must(n.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize"))
}

// DeletePods deletes pods, and waits until the kubelet has let go of them.
func (n *Node) DeletePods(ctx context.Context, pods ...*v1.Pod) {
	ginkgo.GinkgoHelper()
	for _, pod := range pods {
		if err := n.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			gomega.Expect(err).NotTo(gomega.HaveOccurred())
		}
	}
	for _, pod := range pods {
		gomega.Eventually(ctx, func() error {
			_, err := n.GetPod(ctx, pod)
			return err
		}).Should(gomega.MatchError(apierrors.IsNotFound, "IsNotFound"), "pod %s is still there", pod.Name)
	}
}

// DeleteAllPods empties the node's namespace, for specs that share a node.
func (n *Node) DeleteAllPods(ctx context.Context) {
	ginkgo.GinkgoHelper()
	var pods []*v1.Pod
	for _, pod := range Must(n.Client.CoreV1().Pods(n.Namespace).List(ctx, metav1.ListOptions{})).Items {
		pods = append(pods, &pod)
	}
	n.DeletePods(ctx, pods...)
}

// RunningContainer waits until a pod's container runs, and returns it.
func (n *Node) RunningContainer(ctx context.Context, pod *v1.Pod, name string) (container *testbed.Container) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ctx, func() (err error) {
		container, err = n.Container(ctx, pod.UID, name)
		return err
	}).Should(gomega.Succeed())
	return container
}

// CPUs returns, for Eventually, the CPUs of a pod's running container.
func (n *Node) CPUs(pod *v1.Pod, name string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		container, err := n.Container(ctx, pod.UID, name)
		if err != nil {
			return "", err
		}
		return container.CPUs(ctx)
	}
}

// Placement is where a container may run, in the kernel's list format.
type Placement struct {
	CPUs, MemoryNodes string
}

// Birth is the placement that the first command of a container made by this
// package saw. The container may have ended since.
func (n *Node) Birth(ctx context.Context, pod *v1.Pod, name string) Placement {
	ginkgo.GinkgoHelper()
	var fields []string
	gomega.Eventually(ctx, func() ([]string, error) {
		note, err := n.birthNote(ctx, pod, name)
		fields = strings.Fields(note)
		return fields, err
	}).Should(gomega.HaveLen(4))
	return Placement{CPUs: fields[1], MemoryNodes: fields[3]}
}

func (n *Node) birthNote(ctx context.Context, pod *v1.Pod, name string) (string, error) {
	container, err := n.Container(ctx, pod.UID, name)
	if err == nil {
		return container.ReadFile(ctx, v1.TerminationMessagePathDefault)
	}
	current, getErr := n.GetPod(ctx, pod)
	if getErr != nil {
		return "", getErr
	}
	for _, status := range slices.Concat(current.Status.InitContainerStatuses, current.Status.ContainerStatuses) {
		if status.Name == name && status.State.Terminated != nil {
			return status.State.Terminated.Message, nil
		}
	}
	return "", err
}
