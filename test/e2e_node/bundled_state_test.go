//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("The bundled plugins' state", func() {
	const stateFile = testbed.KubeletRoot + "/plugins/numa-plugins/state"
	var n *framework.Node
	var first *testbed.Process
	BeforeEach(func(ctx context.Context) {
		n = startQuickNode(ctx, topologyPolicy("restricted"))
		first = n.StartNUMAPlugins(ctx, reserveCPU0)
	})

	It("passes to the other instance of a rolling update, in either direction", func(ctx context.Context) {
		shared := n.RunPod(ctx, framework.Pod("shared"))
		all := framework.Must(n.CPUs(shared, framework.Main)(ctx))
		startAnother := func() *testbed.Process {
			before := framework.Must(n.ServingSocket("cpu")(ctx))
			process := n.StartNUMAPlugins(ctx, reserveCPU0)
			Eventually(ctx, n.ServingSocket("cpu")).ShouldNot(BeElementOf(before, ""))
			return process
		}

		By("rolling back: the new instance grants and is killed")
		second := startAnother()
		pinned := n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		unchanged := rememberMain(ctx, n, pinned)
		rest := cpusetOf(all).Difference(cpusetOf(n.Birth(ctx, pinned, framework.Main).CPUs)).String()
		Expect(second.Kill(ctx)).To(Succeed())
		Expect(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("late")), framework.Main).CPUs).To(Equal(rest))
		unchanged(Default, ctx)

		By("rolling forward: the old instance stops")
		startAnother()
		Expect(first.Stop(ctx)).To(Succeed())
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal(rest))
		n.DeletePods(ctx, pinned)
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal(all))
	})

	It("is rebuilt by the kubelet when its file is damaged", func(ctx context.Context) {
		pinned := n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		unchanged := rememberMain(ctx, n, pinned)
		Expect(first.Kill(ctx)).To(Succeed())
		Expect(n.WriteFile(ctx, stateFile, []byte("damage"))).To(Succeed())
		n.StartNUMAPlugins(ctx, reserveCPU0)

		Eventually(ctx, func() (string, error) { return n.Run(ctx, "grep", "-c", string(pinned.UID), stateFile) }).Should(Equal("2\n"))
		Expect(n.Run(ctx, "sh", "-c", "cat "+stateFile+".damaged-*")).To(Equal("damage"))
		late := cpusetOf(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("late")), framework.Main).CPUs)
		Expect(late.Intersection(cpusetOf(n.Birth(ctx, pinned, framework.Main).CPUs)).List()).To(BeEmpty())
		unchanged(Default, ctx)
	})

	It("follows a resize off exclusive CPUs and back, with the quota", func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.Pod("resized", "cpu=1", "memory=64Mi"))
		container := mainOf(ctx, n, pod)
		own := framework.Must(container.CPUs(ctx))
		expectQuota := func(quota int64) {
			GinkgoHelper()
			Eventually(ctx, container.Limits).Should(HaveField("CPUQuota", quota))
			Eventually(ctx, container.PodLimits).Should(HaveField("CPUQuota", quota))
		}
		for _, step := range []struct {
			cpu   string
			quota int64
		}{{"500m", 50_000}, {"700m", 70_000}} {
			n.Resize(ctx, pod, "cpu="+step.cpu, "memory=64Mi")
			Eventually(ctx, container.CPUs).Should(HavePrefix("0"))
			expectQuota(step.quota)
		}
		n.Resize(ctx, pod, "cpu=1", "memory=64Mi")
		Eventually(ctx, container.CPUs).Should(Equal(own))
		expectQuota(testbed.Unlimited)
	})
})
