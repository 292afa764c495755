//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("The bundled plugins", func() {
	It("keep every other container off a dedicated CPU, until its pod leaves", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"))
		n.StartNUMAPlugins(ctx, reserveCPU0)
		daemon := framework.Pod("daemon", "cpu=100m")
		daemon.OwnerReferences = daemonSetOwner()
		shared := []*v1.Pod{
			n.RunPod(ctx, framework.Pod("best-effort")),
			n.RunPod(ctx, framework.Pod("fractional", "cpu=100m", "memory=64Mi")),
			n.RunPod(ctx, daemon),
		}
		pool := cpusetOf(n.Birth(ctx, shared[0], framework.Main).CPUs)

		dedicated := n.RunPod(ctx, framework.Pod("dedicated", "cpu=1", "memory=64Mi"))
		own := cpusetOf(n.Birth(ctx, dedicated, framework.Main).CPUs)
		Expect(own.List()).To(ConsistOf(Not(Equal(0))))
		Expect(mainOf(ctx, n, dedicated).Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		Expect(mainOf(ctx, n, dedicated).PodLimits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		rest := pool.Difference(own).String()
		for _, pod := range shared {
			Eventually(ctx, n.CPUs(pod, framework.Main)).Should(Equal(rest), pod.Name)
		}
		late := n.RunPod(ctx, framework.Pod("late"))
		Expect(n.Birth(ctx, late, framework.Main).CPUs).To(Equal(rest))

		n.DeletePods(ctx, dedicated)
		for _, pod := range append(shared, late) {
			Eventually(ctx, n.CPUs(pod, framework.Main)).Should(Equal(pool.String()), pod.Name)
		}
	})

	It("remember their grants when they and the kubelet are killed", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugins := n.StartNUMAPlugins(ctx, reserveCPU0)
		dedicated := n.RunPod(ctx, framework.Pod("dedicated", "cpu=1", "memory=64Mi"))
		untouched := rememberMain(ctx, n, dedicated)

		Expect(plugins.Kill(ctx)).To(Succeed())
		n.RestartKubelet(ctx)
		n.StartNUMAPlugins(ctx, reserveCPU0)

		late := n.RunPod(ctx, framework.Pod("late"))
		own := cpusetOf(n.Birth(ctx, dedicated, framework.Main).CPUs)
		Expect(cpusetOf(n.Birth(ctx, late, framework.Main).CPUs).Intersection(own).List()).To(BeEmpty())
		Consistently(ctx, untouched).Should(Succeed())
	})
})

// daemonSetOwner marks a pod as a DaemonSet's. No controller checks that it exists.
func daemonSetOwner() []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "daemon", UID: "daemon", Controller: new(true)}}
}
