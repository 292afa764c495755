package request

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func requests(pairs ...string) v1.ResourceList {
	list := v1.ResourceList{}
	for pair := range slices.Chunk(pairs, 2) {
		list[v1.ResourceName(pair[0])] = apiresource.MustParse(pair[1])
	}
	return list
}

func podWith(lists ...v1.ResourceList) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}}
	for i, list := range lists {
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: fmt.Sprint("c", i), Resources: v1.ResourceRequirements{Requests: list}})
	}
	return pod
}

func TestNeeds(t *testing.T) {
	const reclaimed = "example.com/reclaimed"
	daemon := func(level string) *v1.Pod {
		pod := podWith(requests("cpu", "1", "memory", "1Ki"))
		pod.OwnerReferences, pod.Annotations[pluginapi.AnnotationQoSLevel] = []metav1.OwnerReference{{Kind: "DaemonSet"}}, level
		return pod
	}
	podLevel := podWith(nil, requests("memory", "1Ki"))
	podLevel.Spec.Resources = &v1.ResourceRequirements{Requests: requests("cpu", "2", "memory", "4Ki")}
	rules := Rules{NamesMap: map[string]string{reclaimed: "cpu"}, Owned: map[string]Plugin{"cpu": {AllContainers: true}, "memory": {}}}

	for name, tc := range map[string]struct {
		pod  *v1.Pod
		want []string
		err  string
	}{
		"fractional cores": {pod: podWith(requests("cpu", "300m", "example.com/unowned", "1")), want: []string{"c0 cpu cpu=0.3"}},
		"all containers":   {pod: podWith(nil), want: []string{"c0 cpu cpu=0"}},
		"names map":        {pod: podWith(requests(reclaimed, "1500")), want: []string{"c0 cpu example.com/reclaimed=1500"}},
		"both names":       {pod: podWith(requests(reclaimed, "1", "cpu", "1")), want: []string{"c0 cpu cpu=1"}, err: "requests both cpu and example.com/reclaimed"},
		"DaemonSet":        {pod: daemon(""), want: []string{"c0 cpu cpu=0"}},
		"system DaemonSet": {pod: daemon(pluginapi.QoSLevelSystem), want: []string{"c0 cpu cpu=1", "c0 memory memory=1024"}},
		"pod level":        {pod: podLevel, want: []string{"c0 cpu cpu=2", "c1 cpu cpu=0", "c1 memory memory=1024"}},
	} {
		t.Run(name, func(t *testing.T) {
			needs, err := rules.Needs(tc.pod)
			if tc.err == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, tc.err)
			}
			var got []string
			for _, need := range needs {
				got = append(got, fmt.Sprintf("%s %s %s=%v", need.Container.Name, need.Resource, need.Name, need.Quantity))
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestAPluginCanAskForGuaranteedDaemonSetPods(t *testing.T) {
	rules := Rules{Owned: map[string]Plugin{"cpu": {SeesDaemonSets: true}, "memory": {}}}
	pod := podWith(requests("cpu", "2", "memory", "1Ki"))
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}}
	needs, err := rules.Needs(pod)
	require.NoError(t, err)
	assert.Empty(t, needs, "a Burstable pod")

	pod.Spec.Containers[0].Resources.Limits = pod.Spec.Containers[0].Resources.Requests
	needs, err = rules.Needs(pod)
	require.NoError(t, err)
	require.Len(t, needs, 1)
	assert.Equal(t, "cpu=2", fmt.Sprintf("%s=%v", needs[0].Resource, needs[0].Quantity))
	assert.Len(t, Request{Pod: pod}.PodRequests(true).Containers[0].Requests, 2)
	assert.Empty(t, Request{Pod: pod}.PodRequests(false).Containers[0].Requests)
}

func TestPodTotal(t *testing.T) {
	const reclaimed = "example.com/reclaimed"
	with := func(pod *v1.Pod, edit func(*v1.PodSpec)) *v1.Pod { edit(&pod.Spec); return pod }
	initContainer := func(restart *v1.ContainerRestartPolicy, list v1.ResourceList) func(*v1.PodSpec) {
		return func(spec *v1.PodSpec) {
			spec.InitContainers = []v1.Container{{Name: "init", RestartPolicy: restart, Resources: v1.ResourceRequirements{Requests: list}}}
		}
	}
	always := v1.ContainerRestartPolicyAlways
	rules := Rules{NamesMap: map[string]string{reclaimed: "memory"}, Owned: map[string]Plugin{"cpu": {}, "memory": {}, "example.com/nic": {}}}

	for name, tc := range map[string]struct {
		pod *v1.Pod
		// want holds the annotation in the requests under each name.
		want map[string]string
	}{
		"sidecar": {
			podWith(requests("cpu", "2", "memory", "128Mi"), requests("cpu", "1", "memory", "64Mi", "example.com/nic", "1")),
			map[string]string{"cpu": `{"cpu":"3","memory":"192Mi"}`, "memory": `{"cpu":"3","memory":"192Mi"}`},
		},
		"restartable init container": {with(podWith(requests("cpu", "2")), initContainer(&always, requests("cpu", "100m"))), map[string]string{"cpu": `{"cpu":"2100m"}`}},
		"larger init container":      {with(podWith(requests("cpu", "2")), initContainer(nil, requests("cpu", "3"))), map[string]string{"cpu": `{"cpu":"3"}`}},
		"overhead":                   {with(podWith(requests("cpu", "2")), func(s *v1.PodSpec) { s.Overhead = requests("cpu", "1") }), map[string]string{"cpu": `{"cpu":"2"}`}},
		"pod level":                  {with(podWith(nil), func(s *v1.PodSpec) { s.Resources = &v1.ResourceRequirements{Requests: requests("cpu", "2")} }), map[string]string{"cpu": `{"cpu":"2"}`}},
		"mapped name":                {podWith(requests("cpu", "1", reclaimed, "1Gi")), map[string]string{"cpu": `{"cpu":"1"}`}},
	} {
		tc.pod.Annotations[pluginapi.AnnotationPodTotal] = `{"cpu":"1m"}`
		needs, err := rules.Needs(tc.pod)
		require.NoError(t, err)
		require.NotEmpty(t, needs)
		for _, need := range needs {
			assert.Equal(t, tc.want[need.Name], Request{Pod: tc.pod, Need: need}.HintsMessage().Annotations[pluginapi.AnnotationPodTotal], "%s: %s", name, need.Name)
		}
	}
}

func TestPodCannotClaimToBeResizing(t *testing.T) {
	pod := podWith(nil)
	pod.Annotations[pluginapi.AnnotationResizing] = "true"
	assert.Empty(t, Request{Pod: pod}.HintsMessage().Annotations)
	assert.Len(t, pod.Annotations, 1)
}
