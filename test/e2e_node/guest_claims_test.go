//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/dra"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Left to themselves, all of these pods' CPUs would go to NUMA node 0. The cluster specs have the real scheduler.
var _ = Describe("Claimed DRA devices", framework.Guest, Label("slow"), func() {
	const device = "example.com/device"
	var n *framework.Node
	BeforeAll(func(ctx context.Context) {
		config := guestConfig(staticCPUManager, staticMemoryManager, kubeletConfig{"qosResourceManagerDRALocalityAttributes": []string{dra.Driver + "/numa"}})
		n = framework.StartNode(ctx, testbed.Options{Kind: testbed.Guest, Kubelet: testbed.Kubelet{Config: config}})
		framework.Must(dra.Start(ctx, n.Node, testbed.KubeconfigPath))
	})
	AfterEach(func(ctx context.Context) { n.DeleteAllPods(ctx) })
	pinned := func(name, cpus string, more ...string) *v1.Pod {
		return framework.Pod(name, append(more, "cpu="+cpus, "memory=64Mi")...)
	}
	claim := func(ctx context.Context, pod *v1.Pod, devices string) *v1.Pod {
		GinkgoHelper()
		pod, _ = createPodWithClaim(ctx, n, pod, devices)
		return pod
	}
	expectOn := func(ctx context.Context, pod *v1.Pod, container, node string) {
		GinkgoHelper()
		birth := n.Birth(ctx, pod, container)
		Expect(birth.MemoryNodes).To(Equal(node))
		Expect(guestCPUsByNode[node].List()).To(ContainElements(cpusetOf(birth.CPUs).List()))
	}
	explain := func(ctx context.Context, pod *v1.Pod) string {
		GinkgoHelper()
		return framework.Must(n.Run(ctx, "resourcectl", "explain", pod.Name))
	}

	It("draw the static managers and a device plugin, for a pod that asks for a policy on a node with none", func(ctx context.Context) {
		framework.Must(n.StartProgram(ctx, "device-drivers", "device-plugin", "--resource="+device, "--numa-nodes=0,1"))
		Eventually(ctx, n.Allocatable(device)).Should(BeEquivalentTo(2))
		near := claim(ctx, asking(pinned("near", "3", device+"=1"), "topology-policy", "single-numa-node"), "own-1")
		expectOn(ctx, near, framework.Main, "1")
		Expect(mainOf(ctx, n, near).Env(ctx)).To(HaveKeyWithValue("DEVICES", "device-1"))
		Expect(explain(ctx, near)).To(And(
			ContainSubstring("beside its claimed devices on NUMA node 1"), MatchRegexp(`static CPU manager +cpu +\{0\}, \{1\}`),
			MatchRegexp(`device plugin +`+device), MatchRegexp(`/own-1 +1 +main`)))
		Expect(n.Run(ctx, "resourcectl", "topology")).To(MatchRegexp(`(?s)NUMA node 1 .*device DRA \S+/own-1 +\S+/near\n +device ` + device + ` device-1 +\S+/near\n`))

		full := claim(ctx, asking(pinned("full", "2"), "topology-policy", "restricted"), "gpu-1")
		expectFailure(ctx, n, full, "TopologyAffinityError", "its claimed devices are on {1}")
		Expect(explain(ctx, full)).To(ContainSubstring("Refused (TopologyAffinityError)"))
		expectOn(ctx, claim(ctx, asking(pinned("far", "2"), "topology-policy", "best-effort"), "gpu-1"), framework.Main, "0")
	})

	It("give way if the static managers would otherwise have no room for a later container", func(ctx context.Context) {
		old := framework.Must(dra.AwaitSlice(ctx, n.Node, ""))
		switchManagers(ctx, n, staticCPUManager, staticMemoryManager, topologyPolicy("single-numa-node"))
		framework.Must(dra.AwaitSlice(ctx, n.Node, old))
		pod := pinned("two", "3")
		pod.Spec.Containers = append(pod.Spec.Containers, framework.Container("large", "cpu=4", "memory=64Mi"))
		pod = claim(ctx, pod, "gpu-1")
		expectOn(ctx, pod, framework.Main, "0")
		expectOn(ctx, pod, "large", "1")
		Expect(explain(ctx, pod)).To(ContainSubstring("did not fit with its containers beside their claimed devices"))
	})

	It("draw Katalyst's plugins, and in pod scope every container", func(ctx context.Context) {
		switchManagers(ctx, n, topologyPolicy("restricted"), topologyScope("pod"))
		plugins := n.StartNUMAPlugins(ctx, reserveCPU0)
		// The kubelet's start has just deleted the driver's slice, which this pod has to wait for.
		pod := pinned("whole", "1")
		pod.Spec.Containers = append(pod.Spec.Containers, framework.Container("helper", "cpu=1", "memory=64Mi"))
		pod = claim(ctx, pod, "nic-1")
		expectOn(ctx, pod, framework.Main, "1")
		expectOn(ctx, pod, "helper", "1")
		n.DeleteAllPods(ctx)
		Expect(plugins.Stop(ctx)).To(Succeed())

		katalyst.Start(ctx, n, katalyst.Newest)
		expectOn(ctx, claim(ctx, katalyst.Bound(pinned("bound", "2")), "numbered-1"), framework.Main, "1")
	})
})

var _ = Describe("A pod's own topology policy", func() {
	It("has plugins asked for hints on a node with none, refuses a bad value, and is explained", func(ctx context.Context) {
		n := startQuickNode(ctx)
		n.StartNUMAPlugins(ctx, reserveCPU0)
		bad := n.CreatePod(ctx, asking(framework.Pod("bad"), "topology-policy", "Restricted"))
		expectFailure(ctx, n, bad, "ResourcePluginRefused", "want one of best-effort, restricted, single-numa-node")
		n.RunPod(ctx, asking(framework.Pod("strict", "cpu=1", "memory=64Mi"), "topology-policy", "restricted"))
		Expect(n.Run(ctx, "resourcectl", "explain", "strict")).To(And(
			ContainSubstring("Policy:  restricted, in container scope"), MatchRegexp(`resource plugin +cpu +\{0\}`), MatchRegexp(`main +cpu +1 +0 +Granted`)))
		Expect(n.Run(ctx, "resourcectl", "explain", "--output=json", n.Namespace+"/bad")).To(ContainSubstring(`"state": "Refused"`))

		By("remembering another admit handler's refusal")
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("huge", "memory=100Ti")), "OutOfmemory", "")
		Expect(n.Run(ctx, "resourcectl", "explain", "huge")).To(ContainSubstring("Refused (OutOfmemory)"))
		_, err := n.Run(ctx, "resourcectl", "explain", "nobody")
		Expect(err).To(MatchError(ContainSubstring(`no pod "nobody"`)))
	})
})
