package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const (
	containerName = "main"
	// patience is enough for an emulated machine on a busy host.
	patience = 5 * time.Minute
)

// await retries a check until it passes, and otherwise returns its last error.
func await(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		// The deadline would hide the cause.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, last)
	}
	return nil
}

// newPod describes an idle pod whose limits are its requests.
func newPod(name string, requests map[v1.ResourceName]string) *v1.Pod {
	list := v1.ResourceList{}
	for name, quantity := range requests {
		list[name] = resource.MustParse(quantity)
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: v1.PodSpec{
			HostNetwork:                  true,
			AutomountServiceAccountToken: new(false),
			Containers: []v1.Container{{
				Name:            containerName,
				Image:           testbed.BusyboxImage,
				ImagePullPolicy: v1.PullNever,
				Resources:       v1.ResourceRequirements{Requests: list, Limits: list},
			}},
		},
	}
}

// submit creates the pods and waits until each has left Pending, which must be
// for the given phase. It updates the pods that it was given.
func (d *demo) submit(ctx context.Context, phase v1.PodPhase, pods ...*v1.Pod) error {
	api := d.node.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, pod := range pods {
		pod.Spec.NodeName = d.node.Name
		if _, err := api.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return d.awaitPhase(ctx, phase, pods...)
}

func (d *demo) awaitPhase(ctx context.Context, phase v1.PodPhase, pods ...*v1.Pod) error {
	api := d.node.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for _, pod := range pods {
		err := await(ctx, "pod "+pod.Name, func(ctx context.Context) error {
			current, err := api.Get(ctx, pod.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if *pod = *current; pod.Status.Phase == v1.PodPending {
				return fmt.Errorf("it is still Pending: %v", pod.Status.ContainerStatuses)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if pod.Status.Phase != phase {
			return fmt.Errorf("pod %s is %s, not %s: %s %s", pod.Name, pod.Status.Phase, phase, pod.Status.Reason, pod.Status.Message)
		}
	}
	return nil
}

// confinement is what the node's kernel says of a container's first process.
type confinement struct {
	pid         int
	cpus        cpuset.CPUSet
	memoryNodes string
}

func (d *demo) inspect(ctx context.Context, pod *v1.Pod) (confinement, error) {
	container, err := d.node.Container(ctx, pod.UID, containerName)
	if err != nil {
		return confinement{}, err
	}
	c := confinement{pid: container.PID}
	cpus, err := container.CPUs(ctx)
	if err != nil {
		return c, err
	}
	if c.cpus, err = cpuset.Parse(cpus); err != nil {
		return c, err
	}
	c.memoryNodes, err = container.MemoryNodes(ctx)
	return c, err
}

func (d *demo) showMap(ctx context.Context) error { return d.resourcectl(ctx, "topology") }

func (d *demo) resourcectl(ctx context.Context, args ...string) error {
	output, err := d.node.Run(ctx, "resourcectl", args...)
	if err == nil {
		d.exhibit("$ resourcectl "+strings.Join(args, " "), output)
	}
	return err
}
