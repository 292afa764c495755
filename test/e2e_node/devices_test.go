//go:build e2e

package e2enode

import (
	"context"
	"io/fs"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/dra"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// createPodWithClaim does the scheduler's part too: it allocates some of the DRA driver's
// devices, separated by commas, to a new claim, reserves that for the pod, and binds the pod.
func createPodWithClaim(ctx context.Context, node *framework.Node, pod *v1.Pod, devices string, beforeBinding ...func(*v1.Pod)) (*v1.Pod, *resourceapi.ResourceClaim) {
	GinkgoHelper()
	pod.Namespace = node.Namespace
	pod, claim, err := dra.Claim(ctx, node.Node, pod, strings.Split(devices, ",")...)
	Expect(err).NotTo(HaveOccurred())
	for _, prepare := range beforeBinding {
		prepare(pod)
	}
	Expect(dra.Bind(ctx, node.Node, pod)).To(Succeed())
	return pod, claim
}

// NUMA node n has CPUs 2n and 2n+1. The NIC's socket has nodes 2 and 3.
var _ = Describe("The numeric policy on two sockets of two NUMA nodes", framework.Guest, Label("slow"), func() {
	const main, device = framework.Main, "example.com/device"
	var node *framework.Node
	var agent *katalyst.Agent

	BeforeAll(func(ctx context.Context) {
		node = framework.StartNode(ctx, testbed.Options{Kind: testbed.Guest, SubNUMA: true, Kubelet: katalystKubelet("numeric")})
		framework.Must(node.StartProgram(ctx, "device-drivers", "device-plugin", "--resource="+device, "--numa-nodes=1"))
		framework.Must(node.StartProgram(ctx, "device-drivers", "dra", "--kubeconfig="+testbed.KubeconfigPath, "--node-name="+node.Name))
		agent = katalyst.Start(ctx, node, katalyst.Newest, "--nic-socket=1")
		Eventually(ctx, node.Allocatable(device)).Should(BeEquivalentTo(1))
	})

	It("puts a socket-wide NIC with CPUs and memory on one node of that socket", func(ctx context.Context) {
		withNIC := func(name string) *v1.Pod {
			return node.CreatePod(ctx, katalyst.Bound(framework.Pod(name, "cpu=2", "memory=64Mi", katalyst.Bandwidth+"=1000")))
		}
		first := node.WaitRunning(ctx, withNIC("first"))
		second := node.WaitRunning(ctx, withNIC("second"))
		Expect(node.Birth(ctx, first, main)).To(Equal(framework.Placement{CPUs: "4-5", MemoryNodes: "2"}))
		Expect(node.Birth(ctx, second, main)).To(Equal(framework.Placement{CPUs: "6-7", MemoryNodes: "3"}))
		Expect(agent.LastAllocate(ctx, "cpu", first, main).Request.GetHint().GetNodes()).To(Equal([]uint64{2}))
		Expect(agent.LastAllocate(ctx, "network", first, main).Request.GetHint().GetNodes()).To(Equal([]uint64{2, 3}))

		By("refusing a third, although the other socket is empty")
		Expect(node.WaitFailed(ctx, withNIC("third")).Reason).To(Equal("TopologyAffinityError"))
	})

	It("runs a pod with a DRA claim, a device plugin's device and plugin CPUs", func(ctx context.Context) {
		pod, claim := createPodWithClaim(ctx, node, katalyst.Bound(framework.Pod("all-three", "cpu=2", "memory=64Mi", device+"=1")), "unit-0")
		node.WaitRunning(ctx, pod)
		prepared := func(ctx context.Context) error {
			_, err := node.ReadFile(ctx, "/var/run/cdi/"+string(claim.UID)+".json")
			return err
		}
		hasAllThree := func(container *testbed.Container) {
			GinkgoHelper()
			Expect(prepared(ctx)).To(Succeed())
			// On their own, the CPUs would have gone to node 0.
			Expect(node.Birth(ctx, pod, main)).To(Equal(framework.Placement{CPUs: "2-3", MemoryNodes: "1"}))
			Expect(container.CPUs(ctx)).To(Equal("2-3"))
			Expect(container.Env(ctx)).To(SatisfyAll(HaveKeyWithValue("DEVICES", "device-1"), HaveKeyWithValue("CLAIMED_DEVICE", "unit-0")))
			Eventually(ctx, func() (any, error) {
				listed, err := node.PodResources.Get(ctx, pod.Namespace, pod.Name)
				return listed.Containers, err
			}).Should(ConsistOf(SatisfyAll(
				HaveField("Devices", ConsistOf(SatisfyAll(
					HaveField("DeviceIds", ConsistOf("device-1")), HaveField("Topology.Nodes", ConsistOf(HaveField("ID", int64(1))))))),
				HaveField("DynamicResources", ConsistOf(HaveField("ClaimResources", ConsistOf(HaveField("DeviceName", "unit-0"))))),
				HaveField("Resources", ContainElement(SatisfyAll(
					HaveField("ResourceName", "cpu"),
					HaveField("TopologyAwareQuantityList", ConsistOf(SatisfyAll(HaveField("Node", uint64(1)), HaveField("ResourceValue", 2.0))))))),
			)))
		}
		container := node.RunningContainer(ctx, pod, main)
		hasAllThree(container)

		By("restarting the kubelet, and then the container")
		node.RestartKubelet(ctx)
		node.WaitForPlugins(ctx, "cpu", "memory")
		hasAllThree(container)
		Expect(node.RunningContainer(ctx, pod, main).ID).To(Equal(container.ID))
		hasAllThree(restartedContainer(ctx, node, pod, main))

		By("deleting the pod")
		node.DeletePods(ctx, pod)
		Eventually(ctx, prepared).Should(MatchError(fs.ErrNotExist))
		Eventually(ctx, agent.History("cpu", pod)).Should(ContainElement("RemovePod"))
	})
})

var _ = DescribeTable("A name that both a device plugin and a resource plugin offer gets a clear error",
	func(ctx context.Context, devicePluginFirst bool) {
		node := framework.StartNode(ctx, testbed.Options{})
		starts := []func(){
			func() {
				framework.Must(node.StartProgram(ctx, "device-drivers", "device-plugin", "--resource="+katalyst.Bandwidth))
			},
			func() {
				framework.Must(node.StartProgram(ctx, "katalyst-"+katalyst.Newest, "plugins", "--plugins=network"))
			},
		}
		if !devicePluginFirst {
			starts[0], starts[1] = starts[1], starts[0]
		}
		starts[0]()
		Eventually(ctx, node.Allocatable(katalyst.Bandwidth)).ShouldNot(BeZero())
		starts[1]()
		Eventually(ctx, node.NodeEvents("ResourceNameConflict")).Should(ContainElement(SatisfyAll(
			ContainSubstring(katalyst.Bandwidth), ContainSubstring("device plugin"))))

		pod := node.CreatePod(ctx, framework.Pod("contested", katalyst.Bandwidth+"=1"))
		if devicePluginFirst {
			Eventually(ctx, node.NodeEvents("ResourcePluginRejected")).ShouldNot(BeEmpty())
			Expect(node.RunningContainer(ctx, pod, framework.Main).Env(ctx)).To(SatisfyAll(HaveKey("DEVICES"), Not(HaveKey("NIC"))))
			return
		}
		Expect(node.WaitFailed(ctx, pod).Message).To(SatisfyAll(ContainSubstring(katalyst.Bandwidth), ContainSubstring("device plugin")))
	},
	Entry("for the resource plugin, if the device plugin came first", true),
	Entry("for pods, if the resource plugin came first", false),
)
