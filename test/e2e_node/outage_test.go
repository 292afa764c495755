//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

var _ = Describe("A plugin that is away", func() {
	It("makes pods wait from first boot under Wait, except those that must not", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Wait"))
		waiting := n.CreatePod(ctx, framework.Pod("waiting", oneCore))
		critical := framework.Pod("critical", oneCore)
		critical.Spec.PriorityClassName = "system-node-critical"
		critical = n.RunPod(ctx, critical)
		expectWaiting(ctx, n, waiting, coreResource)

		By("serving the running pod first")
		n.StartPlugin(ctx, pinning(1, 0))
		Eventually(ctx, n.CPUs(critical, framework.Main)).Should(Equal("1"))
		Expect(n.Birth(ctx, n.WaitRunning(ctx, waiting), framework.Main).CPUs).To(Equal("0"))
	})

	It("fails a pod that it refuses on its return, even one that still waits for a volume", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Wait"))
		pod := framework.Pod("unmounted", oneCore)
		absent := v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "absent"}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: "absent", VolumeSource: v1.VolumeSource{ConfigMap: &absent}})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, v1.VolumeMount{Name: "absent", MountPath: "/absent"})
		pod = n.CreatePod(ctx, pod)
		Eventually(ctx, n.PodEvents(pod, "FailedMount")).ShouldNot(BeEmpty())

		script := pinning(1)
		script.Faults = []scripted.Fault{{Method: scripted.Allocate, Refuse: "full"}}
		n.StartPlugin(ctx, script)
		refused := time.Now()
		expectFailure(ctx, n, pod, "ResourcePluginRefused", "full")
		Expect(time.Since(refused)).To(BeNumerically("<", time.Minute), "the kubelet waits two minutes for a volume")
	})

	// Before 1.36 the kubelet would try only once, without the series' help.
	It("is registered once it answers, if its first registration failed", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Wait"))
		script := pinning(1)
		script.Faults = []scripted.Fault{{Method: scripted.GetOptions, Refuse: "still starting"}}
		plugin := n.NewPlugin(ctx, script)
		plugin.Launch(ctx)
		waiting := n.CreatePod(ctx, framework.Pod("waiting", oneCore))
		Eventually(ctx, plugin.Process.Log).Should(ContainSubstring("still starting"))

		plugin.SetFaults(ctx)
		Expect(n.Birth(ctx, n.WaitRunning(ctx, waiting), framework.Main).CPUs).To(Equal("1"))
	})

	It("fails new pods under Reject, but not those that a restarted kubelet finds running", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Reject"))
		plugin := n.StartPlugin(ctx, pinning(1, 0))
		untouched := rememberMain(ctx, n, n.RunPod(ctx, framework.Pod("running", oneCore)))
		plugin.Stop(ctx)
		n.RestartKubelet(ctx)
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("rejected", oneCore)), "ResourcePluginUnavailable", coreResource)
		Consistently(ctx, untouched).Should(Succeed())
	})

	It("has time to register under Reject, after the kubelet starts", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Reject"))
		early := n.CreatePod(ctx, framework.Pod("early", oneCore))
		expectWaiting(ctx, n, early, coreResource)
		n.StartPlugin(ctx, pinning(1))
		Expect(n.Birth(ctx, n.WaitRunning(ctx, early), framework.Main).CPUs).To(Equal("1"))
	})

	It("lets shared pods start under Ignore, and repairs them later", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Ignore"))
		shared := n.RunPod(ctx, framework.Pod("shared", oneCore))
		Eventually(ctx, n.PodEvents(shared, "ResourcePluginIgnored")).ShouldNot(BeEmpty())
		dedicated := framework.Pod("dedicated", oneCore)
		dedicated.Annotations[api.AnnotationQoSLevel] = api.QoSLevelDedicated
		dedicated = n.CreatePod(ctx, dedicated)
		expectWaiting(ctx, n, dedicated, coreResource)

		n.StartPlugin(ctx, pinning(1, 0))
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("1"))
		Expect(n.Birth(ctx, n.WaitRunning(ctx, dedicated), framework.Main).CPUs).To(Equal("0"))
	})

	It("gives the last free NUMA node to the older of two waiting pods", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("restricted"), failurePolicy(coreResource, "Wait"))
		// The names sort the other way, and a pod's age is kept in whole seconds.
		older := n.CreatePod(ctx, framework.Pod("z-older", oneCore))
		expectWaiting(ctx, n, older, coreResource)
		time.Sleep(time.Until(older.CreationTimestamp.Add(time.Second)))
		newer := n.CreatePod(ctx, framework.Pod("a-newer", oneCore))
		expectWaiting(ctx, n, newer, coreResource)

		script := pinning(1)
		script.Hints, script.NeedsNodes = []*api.TopologyHint{preferredHint(0)}, true
		plugin := n.StartPlugin(ctx, script)
		Expect(n.Birth(ctx, n.WaitRunning(ctx, older), framework.Main).CPUs).To(Equal("1"))
		expectFailure(ctx, n, newer, "ResourcePluginRefused", scripted.Exhausted)
		Expect(plugin.Holders(ctx)).To(ConsistOf("z-older/main"))
	})

	It("is asked again, running containers first, if it returns with its state lost", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("restricted"))
		script := pinning(1, 0)
		script.Hints, script.NeedsNodes = []*api.TopologyHint{preferredHint(0)}, true
		plugin := n.StartPlugin(ctx, script)
		untouched := rememberMain(ctx, n, n.RunPod(ctx, framework.Pod("running", oneCore)))
		plugin.Kill(ctx)
		plugin.Forget(ctx)
		waiting := n.CreatePod(ctx, framework.Pod("waiting", oneCore))
		expectWaiting(ctx, n, waiting, coreResource)

		plugin.Start(ctx)
		Expect(n.Birth(ctx, n.WaitRunning(ctx, waiting), framework.Main).CPUs).To(Equal("0"))
		Expect(plugin.Holders(ctx)).To(Equal([]string{"running/main", "waiting/main"}))
		untouched(Default, ctx)
	})

	It("stops holding pods up once its resource is retired", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: "cpu"})
		Expect(n.PodResources.Retire(ctx, "cpu")).NotTo(Succeed(), "its plugin is connected")
		plugin.Stop(ctx)
		n.RestartKubelet(ctx)
		pod := n.CreatePod(ctx, framework.Pod("waiting", "cpu=100m"))
		expectWaiting(ctx, n, pod, "cpu")

		Expect(n.PodResources.Retire(ctx, "cpu")).To(Succeed())
		n.WaitRunning(ctx, pod)
		Eventually(ctx, n.NodeEvents("ResourceRetired")).Should(HaveLen(1))
		n.RestartKubelet(ctx)
		n.RunPod(ctx, framework.Pod("later", "cpu=100m"))
	})

	DescribeTable("leaves no gap if a second instance is up, when what stops is", func(ctx context.Context, stopOld bool) {
		// Under Reject, a gap would fail a pod.
		n := startQuickNode(ctx, failurePolicy(widgetResource, "Reject"))
		stopping := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true, Capacity: 8})
		Eventually(ctx, n.Allocatable(widgetResource)).Should(BeEquivalentTo(8))
		untouched := rememberMain(ctx, n, n.RunPod(ctx, framework.Pod("before", oneWidget)))
		survivor := stopping.Instance("b")
		survivor.Start(ctx)
		n.RunPod(ctx, framework.Pod("during", oneWidget))
		if !stopOld {
			stopping, survivor = survivor, stopping
		}

		Expect(stopping.Process.Stop(ctx)).To(Succeed())
		after := n.CreatePod(ctx, framework.Pod("after", oneWidget))
		Consistently(ctx, n.Allocatable(widgetResource), 5*time.Second).Should(BeEquivalentTo(8))
		n.WaitRunning(ctx, after)
		survivor.WaitServing(ctx)
		Expect(survivor.Holders(ctx)).To(Equal([]string{"before/main", "during/main", "after/main"}))
		untouched(Default, ctx)
	},
		Entry("the old one", true),
		Entry("the new one", false),
	)
})

var _ = DescribeTable("A plugin holds up only its own pods when it hangs in", func(ctx context.Context, method string) {
	n := startQuickNode(ctx, topologyPolicy("best-effort"))
	healthy := n.StartPlugin(ctx, pinning(1, 0))
	stuck := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true, PreStart: true})
	n.RunPod(ctx, framework.Pod("before", oneCore))

	earlier := len(framework.Must(stuck.Calls(method, nil)(ctx)))
	stuck.SetFaults(ctx, scripted.Fault{Method: method, Hang: true})
	switch method {
	case scripted.GetOptions:
		stuck.Stop(ctx)
		stuck.Launch(ctx)
	case scripted.RemovePod:
		n.DeletePods(ctx, n.RunPod(ctx, framework.Pod("deleted", oneWidget)))
	}
	var queued []*v1.Pod
	for i := range 5 {
		queued = append(queued, n.CreatePod(ctx, framework.Pod(fmt.Sprint("queued-", i), oneWidget)))
	}
	unrelated := n.CreatePod(ctx, framework.Pod("unrelated", oneCore))
	// The limit is on the kubelet's part, up to the grant. What the runtime then
	// takes depends on how busy the machine is.
	Eventually(ctx, healthy.Holders, 5*time.Second).Should(ContainElement("unrelated/main"))
	Expect(n.Birth(ctx, unrelated, framework.Main).CPUs).To(Equal("0"))
	Eventually(ctx, func() int { return len(framework.Must(stuck.Calls(method, nil)(ctx))) }).Should(BeNumerically(">", earlier))

	By("listing, reporting and reconciling meanwhile")
	listCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	Expect(n.PodResources.List(listCtx)).NotTo(BeEmpty())
	healthy.Change(ctx, func(s *scripted.Script) { s.Capacity = 7 })
	Eventually(ctx, n.Allocatable(coreResource)).Should(BeEquivalentTo(7))
	Eventually(ctx, listed(n, coreResource)).Should(HaveLen(2))

	By("recovering")
	stuck.SetFaults(ctx)
	for _, pod := range queued {
		n.WaitRunning(ctx, pod)
	}
	Eventually(ctx, stuck.Holders).Should(HaveLen(len(queued)))
},
	EntryDescription("%s"),
	Entry(nil, scripted.GetOptions),
	Entry(nil, scripted.GetHints),
	Entry(nil, scripted.Allocate),
	Entry(nil, scripted.PreStart),
	Entry(nil, scripted.RemovePod),
	Entry(nil, scripted.GetAllocations),
	Entry(nil, scripted.GetPlacement),
	Entry(nil, scripted.GetAllocatable),
)
