//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

// devicesOf returns the IDs that the device plugin prepared for a container.
func devicesOf(ctx context.Context, n *framework.Node, pod *v1.Pod, container string) string {
	GinkgoHelper()
	return framework.Must(n.RunningContainer(ctx, pod, container).Env(ctx))["DEVICES"]
}

var _ = Describe("A plugin with associated devices", func() {
	const device, main = "example.com/device", framework.Main
	var (
		n      *framework.Node
		plugin *framework.Plugin
	)
	start := func(ctx context.Context, policy string) {
		GinkgoHelper()
		n = startQuickNode(ctx, topologyPolicy("restricted"), failurePolicy(widgetResource, policy))
		framework.Must(n.StartProgram(ctx, "device-drivers", "device-plugin", "--resource="+device, "--per-node=8", "--unhealthy=device-7"))
		plugin = n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, AssociatedDevices: []string{device}})
		Eventually(ctx, n.Allocatable(device)).Should(BeEquivalentTo(7))
	}

	It("chooses them, and the device manager prepares, records and frees them", func(ctx context.Context) {
		start(ctx, "Wait")
		first := framework.PodOf("first", framework.Container(main, device+"=1", oneWidget), framework.Container("second", device+"=2"))
		first.Spec.InitContainers = []v1.Container{framework.Script("init", "true", device+"=1")}
		first = n.RunPod(ctx, first)
		Expect(devicesOf(ctx, n, first, main)).To(Equal("device-6"))
		Expect(devicesOf(ctx, n, first, "second")).To(Equal("device-4,device-5"))
		Expect(n.ReadFile(ctx, "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")).To(ContainSubstring(string(first.UID)))

		By("holding nothing for a pod that is refused after the choice")
		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.Allocate, Refuse: "no widget"})
		refused := n.CreatePod(ctx, framework.Pod("refused", device+"=1", oneWidget))
		expectFailure(ctx, n, refused, "ResourcePluginRefused", "no widget")
		Expect(n.ReadFile(ctx, "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")).NotTo(ContainSubstring(string(refused.UID)))

		By("keeping the choice when the kubelet restarts without the plugin")
		plugin.Stop(ctx)
		n.RestartKubelet(ctx)
		crashMain(ctx, n, first)
		Expect(devicesOf(ctx, n, first, main)).To(Equal("device-6"))

		By("holding back a new pod, which then gets what another has left")
		Eventually(ctx, n.Allocatable(device)).Should(BeEquivalentTo(7))
		waiting := n.CreatePod(ctx, framework.Pod("waiting", device+"=2"))
		expectWaiting(ctx, n, waiting, widgetResource)
		n.DeletePods(ctx, first)
		plugin.Start(ctx)
		Expect(devicesOf(ctx, n, waiting, main)).To(Equal("device-5,device-6"))
	})

	It("leaves the choice to the device manager under the policy Ignore", func(ctx context.Context) {
		start(ctx, "Ignore")
		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.AllocateDevice, Refuse: "not now"})
		refused := n.RunPod(ctx, framework.Pod("refused", device+"=3"))
		plugin.Stop(ctx)
		down := n.RunPod(ctx, framework.Pod("down", device+"=4"))
		both := devicesOf(ctx, n, refused, main) + "," + devicesOf(ctx, n, down, main)
		for _, id := range "0123456" {
			Expect(both).To(ContainSubstring("device-%c", id))
		}
	})
})
