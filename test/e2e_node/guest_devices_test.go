//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"path"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

const (
	nicBandwidth = "resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth"
	hugePages2Mi = "hugepages-2Mi"
)

// nicAndHugePageSpecs leaves cpu and memory without a plugin, so only specs that start their own can follow it.
func nicAndHugePageSpecs(node **framework.Node) {
	var n *framework.Node
	hugePageFile := func(numaNode int, name string) string {
		return fmt.Sprintf("/sys/devices/system/node/node%d/hugepages/hugepages-2048kB/%s", numaNode, name)
	}
	BeforeAll(func(ctx context.Context) {
		n = *node
		// Only node 1 has huge pages, and eth0, on node 0, has 1,000 Mbit/s to give.
		framework.Must(n.Run(ctx, "sh", "-c", "echo 8 >"+hugePageFile(1, "nr_hugepages")+" && ip link set eth0 up && ip link set eth1 down"))
		n.Kubelet.Config = guestConfig(topologyPolicy("none"))
		n.RestartKubelet(ctx)
		plugins := n.StartNUMAPlugins(ctx, "nic: {interfaces: [{name: eth0, reservedMbps: 9000}, {name: eth1}]}", "--plugins=cpu,memory,nic")
		DeferCleanup(plugins.Stop)
		n.WaitForPlugins(ctx, nicBandwidth, hugePages2Mi)
	})
	configure := func(ctx context.Context, policy string) {
		GinkgoHelper()
		reconfigureGuest(ctx, n, topologyPolicy(policy))
		n.WaitForPlugins(ctx, "cpu", "memory", nicBandwidth, hugePages2Mi)
	}
	pinned := func(name, resource string) *v1.Pod { return framework.Pod(name, "cpu=1", "memory=64Mi", resource) }
	expectBornOn := func(ctx context.Context, pod *v1.Pod, numaNode string) {
		GinkgoHelper()
		birth := n.Birth(ctx, pod, framework.Main)
		Expect(birth.MemoryNodes).To(Equal(numaNode))
		Expect(cpusetOf(birth.CPUs).List()).To(ConsistOf(BeElementOf(guestCPUsByNode[numaNode].List())))
	}
	expectOnNIC := func(ctx context.Context, pod *v1.Pod, nic, numaNode string) {
		GinkgoHelper()
		container := mainOf(ctx, n, pod)
		Expect(container.Env(ctx)).To(HaveKeyWithValue("NIC_NAME", nic))
		Expect(container.Annotations).To(HaveKeyWithValue("resource-plugins.kubeletresourceplugins.github.io/nic", nic))
		expectBornOn(ctx, pod, numaNode)
	}

	It("offer a NIC's bandwidth once its link is up", func(ctx context.Context) {
		Eventually(ctx, n.Allocatable(nicBandwidth)).Should(BeEquivalentTo(1000))
		framework.Must(n.Run(ctx, "ip", "link", "set", "eth1", "up"))
		Eventually(ctx, n.Allocatable(nicBandwidth)).Should(BeEquivalentTo(11000))
	})

	It("pin a container where its huge pages are, under the policy none", func(ctx context.Context) {
		configure(ctx, "none")
		pod := pinned("pages", hugePages2Mi+"=12Mi")
		pod.Spec.Volumes = []v1.Volume{{Name: "pages", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumHugePages}}}}
		pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "pages", MountPath: "/pages"}}
		pod = n.RunPod(ctx, pod)
		expectBornOn(ctx, pod, "1")
		// Lifting the pod's CPU quota must leave its other limits alone.
		cgroup := framework.Must(mainOf(ctx, n, pod).CgroupDir(ctx, "hugetlb"))
		Expect(n.ReadFile(ctx, path.Join(cgroup, "../hugetlb.2MB.max"))).To(BeEquivalentTo(fmt.Sprintln(12 << 20)))
		framework.Must(mainOf(ctx, n, pod).Exec(ctx, "fallocate", "-l", fmt.Sprint(12<<20), "/pages/all"))
		Expect(n.ReadFile(ctx, hugePageFile(1, "free_hugepages"))).To(BeEquivalentTo("2\n"))
		Expect(listed(n, hugePages2Mi)(ctx)).To(Equal(map[string]float64{"pages/main": 12 << 20}))
		// If the plugin misses admission's budget, the kubelet's own count refuses the pod first.
		more := pinned("", hugePages2Mi+"=6Mi")
		more.GenerateName = "more-"
		Eventually(ctx, func() v1.PodStatus { return n.WaitFailed(ctx, n.CreatePod(ctx, more)) }).Should(And(
			HaveField("Reason", "ResourcePluginRefused"), HaveField("Message", ContainSubstring("6Mi requested, but 4Mi is free"))))
	})

	It("keep CPUs beside the NIC, and put many pods on one until it is full", func(ctx context.Context) {
		configure(ctx, "single-numa-node")
		expectOnNIC(ctx, n.CreatePod(ctx, pinned("first", nicBandwidth+"=5000")), "eth1", "1")
		expectOnNIC(ctx, n.CreatePod(ctx, pinned("second", nicBandwidth+"=4500")), "eth1", "1")
		expectFailure(ctx, n, n.CreatePod(ctx, pinned("third", nicBandwidth+"=1200")), "ResourcePluginRefused", "1000 on eth0, 500 on eth1")
		apart := framework.Pod("apart", "cpu=1", "memory=64Mi", nicBandwidth+"=800", hugePages2Mi+"=2Mi")
		expectFailure(ctx, n, n.CreatePod(ctx, apart), "TopologyAffinityError", nicBandwidth)
		expectOnNIC(ctx, n.CreatePod(ctx, pinned("small", nicBandwidth+"=800")), "eth0", "0")
	})
}
