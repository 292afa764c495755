package request

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func FuzzAnnotations(f *testing.F) {
	for _, key := range []string{pluginapi.AnnotationMainContainer, pluginapi.AnnotationQoSLevel, pluginapi.AnnotationResizing, pluginapi.AnnotationPodTotal} {
		for _, value := range []string{"", "c1", "setup", "true", `{"cpu":"64"}`} {
			f.Add(key, value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		pod := podWith(requests("cpu", "1"), requests("cpu", "2"))
		pod.Spec.InitContainers, pod.Annotations[key] = []v1.Container{{Name: "setup"}}, value
		needs, err := Rules{Owned: map[string]Plugin{"cpu": {AllContainers: true}}}.Needs(pod)
		require.NoError(t, err)
		require.Len(t, needs, 3)
		mains := 0
		for _, need := range needs {
			sent := Request{Pod: pod, Need: need}.HintsMessage()
			require.NotContains(t, sent.Annotations, pluginapi.AnnotationResizing)
			require.Contains(t, []string{"", `{"cpu":"3"}`}, sent.Annotations[pluginapi.AnnotationPodTotal])
			if sent.ContainerType == pluginapi.ContainerType_MAIN {
				mains++
			}
		}
		require.Equal(t, 1, mains)
	})
}
