//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// NUMA node 0 has device-0 and device-1, and node 1 has device-2 and device-3.
var _ = Describe("Katalyst's GPU plugin", realKatalyst, func() {
	const main, oneGPU = framework.Main, katalyst.GPU + "=1"
	var (
		n       *katalyst.RealNode
		devices *testbed.Process
	)
	startDevicePlugin := func(ctx context.Context, flags ...string) {
		GinkgoHelper()
		devices = framework.Must(n.StartProgram(ctx, "device-drivers", append([]string{"device-plugin", "--resource=" + katalyst.GPU, "--numa-nodes=0-1", "--per-node=2"}, flags...)...))
	}
	startAgent := func(ctx context.Context) {
		GinkgoHelper()
		n.StartAgent(ctx, []string{katalyst.CPUPlugin, katalyst.MemoryPlugin, katalyst.GPUPlugin})
		n.WaitForPlugins(ctx, "cpu", "memory", katalyst.GPUMemory)
	}
	BeforeAll(func(ctx context.Context) {
		n = katalyst.StartRealNode(ctx, realKatalystKubelet("numeric"))
		n.Kubelet.Config["numericTopologyAlignResources"] = []string{"cpu", "memory", katalyst.GPUMemory}
		n.RestartKubelet(ctx)
		startDevicePlugin(ctx)
		startAgent(ctx)
		// It has 100 for each device that it has been told of.
		Eventually(ctx, n.Allocatable(katalyst.GPUMemory)).Should(BeEquivalentTo(400))
	})
	AfterEach(func(ctx context.Context) { n.DeleteAllPods(ctx) })
	// booked returns, for Eventually, the GPU memory that the plugin says it has granted, by device.
	booked := func(ctx context.Context) (map[string]float64, error) {
		pods, err := n.PodResources.List(ctx)
		byDevice := map[string]float64{}
		for _, pod := range pods {
			for _, container := range pod.Containers {
				for _, held := range container.Resources {
					for _, zone := range held.GetTopologyAwareQuantityList() {
						if held.GetResourceName() == katalyst.GPUMemory {
							byDevice[zone.GetName()] += zone.GetResourceValue()
						}
					}
				}
			}
		}
		return byDevice, err
	}

	It("grants its memory on the devices that it chooses, beside the CPUs, and keeps them through restarts", func(ctx context.Context) {
		pod := n.RunPod(ctx, katalyst.Bound(framework.Pod("trainer", "cpu=1", "memory=64Mi", oneGPU, katalyst.GPUMemory+"=60")))
		chosen := devicesOf(ctx, n.Node, pod, main)
		Expect(chosen).To(MatchRegexp(map[string]string{"0": `^device-[01]$`, "1": `^device-[23]$`}[expectOnOneNode(ctx, n.Node, pod, main, 1).MemoryNodes]))
		Eventually(ctx, booked).Should(Equal(map[string]float64{chosen: 60}))

		By("choosing for a pod that requests only devices")
		pair := n.RunPod(ctx, katalyst.Bound(framework.Pod("pair", "cpu=1", "memory=64Mi", katalyst.GPU+"=2")))
		Expect(devicesOf(ctx, n.Node, pair, main)).To(Equal(map[string]string{"0": "device-0,device-1", "1": "device-2,device-3"}[expectOnOneNode(ctx, n.Node, pair, main, 1).MemoryNodes]))
		Expect(n.ReadFile(ctx, "/var/lib/katalyst/qrm_advisor/gpu_plugin_state")).To(ContainSubstring(string(pair.UID)))

		n.RestartKubelet(ctx)
		n.KillAgent(ctx)
		crashMain(ctx, n.Node, pod)
		Expect(devicesOf(ctx, n.Node, pod, main)).To(Equal(chosen))
		startAgent(ctx)
		n.DeletePods(ctx, pair)
		Eventually(ctx, func() ([]byte, error) { return n.ReadFile(ctx, "/var/lib/katalyst/qrm_advisor/gpu_plugin_state") }).Should(
			SatisfyAll(ContainSubstring(string(pod.UID)), Not(ContainSubstring(string(pair.UID)))))
	})

	It("refuses more memory than a device has, and passes over devices that have failed", func(ctx context.Context) {
		expectFailure(ctx, n.Node, n.CreatePod(ctx, framework.Pod("greedy", oneGPU, katalyst.GPUMemory+"=150")), "ResourcePluginRefused", "no available gpu memory hints")

		Expect(devices.Stop(ctx)).To(Succeed())
		startDevicePlugin(ctx, "--unhealthy=device-0")
		Eventually(ctx, n.Allocatable(katalyst.GPU)).Should(BeEquivalentTo(3))
		pod := n.RunPod(ctx, framework.Pod("pair", katalyst.GPU+"=2", katalyst.GPUMemory+"=100"))
		Expect(devicesOf(ctx, n.Node, pod, main)).To(Equal("device-2,device-3"))
		Eventually(ctx, booked).Should(Equal(map[string]float64{"device-2": 50, "device-3": 50}))
	})
})
