//go:build e2e

package e2enode

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

var _ = Describe("Nothing stays held or is booked twice", func() {
	var (
		n     *framework.Node
		cores *framework.Plugin
	)
	BeforeEach(func(ctx context.Context) {
		n = startQuickNode(ctx)
		// Without polls, the kubelet has to remember what to release.
		script := pinning(1, 0)
		script.Poll = false
		cores = n.StartPlugin(ctx, script)
	})
	expectNothingHeld := func(ctx context.Context, plugins ...*framework.Plugin) {
		GinkgoHelper()
		for _, plugin := range plugins {
			Eventually(ctx, plugin.Holders).Should(BeEmpty())
		}
		Eventually(ctx, checkpointedPods(n)).Should(BeEmpty())
	}

	It("when the second plugin refuses the second container", func(ctx context.Context) {
		widgets := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource,
			Faults: []scripted.Fault{{Method: scripted.Allocate, Container: "second", Refuse: "no widget for you"}}})
		pod := n.CreatePod(ctx, framework.PodOf("refused",
			framework.Container(framework.Main, oneCore, oneWidget), framework.Container("second", oneCore, oneWidget)))
		expectFailure(ctx, n, pod, "ResourcePluginRefused", "no widget for you")
		Expect(cores.Calls(scripted.Allocate, pod)(ctx)).NotTo(BeEmpty())
		expectNothingHeld(ctx, cores, widgets)
	})

	It("when a later admit handler rejects the pod", func(ctx context.Context) {
		pod := n.CreatePod(ctx, framework.Pod("oversized", oneCore, "memory=1Pi"))
		expectFailure(ctx, n, pod, "OutOfmemory", "memory")
		expectNothingHeld(ctx, cores)
	})

	It("when a grant comes after admission's budget", func(ctx context.Context) {
		cores.SetFaults(ctx, scripted.Fault{Method: scripted.Allocate, Delay: 4 * time.Second})
		kept := n.RunPod(ctx, framework.Pod("kept", oneCore))
		Expect(n.Birth(ctx, kept, framework.Main).CPUs).To(Equal("1"))
		Expect(cores.Calls(scripted.Allocate, kept)(ctx)).To(HaveLen(1))

		abandoned := n.CreatePod(ctx, framework.Pod("abandoned", oneCore))
		Eventually(ctx, cores.Holders).Should(ContainElement("abandoned/main"))
		n.DeletePods(ctx, kept, abandoned)
		expectNothingHeld(ctx, cores)
	})

	It("when a grant comes after the call's deadline, and after the pod's release", func(ctx context.Context) {
		widgets := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true,
			Faults: []scripted.Fault{{Method: scripted.Allocate, Hang: true}}})
		pod := n.CreatePod(ctx, framework.Pod("abandoned", oneWidget))
		expectWaiting(ctx, n, pod, widgetResource)
		n.DeletePods(ctx, pod)
		Eventually(ctx, widgets.Calls(scripted.RemovePod, pod)).Should(HaveLen(1))

		widgets.SetFaults(ctx)
		Eventually(ctx, widgets.Calls(scripted.RemovePod, pod)).ShouldNot(HaveLen(1))
		expectNothingHeld(ctx, widgets)
	})

	It("when a slow-stopping pod is force-deleted and replaced on a full node", func(ctx context.Context) {
		cores.Change(ctx, func(s *scripted.Script) { s.Pool = []int{1} })
		// As PID 1, sleep ignores SIGTERM.
		slow := framework.PodOf("pinned", framework.Script(framework.Main, "exec sleep 1000", oneCore))
		slow.Spec.TerminationGracePeriodSeconds = new(int64(8))
		slow = n.RunPod(ctx, slow)
		old := mainOf(ctx, n, slow)

		pods := n.Client.CoreV1().Pods(n.Namespace)
		Expect(pods.Delete(ctx, slow.Name, metav1.DeleteOptions{})).To(Succeed())
		Eventually(ctx, n.PodEvents(slow, "Killing")).ShouldNot(BeEmpty())
		Expect(pods.Delete(ctx, slow.Name, *metav1.NewDeleteOptions(0))).To(Succeed())
		replacement := n.CreatePod(ctx, framework.Pod("pinned", oneCore))

		Expect(old.CPUs(ctx)).To(Equal("1"), "the old container must outlive its pod for this spec to mean anything")
		mainOf(ctx, n, replacement)
		Expect(old.CPUs(ctx)).Error().To(HaveOccurred(), "both containers run")
		Expect(n.Birth(ctx, n.WaitRunning(ctx, replacement), framework.Main).CPUs).To(Equal("1"))
		Expect(cores.Holdings(ctx)).To(ConsistOf(HaveField("PodUID", string(replacement.UID))))
	})
})
