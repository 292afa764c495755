//go:build e2e

package e2enode

import (
	"context"
	"path"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// addStaticPod writes a manifest, and returns the mirror pod with the UID by which the node knows it.
func addStaticPod(ctx context.Context, n *framework.Node, pod *v1.Pod) (mirror *v1.Pod) {
	GinkgoHelper()
	pod.Namespace = n.Namespace
	Expect(n.WriteFile(ctx, path.Join(testbed.StaticPodDir, pod.Name+".yaml"), framework.Must(yaml.Marshal(pod)))).To(Succeed())
	pod.Name += "-" + n.Name
	Eventually(ctx, func() (err error) {
		mirror, err = n.GetPod(ctx, pod)
		return err
	}).Should(Succeed())
	mirror.UID = types.UID(mirror.Annotations[v1.MirrorPodAnnotationKey])
	return mirror
}

func pinningCPU(cpus ...int) scripted.Script {
	script := pinning(cpus...)
	script.Resource = "cpu"
	return script
}

var _ = Describe("A static pod", func() {
	DescribeTable("starts without a cpu plugin that is away, unless it is dedicated, under", func(ctx context.Context, policy string) {
		n := startQuickNode(ctx, failurePolicy("cpu", policy))
		balancer := addStaticPod(ctx, n, framework.Pod("balancer", "cpu=100m"))
		Expect(cpusetOf(n.Birth(ctx, balancer, framework.Main).CPUs).Size()).To(BeNumerically(">", 1))
		plugin := n.StartPlugin(ctx, pinningCPU(1, 0))
		Eventually(ctx, n.CPUs(balancer, framework.Main)).Should(Equal("1"))

		plugin.Kill(ctx)
		dedicated := framework.Pod("dedicated", "cpu=100m")
		dedicated.Annotations[api.AnnotationQoSLevel] = api.QoSLevelDedicated
		dedicated = addStaticPod(ctx, n, dedicated)
		expectWaiting(ctx, n, dedicated, "cpu")
		plugin.Start(ctx)
		Expect(n.Birth(ctx, dedicated, framework.Main).CPUs).To(Equal("0"))
	},
		Entry("Wait", "Wait"),
		Entry("Reject", "Reject"),
	)

	It("is pinned from birth by a healthy plugin, and does not wait for a hung one", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugin := n.StartPlugin(ctx, pinningCPU(1, 0))
		Expect(n.Birth(ctx, addStaticPod(ctx, n, framework.Pod("pinned", "cpu=100m")), framework.Main).CPUs).To(Equal("1"))

		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.Allocate, Hang: true})
		unpinned := addStaticPod(ctx, n, framework.Pod("unpinned", "cpu=100m"))
		Expect(cpusetOf(n.Birth(ctx, unpinned, framework.Main).CPUs).Size()).To(BeNumerically(">", 1))
		plugin.SetFaults(ctx)
		Eventually(ctx, n.CPUs(unpinned, framework.Main)).Should(Equal("0"))
	})
})
