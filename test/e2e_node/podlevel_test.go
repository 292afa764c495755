//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

func withPodResources(pod *v1.Pod, resources ...string) *v1.Pod {
	pod.Spec.Resources = new(framework.Resources(resources...))
	return pod
}

// resizeContainers gives containers their resources in one resize.
func resizeContainers(ctx context.Context, n *framework.Node, pod *v1.Pod, containers ...v1.Container) {
	GinkgoHelper()
	var changes []map[string]any
	for _, container := range containers {
		changes = append(changes, map[string]any{"name": container.Name, "resources": container.Resources})
	}
	Expect(patchPod(ctx, n, pod, "resize", map[string]any{"spec": map[string]any{"containers": changes}})).To(Succeed())
}

var _ = Describe("With the bundled plugins, a pod of two containers", func() {
	const main, second = framework.Main, "second"
	var n *framework.Node
	BeforeEach(func(ctx context.Context) {
		n = startQuickNode(ctx, topologyPolicy("restricted"))
		startOneCPUPlugins(ctx, n)
	})
	quota := func(microseconds int64) OmegaMatcher { return HaveField("CPUQuota", microseconds) }
	sized := func(mainCPU, secondCPU, memory string) []v1.Container {
		return []v1.Container{framework.Container(main, "cpu="+mainCPU, "memory="+memory), framework.Container(second, "cpu="+secondCPU, "memory="+memory)}
	}

	It("shares a whole pod-level CPU, which no other pod gets", func(ctx context.Context) {
		other := n.RunPod(ctx, framework.Pod("other"))
		pod := n.RunPod(ctx, withPodResources(framework.PodOf("pool", framework.Container(main), framework.Container(second)), "cpu=1", "memory=64Mi"))
		Expect([]string{n.Birth(ctx, pod, main).CPUs, n.Birth(ctx, pod, second).CPUs}).To(HaveEach("1"))
		Expect(mainOf(ctx, n, pod).PodLimits(ctx)).To(quota(testbed.Unlimited))
		Expect(n.CPUs(other, main)(ctx)).To(Equal(allBut(ctx, n, "1")))
		expectCleanAudit(ctx, n)
	})

	It("is held to a fractional pod-level limit, and confined to no less", func(ctx context.Context) {
		pod := withPodResources(framework.PodOf("fraction", framework.Container(main, "cpu=1"), framework.Container(second)), "cpu=1500m", "memory=64Mi")
		pod.Spec.Containers[0].Resources.Limits = nil
		pod = n.RunPod(ctx, pod)
		Expect(n.Birth(ctx, pod, main).CPUs).To(Equal(allBut(ctx, n, "")))
		Expect(mainOf(ctx, n, pod).PodLimits(ctx)).To(quota(150_000))
	})

	DescribeTable("shrinks off its exclusive CPU", func(ctx context.Context, memory string) {
		pod := n.RunPod(ctx, framework.PodOf("shrinking", sized("1", "800m", "64Mi")...))
		resizeContainers(ctx, n, pod, sized("500m", "200m", memory)...)
		Eventually(ctx, mainOf(ctx, n, pod).PodLimits).Should(quota(70_000))
		Eventually(ctx, mainOf(ctx, n, pod).Limits).Should(quota(50_000))
		Expect(n.RunningContainer(ctx, pod, second).Limits(ctx)).To(quota(20_000))
		Eventually(ctx, func() (*v1.Pod, error) { return n.GetPod(ctx, pod) }).Should(HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", v1.PodResizeInProgress)))))
		Expect(n.PodEvents(pod, "ResizeError")(ctx)).To(BeEmpty())
		expectAloneAtBirth(ctx, n, n.CreatePod(ctx, watchful(ownerPod("next"))), 2)
	}, Entry("alone", "64Mi"), Entry("while its memory grows", "96Mi"))

	It("moves the one exclusive CPU from one to the other in one resize", func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.PodOf("trading", sized("500m", "1", "64Mi")...))
		resizeContainers(ctx, n, pod, sized("1", "500m", "64Mi")...)
		Eventually(ctx, n.CPUs(pod, main)).Should(Equal("1"))
		Expect(n.CPUs(pod, second)(ctx)).To(Equal(allBut(ctx, n, "1")))
		Eventually(ctx, n.RunningContainer(ctx, pod, second).Limits).Should(quota(50_000))
		Eventually(ctx, mainOf(ctx, n, pod).Limits).Should(quota(testbed.Unlimited))
	})

	It("is as it was after a resize that does not fit, and restarts so", func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.PodOf("deferred", sized("100m", "1", "64Mi")...))
		resizeContainers(ctx, n, pod, sized("1", "1", "64Mi")...)
		Eventually(ctx, func() (*v1.Pod, error) { return n.GetPod(ctx, pod) }).Should(HaveField("Status.Conditions", ContainElement(HaveField("Reason", v1.PodReasonDeferred))))
		crashMain(ctx, n, pod)
		Expect(n.Birth(ctx, pod, main).CPUs).To(Equal(allBut(ctx, n, "1")))
		Expect(mainOf(ctx, n, pod).Limits(ctx)).To(quota(10_000))
		Expect(n.CPUs(pod, second)(ctx)).To(Equal("1"))
	})
})
