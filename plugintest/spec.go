package plugintest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
)

// Main is the name of the container that [Pod] makes.
const Main = "main"

// Pod returns a pod with one container, [Main], that has these [Resources]. With both cpu
// and memory it is Guaranteed. Edit it, or make your own, for any other kind of pod.
func Pod(name string, resources ...string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: Main, Resources: Resources(resources...)}}},
	}
}

// Resources returns requests and equal limits, from texts such as "cpu=2" and "memory=1Gi". It panics at a malformed one.
func Resources(resources ...string) v1.ResourceRequirements {
	list := v1.ResourceList{}
	for _, text := range resources {
		name, number, _ := strings.Cut(text, "=")
		quantity, err := resource.ParseQuantity(number)
		if err != nil || name == "" || quantity.Sign() < 0 {
			panic(fmt.Sprintf("plugintest: want a resource and a quantity, such as cpu=2, not %q", text))
		}
		list[v1.ResourceName(name)] = quantity
	}
	return v1.ResourceRequirements{Requests: list, Limits: list.DeepCopy()}
}

// withDefaults returns a copy of a pod as the API server would store it. The UID defaults to the name.
func withDefaults(spec *v1.Pod) (*v1.Pod, error) {
	names := containerNames(spec)
	slices.Sort(names)
	if spec.Name == "" || len(spec.Spec.Containers) == 0 || names[0] == "" || len(slices.Compact(names)) < len(names) {
		return nil, fmt.Errorf("pod %q needs a name, and at least one container, each with a name of its own", spec.Name)
	}
	spec = spec.DeepCopy()
	spec.Namespace, spec.UID = cmp.Or(spec.Namespace, metav1.NamespaceDefault), cmp.Or(spec.UID, types.UID(spec.Name))
	for _, containers := range [][]v1.Container{spec.Spec.InitContainers, spec.Spec.Containers} {
		for i := range containers {
			resources := &containers[i].Resources
			for name, limit := range resources.Limits {
				if resources.Requests == nil {
					resources.Requests = v1.ResourceList{}
				}
				if _, found := resources.Requests[name]; !found {
					resources.Requests[name] = limit
				}
			}
		}
	}
	spec.Status.QOSClass = qos.GetPodQOS(spec)
	return spec, nil
}

// containerNames lists a pod's containers in the order in which they start.
func containerNames(spec *v1.Pod) (names []string) {
	for _, container := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		names = append(names, container.Name)
	}
	return names
}
