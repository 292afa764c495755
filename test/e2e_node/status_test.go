//go:build e2e

package e2enode

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = DescribeTable("A pod's status has its allocated resources, through resizes and a kubelet restart, when a plugin sets",
	func(ctx context.Context, inForce OmegaMatcher, values ...string) {
		n := startQuickNode(ctx)
		plugin := n.StartPlugin(ctx, setting("cpu", values...))
		pod := n.RunPod(ctx, framework.Pod("resized", "cpu=500m", "memory=64Mi"))
		container := mainOf(ctx, n, pod)
		expectSize := func(cpu, memory string) {
			GinkgoHelper()
			allocated := func(g Gomega, ctx context.Context) {
				current, err := n.GetPod(ctx, pod)
				g.Expect(err).NotTo(HaveOccurred())
				g.Expect(requestsAndLimits(current.Status.ContainerStatuses[0].Resources)).To(Equal(fmt.Sprintf("cpu %[1]s/%[1]s, memory %[2]s/%[2]s", cpu, memory)))
				// 1.35 has no status for the pod as a whole. Its request is read from a weight, which rounds.
				if whole := current.Status.Resources; whole != nil {
					g.Expect(whole.Limits.Cpu().String()).To(Equal(cpu))
				}
				g.Expect(resizeConditions(n, pod)(ctx)).To(BeEmpty())
				g.Expect(container.Limits(ctx)).To(inForce)
			}
			Eventually(ctx, allocated).Should(Succeed())
			Consistently(ctx, allocated).Should(Succeed())
		}
		expectSize("500m", "64Mi")

		n.Resize(ctx, pod, "cpu=750m", "memory=128Mi")
		expectSize("750m", "128Mi")
		Expect(container.PodLimits(ctx)).To(HaveField("Memory", BeEquivalentTo(128<<20)))
		Expect(n.PodEvents(pod, "ResizeCompleted")(ctx)).To(HaveLen(1))

		n.RestartKubelet(ctx)
		plugin.WaitServing(ctx)
		expectSize("750m", "128Mi")

		n.Resize(ctx, pod, "cpu=250m", "memory=128Mi")
		expectSize("250m", "128Mi")
	},
	Entry("no quota", HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)), api.PropertyCPUQuota, "-1"),
	Entry("a period", HaveField("CPUPeriod", BeEquivalentTo(200000)), api.PropertyCPUPeriod, "200000"),
	Entry("a quota, shares and a memory limit",
		And(HaveField("CPUQuota", BeEquivalentTo(20000)), HaveField("Memory", BeEquivalentTo(48<<20))),
		api.PropertyCPUQuota, "20000", api.PropertyCPUShares, "4096", api.PropertyMemoryLimitInBytes, fmt.Sprint(48<<20)),
)

func requestsAndLimits(r *v1.ResourceRequirements) string {
	if r == nil {
		return "none"
	}
	return fmt.Sprintf("cpu %s/%s, memory %s/%s", r.Requests.Cpu(), r.Limits.Cpu(), r.Requests.Memory(), r.Limits.Memory())
}
