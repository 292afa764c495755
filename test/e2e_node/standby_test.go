//go:build e2e

package e2enode

import (
	"context"
	"maps"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
)

var (
	staticCPUManager    = kubeletConfig{"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
	staticMemoryManager = kubeletConfig{
		"memoryManagerPolicy": "Static",
		// This must add up to the testbed's eviction threshold.
		"reservedMemory": []map[string]any{{"numaNode": 0, "limits": map[string]string{"memory": "10Mi"}}},
	}
)

func expectStandingBy(ctx context.Context, n *framework.Node, resource, setting string) {
	GinkgoHelper()
	Eventually(ctx, n.NodeEvents("ResourcePluginStandingBy")).Should(ContainElement(And(ContainSubstring(`"`+resource+`"`), ContainSubstring(setting))))
	Expect(n.Run(ctx, "resourcectl", "plugins")).To(And(resourcectlRow(resource, "StandingBy"), ContainSubstring(setting)))
	Expect(framework.Must(n.PodResources.GetAllocatableResources(ctx)).Resources).NotTo(ContainElement(HaveField("ResourceName", resource)))
	Expect(listed(n, resource)(ctx)).To(BeEmpty())
}

var _ = Describe("Beside a static manager", func() {
	It("the bundled cpu plugin stands by, and takes over once that is turned off", func(ctx context.Context) {
		n := startQuickNode(ctx, staticCPUManager, topologyPolicy("single-numa-node"), failurePolicy("cpu", "Wait"))
		shared := n.RunPod(ctx, framework.Pod("shared"))
		n.StartNUMAPlugins(ctx, reserveCPU0)
		pinned := n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		own := cpusetOf(n.Birth(ctx, pinned, framework.Main).CPUs)
		Expect(own.List()).To(ConsistOf(Not(Equal(0))))
		expectStandingBy(ctx, n, "cpu", "cpuManagerPolicy")
		Eventually(ctx, listed(n, "memory")).Should(HaveKey("pinned/main"))

		By("turning it off")
		Expect(n.KillKubelet(ctx)).To(Succeed())
		framework.Must(n.Run(ctx, "rm", "/var/lib/kubelet/cpu_manager_state"))
		maps.Copy(n.Kubelet.Config, kubeletConfig{"cpuManagerPolicy": "none"})
		Expect(n.StartKubelet(ctx)).To(Succeed())
		Eventually(ctx, listed(n, "cpu")).Should(HaveKeyWithValue("pinned/main", 1.0))
		n.DeletePods(ctx, pinned)
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(WithTransform(func(cpus string) bool { return own.IsSubsetOf(cpusetOf(cpus)) }, BeTrue()))
	})

	It("Katalyst's cpu and memory plugins stand by", func(ctx context.Context) {
		n := startQuickNode(ctx, staticCPUManager, staticMemoryManager)
		agent := katalyst.Start(ctx, n, katalyst.Newest)
		pod := n.RunPod(ctx, katalyst.Bound(framework.Pod("bound", "cpu=1", "memory=64Mi")))
		expectStandingBy(ctx, n, "cpu", "cpuManagerPolicy")
		expectStandingBy(ctx, n, "memory", "memoryManagerPolicy")
		Expect(agent.History("cpu", pod)(ctx)).To(BeEmpty())
	})

	DescribeTable("a plugin of another name stands by if it sets", func(ctx context.Context, property, field string, config kubeletConfig) {
		n := startQuickNode(ctx, config)
		plugin := n.StartPlugin(ctx, setting(coreResource, property, "0", api.PropertyOomScoreAdj, "777"))
		pod := n.RunPod(ctx, framework.Pod("disputed", oneCore, "cpu=1", "memory=64Mi"))
		Expect(mainOf(ctx, n, pod).Proc(ctx, "oom_score_adj")).NotTo(Equal("777"))
		expectStandingBy(ctx, n, coreResource, field)
		Eventually(ctx, plugin.Holders).Should(BeEmpty())

		By("using an instance that sets only what has no other writer")
		plugin.Stop(ctx)
		setCgroupValues(ctx, plugin, api.PropertyOomScoreAdj, "777")
		plugin.Start(ctx)
		pod = n.RunPod(ctx, framework.Pod("undisputed", oneCore))
		Expect(mainOf(ctx, n, pod).Proc(ctx, "oom_score_adj")).To(Equal("777"))
	},
		Entry("the CPUs", api.PropertyCpusetCpus, "cpuManagerPolicy", staticCPUManager),
		Entry("the memory nodes", api.PropertyCpusetMems, "memoryManagerPolicy", staticMemoryManager),
	)
})
