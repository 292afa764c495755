//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

var _ = It("A sandbox waits for the plugins' annotations, and has them beneath the pod's and the kubelet's", func(ctx context.Context) {
	n := startQuickNode(ctx, failurePolicy("memory", "Wait"))
	plugin := n.NewPlugin(ctx, scripted.Script{Resource: "memory", Entries: map[string]*api.ResourceAllocationInfo{"memory": {Annotations: map[string]string{
		"example.com/pci": "0000:3b:02.1", "example.com/contested": "plugin", "kubernetes.io/config.source": "file",
	}}}})
	pod := framework.Pod("annotated", "memory=32Mi")
	pod.Annotations["example.com/contested"] = "pod"
	pod = n.CreatePod(ctx, pod)
	expectWaiting(ctx, n, pod, "memory")
	Eventually(ctx, n.PodEvents(pod, "FailedCreatePodSandBox")).Should(ContainElement(ContainSubstring("waiting for a grant")))

	plugin.Start(ctx)
	n.WaitRunning(ctx, pod)
	Expect(n.Sandboxes(ctx, pod.UID)).To(ConsistOf(HaveField("Annotations", SatisfyAll(
		HaveKeyWithValue("example.com/pci", "0000:3b:02.1"), HaveKeyWithValue("example.com/contested", "pod"), HaveKeyWithValue("kubernetes.io/config.source", "api")))))
	Expect(n.KubeletGet(ctx, "/pods")).NotTo(ContainSubstring("example.com/pci"), "the pod itself must stay as it is")
})
