//go:build e2e

package e2enode

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("The bundled plugins on a machine with two nodes", framework.Guest, Label("slow"), func() {
	var n *framework.Node
	BeforeAll(func(ctx context.Context) {
		n = framework.StartNode(ctx, testbed.Options{Kind: testbed.Guest, Kubelet: testbed.Kubelet{Config: guestConfig(topologyPolicy("single-numa-node"))}})
		n.StartNUMAPlugins(ctx, "cpu: {allowedAnnotations: [numa-bind, exclusive-domain]}")
	})
	BeforeEach(func() { DeferCleanup(n.DeleteAllPods) })
	write := func(ctx context.Context, text, file string) {
		GinkgoHelper()
		framework.Must(n.Run(ctx, "sh", "-c", "echo "+text+" >/sys/devices/system/"+file))
	}

	It("give one pod a node to itself, and bind a shared pod to the other", func(ctx context.Context) {
		shared := n.CreatePod(ctx, framework.Pod("shared"))
		alone := n.CreatePod(ctx, asking(framework.Pod("alone", "cpu=2", "memory=64Mi"), "exclusive-domain", "NUMANode"))
		Expect(n.Birth(ctx, alone, framework.Main)).To(Equal(framework.Placement{CPUs: "4-5", MemoryNodes: "1"}))
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("0-3"))
		bound := n.CreatePod(ctx, asking(framework.Pod("bound", "cpu=500m", "memory=64Mi"), "numa-bind", "true"))
		Expect(n.Birth(ctx, bound, framework.Main)).To(Equal(framework.Placement{CPUs: "0-3", MemoryNodes: "0"}))
		Expect(n.Run(ctx, "resourcectl", "topology")).To(And(MatchRegexp(`kept-idle +6-7 `), MatchRegexp(`numa-bound +0-3 `), ContainSubstring("0.5/3 cpu")))

		n.DeletePods(ctx, alone)
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("0-7"))
		Expect(n.CPUs(bound, framework.Main)(ctx)).To(Equal("0-3"))
	})

	It("replace a pinned container's CPU that goes offline", func(ctx context.Context) {
		shared := n.CreatePod(ctx, framework.Pod("shared"))
		pod := n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		container := mainOf(ctx, n, pod)
		Expect(container.CPUs(ctx)).To(Equal("1"))
		write(ctx, "0", "cpu/cpu1/online")
		Eventually(ctx, container.CPUs).Should(Equal("2"))
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("0,3-7"))
		write(ctx, "1", "cpu/cpu1/online")
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("0-1,3-7"))
		Expect(container.CPUs(ctx)).To(Equal("2"))
	})

	It("offer huge pages that are added while they run", func(ctx context.Context) {
		write(ctx, "8", "node/node1/hugepages/hugepages-2048kB/nr_hugepages")
		n.WaitForPlugins(ctx, hugePages2Mi)
		Eventually(ctx, func() (string, error) { return n.Run(ctx, "resourcectl", "topology") }).Should(MatchRegexp(`node 1 .* 0/16Mi %s`, hugePages2Mi))
		Eventually(ctx, n.Allocatable(hugePages2Mi)).Should(BeEquivalentTo(16 << 20))
		pod := n.CreatePod(ctx, framework.Pod("pages", "cpu=1", "memory=64Mi", fmt.Sprint(hugePages2Mi, "=4Mi")))
		Expect(n.Birth(ctx, pod, framework.Main).MemoryNodes).To(Equal("1"))
	})
})
