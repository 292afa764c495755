//go:build e2e

package e2enode

import (
	"context"
	"io/fs"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// createPodWithClaim does the scheduler's part too: it allocates a device of the
// DRA driver to a new claim, reserves that for the pod, and binds the pod.
func createPodWithClaim(ctx context.Context, node *framework.Node, pod *v1.Pod, device string, beforeBinding ...func(*v1.Pod)) (*v1.Pod, *resourceapi.ResourceClaim) {
	GinkgoHelper()
	const name = "accelerator"
	claims, pods := node.Client.ResourceV1().ResourceClaims(node.Namespace), node.Client.CoreV1().Pods(node.Namespace)
	claim := framework.Must(claims.Create(ctx, &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
			{Name: name, Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: name}},
		}}},
	}, metav1.CreateOptions{}))

	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: name, ResourceClaimName: &claim.Name}}
	pod.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: name}}
	pod = framework.Must(pods.Create(ctx, pod, metav1.CreateOptions{}))

	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{
		Results: []resourceapi.DeviceRequestAllocationResult{{Request: name, Driver: "dra.example.com", Pool: node.Name, Device: device}},
	}}
	claim = framework.Must(claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}))
	for _, prepare := range beforeBinding {
		prepare(pod)
	}
	Expect(pods.Bind(ctx, &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Target:     v1.ObjectReference{Kind: "Node", Name: node.Name},
	}, metav1.CreateOptions{})).To(Succeed())
	return pod, claim
}

// NUMA node n has CPUs 2n and 2n+1. The NIC's socket has nodes 2 and 3.
var _ = Describe("The numeric policy on two sockets of two NUMA nodes", framework.Guest, func() {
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
