package framework

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Main is the name of the container that Pod makes.
const Main = "main"

const (
	// noteBirth is each container's first command. The termination log is the
	// one file that can still be read once the container has ended.
	noteBirth = "grep _allowed_list /proc/self/status >/dev/termination-log"
	// idle lets a container stop at once: as PID 1, sleep would ignore SIGTERM.
	idle = "trap 'exit 0' TERM; sleep 2147483647 & wait"
)

// Pod describes a pod with one idle container, Main, that has these requests
// and limits. It uses the node's network, which is quicker to set up.
func Pod(name string, resources ...string) *v1.Pod {
	return PodOf(name, Container(Main, resources...))
}

// PodOf is Pod with containers of the caller's choice.
func PodOf(name string, containers ...v1.Container) *v1.Pod {
	return &v1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec: v1.PodSpec{
			Containers:                   containers,
			HostNetwork:                  true,
			AutomountServiceAccountToken: new(false),
		},
	}
}

// Container describes an idle container. Each resource, such as "cpu=2", is
// both its request and its limit.
func Container(name string, resources ...string) v1.Container {
	return Script(name, idle, resources...)
}

// Script is a Container that runs a shell script and ends.
func Script(name, script string, resources ...string) v1.Container {
	return v1.Container{
		Name:            name,
		Image:           testbed.BusyboxImage,
		ImagePullPolicy: v1.PullNever,
		Command:         []string{"sh", "-c", noteBirth + "; " + script},
		Resources:       Resources(resources...),
	}
}

// Sidecar is a Container for a pod's init containers that keeps running.
func Sidecar(name string, resources ...string) v1.Container {
	container := Container(name, resources...)
	container.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	return container
}

// Resources makes equal requests and limits of entries such as "memory=64Mi".
func Resources(resources ...string) v1.ResourceRequirements {
	list := v1.ResourceList{}
	for _, entry := range resources {
		name, quantity, _ := strings.Cut(entry, "=")
		list[v1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return v1.ResourceRequirements{Requests: list, Limits: list.DeepCopy()}
}
