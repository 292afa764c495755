//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("Pods of every kind", func() {
	DescribeTable("have init, restartable, app and ephemeral containers served, in scope", func(ctx context.Context, scope string) {
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"), topologyScope(scope))
		script := setting(coreResource, api.PropertyCpusetCpus, "1")
		script.Hints = []*api.TopologyHint{preferredHint(0)}
		plugin := n.StartPlugin(ctx, script)
		pod := framework.PodOf("full", framework.Container(framework.Main, oneCore), framework.Container("helper", oneCore))
		pod.Spec.InitContainers = []v1.Container{framework.Sidecar("proxy", oneCore), framework.Script("init", "true", oneCore)}
		pod = n.RunPod(ctx, pod)

		debug := framework.Container("debug")
		debug.Resources = v1.ResourceRequirements{}
		pod.Spec.EphemeralContainers = []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon(debug)}}
		pod.ResourceVersion = ""
		framework.Must(n.Client.CoreV1().Pods(n.Namespace).UpdateEphemeralContainers(ctx, pod.Name, pod, metav1.UpdateOptions{}))

		running := []string{"proxy", framework.Main, "helper", "debug"}
		for _, name := range running {
			Expect(n.Birth(ctx, pod, name).CPUs).To(Equal("1"), name)
		}
		var asked []string
		for _, call := range framework.Must(plugin.Calls(scripted.Allocate, pod)(ctx)) {
			asked = append(asked, call.Container+" as "+call.Request.GetContainerType().String())
		}
		Expect(asked).To(ConsistOf("init as INIT", "main as MAIN", "proxy as SIDECAR", "helper as SIDECAR"))
		Expect(plugin.Holders(ctx)).To(HaveExactElements("full/main", HavePrefix("full/"), HavePrefix("full/")))
		Eventually(ctx, listed(n, coreResource)).Should(Equal(map[string]float64{"full/proxy": 1, "full/main": 1, "full/helper": 1}))

		By("reconciling them")
		setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, "0")
		for _, name := range running {
			Eventually(ctx, n.CPUs(pod, name)).Should(Equal("0"), name)
		}

		n.DeletePods(ctx, pod)
		Eventually(ctx, plugin.Holders).Should(BeEmpty())
		Eventually(ctx, checkpointedPods(n)).Should(BeEmpty())
	},
		Entry("container", "container"),
		Entry("pod", "pod"),
	)

	It("have hints asked once, for their total, in pod scope", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"), topologyScope("pod"))
		script := pinning(1, 0)
		script.Hints, script.NeedsNodes = []*api.TopologyHint{preferredHint(0)}, true
		plugin := n.StartPlugin(ctx, script)

		tooBig := n.CreatePod(ctx, framework.PodOf("too-big",
			framework.Container(framework.Main, coreResource+"=2"), framework.Container("helper", oneCore)))
		expectFailure(ctx, n, tooBig, "ResourcePluginRefused", scripted.Exhausted)
		Expect(plugin.Calls(scripted.Allocate, tooBig)(ctx)).To(BeEmpty())

		pod := n.RunPod(ctx, framework.PodOf("fits", framework.Container(framework.Main, oneCore), framework.Container("helper", oneCore)))
		Expect(plugin.Calls(scripted.GetHints, pod)(ctx)).To(ConsistOf(And(
			HaveField("Container", framework.Main),
			HaveField("Request.ResourceRequests", map[string]float64{coreResource: 2}))))
		Expect(plugin.Holdings(ctx)).To(And(HaveLen(2), HaveEach(And(HaveField("Request", 1.0), HaveField("Nodes", []uint64{0})))))
	})

	DescribeTable("have a request made only at pod level go to the main container", func(ctx context.Context, scope string, podLevelManagers bool) {
		kubelet := testbed.Kubelet{Config: quickConfig(topologyPolicy("restricted"), topologyScope(scope))}
		n := framework.StartNode(ctx, testbed.Options{Kubelet: kubelet, DeferKubelet: true})
		switch {
		case n.KubeletAtLeast(ctx, "1.36"):
			n.Kubelet.FeatureGates = map[string]bool{"PodLevelResourceManagers": podLevelManagers}
		case podLevelManagers:
			Skip("Kubernetes has PodLevelResourceManagers only from 1.36")
		}
		Expect(n.StartKubelet(ctx)).To(Succeed())
		script := pinning(1)
		script.Resource, script.Hints, script.NeedsNodes = "cpu", []*api.TopologyHint{preferredHint(0)}, true
		plugin := n.StartPlugin(ctx, script)
		podLevel := func(name string) *v1.Pod {
			pod := framework.PodOf(name, framework.Container(framework.Main), framework.Container("helper"))
			pod.Spec.Resources = new(framework.Resources("cpu=500m", "memory=64Mi"))
			return pod
		}

		Expect(n.Birth(ctx, n.RunPod(ctx, podLevel("whole")), framework.Main).CPUs).To(Equal("1"))
		Expect(plugin.Holdings(ctx)).To(ConsistOf(And(HaveField("Container", framework.Main), HaveField("Request", 0.5))))
		expectFailure(ctx, n, n.CreatePod(ctx, podLevel("refused")), "ResourcePluginRefused", scripted.Exhausted)
	},
		Entry("in container scope", "container", false),
		Entry("in pod scope", "pod", false),
		Entry("in pod scope with PodLevelResourceManagers", "pod", true),
	)
})
