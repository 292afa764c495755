//go:build e2e

package e2enode

import (
	"context"
	"path"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	podresources "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("What the kubelet reports", func() {
	var n *framework.Node
	BeforeEach(func(ctx context.Context) { n = startQuickNode(ctx) })

	It("puts an extended resource in the Node's capacity, and leaves cpu alone", func(ctx context.Context) {
		cpus := framework.Must(n.Allocatable("cpu")(ctx))
		n.StartPlugin(ctx, scripted.Script{Resource: "cpu", Capacity: 999})
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true, Capacity: 4})
		Eventually(ctx, n.Allocatable(widgetResource)).Should(BeEquivalentTo(4))
		capacity := framework.Must(n.Object(ctx)).Status.Capacity[widgetResource]
		Expect(capacity.Value()).To(BeEquivalentTo(4))

		plugin.Change(ctx, func(s *scripted.Script) { s.Capacity = 6 })
		Eventually(ctx, n.Allocatable(widgetResource)).Should(BeEquivalentTo(6))
		Expect(n.Allocatable("cpu")(ctx)).To(Equal(cpus))
	})

	It("shows allocations and capacity in pod-resources", func(ctx context.Context) {
		n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Capacity: 8})
		pod := framework.Pod("holder", widgetResource+"=3")
		pod.Labels[api.LabelPodRole] = "database"
		pod.Annotations[api.AnnotationQoSLevel] = api.QoSLevelShared
		n.RunPod(ctx, pod)

		Eventually(ctx, listed(n, widgetResource)).Should(Equal(map[string]float64{"holder/main": 3}))
		got := framework.Must(n.PodResources.Get(ctx, n.Namespace, "holder"))
		Expect(got.Role).To(Equal("database"))
		Expect(got.Annotations).To(HaveKeyWithValue(api.AnnotationQoSLevel, api.QoSLevelShared))
		Expect(got.Containers[0].Resources).To(ConsistOf(And(
			HaveField("ResourceName", widgetResource),
			HaveField("OriginalAggregatedQuantity", 3.0),
			HaveField("TopologyAwareQuantityList", ConsistOf(And(HaveField("Node", uint64(0)), HaveField("ResourceValue", 3.0)))))))
		Expect(n.PodResources.GetAllocatableResources(ctx)).To(HaveField("Resources", ConsistOf(And(
			HaveField("ResourceName", widgetResource),
			HaveField("AggregatedCapacityQuantity", 8.0),
			HaveField("TopologyAwareAllocatableQuantityList", ConsistOf(HaveField("ResourceValue", 8.0)))))))
	})

	It("lists one plugin's data while another fails, forgets or is dead", func(ctx context.Context) {
		n.StartPlugin(ctx, pinning(0, 1))
		faulty := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true,
			Faults: []scripted.Fault{{Method: scripted.GetPlacement, Refuse: "no such container"}}})
		n.RunPod(ctx, framework.Pod("both", oneCore, oneWidget))
		want := map[string]float64{"both/main": 1}
		Eventually(ctx, listed(n, coreResource)).Should(Equal(want))

		faulty.SetFaults(ctx, scripted.Fault{Method: scripted.GetAllocations, Refuse: "broken"},
			scripted.Fault{Method: scripted.GetAllocatable, Refuse: "broken"})
		faulty.Forget(ctx)
		faulty.WaitForPolls(ctx, 2)
		Expect(listed(n, coreResource)(ctx)).To(Equal(want))

		faulty.Kill(ctx)
		Expect(listed(n, coreResource)(ctx)).To(Equal(want))
		Expect(n.PodResources.GetAllocatableResources(ctx)).To(HaveField("Resources", ContainElement(HaveField("ResourceName", coreResource))))
	})

	It("shows one owner once a finished pod's CPU is reused", func(ctx context.Context) {
		n.StartPlugin(ctx, pinning(1))
		job := framework.PodOf("job", framework.Script(framework.Main, "true", oneCore))
		job.Spec.RestartPolicy = v1.RestartPolicyNever
		job = n.WaitSucceeded(ctx, n.CreatePod(ctx, job))
		Expect(n.Birth(ctx, job, framework.Main).CPUs).To(Equal("1"))

		next := n.RunPod(ctx, framework.Pod("next", oneCore))
		Expect(n.Birth(ctx, next, framework.Main).CPUs).To(Equal("1"))
		Eventually(ctx, listed(n, coreResource)).Should(Equal(map[string]float64{"next/main": 1}))
		// Whether Get still finds a finished pod is up to upstream.
		if finished, err := n.PodResources.Get(ctx, n.Namespace, "job"); err == nil {
			Expect(quantitiesOf(coreResource, finished)).To(BeEmpty())
		}
		Expect(quantitiesOf(coreResource, framework.Must(n.PodResources.Get(ctx, n.Namespace, "next")))).To(HaveLen(1))
	})

	It("streams a snapshot and then changes to a watcher, beside one that never reads", func(ctx context.Context) {
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true, Capacity: 8})
		old := n.RunPod(ctx, framework.Pod("old", oneWidget))
		Eventually(ctx, listed(n, widgetResource)).Should(HaveLen(1))

		conn := framework.Must(n.DialGRPC(testbed.PodResourcesSocket))
		DeferCleanup(conn.Close)
		framework.Must(podresources.NewWatcherClient(conn).Watch(ctx, &podresources.WatchRequest{}))
		events := make(chan *podresources.WatchEvent, 100)
		go func() {
			for event, err := range n.PodResources.Watch(ctx) {
				if err == nil {
					events <- event
				}
			}
		}()
		holding := func(name string, quantity float64) OmegaMatcher {
			return HaveField("Changed", ConsistOf(And(HaveField("Name", name), HaveField("Containers",
				ConsistOf(HaveField("Resources", ConsistOf(HaveField("AggregatedQuantity", quantity))))))))
		}
		capacity := func(quantity float64) OmegaMatcher {
			return WithTransform(func(e *podresources.WatchEvent) any { return e.GetAllocatable().GetResources() },
				ConsistOf(HaveField("AggregatedCapacityQuantity", quantity)))
		}

		var first *podresources.WatchEvent
		Eventually(ctx, events).Should(Receive(&first))
		Expect(first).To(And(HaveField("Snapshot", true), holding("old", 1), capacity(8)))
		Consistently(ctx, events).ShouldNot(Receive(), "nothing has changed")

		n.RunPod(ctx, framework.Pod("new", widgetResource+"=2"))
		Eventually(ctx, events).Should(Receive(And(HaveField("Snapshot", false), holding("new", 2))))
		plugin.Change(ctx, func(s *scripted.Script) { s.Capacity = 9 })
		Eventually(ctx, events).Should(Receive(capacity(9)))
		n.DeletePods(ctx, old)
		Eventually(ctx, events).Should(Receive(HaveField("RemovedPodUids", ConsistOf(string(old.UID)))))
	})

	It("has events and metrics for a plugin's coming and going", func(ctx context.Context) {
		n.Kubelet.Config = quickConfig(topologyPolicy("best-effort"))
		n.RestartKubelet(ctx)
		const label = "resource_name=" + coreResource
		plugin := n.StartPlugin(ctx, pinning(1))
		n.RunPod(ctx, framework.Pod("served", oneCore))
		Eventually(ctx, n.NodeEvents("ResourcePluginRegistered")).Should(ConsistOf(ContainSubstring(coreResource)))
		for _, name := range []string{"registration_total", "up", "alloc_duration_seconds", "get_hints_duration_seconds"} {
			Eventually(ctx, n.Metric(name, label)).Should(BeEquivalentTo(1), name)
		}
		Expect(n.Metric("calls_total", label, "method=Allocate", "code=OK")(ctx)).To(BeEquivalentTo(1))

		plugin.Kill(ctx)
		n.CreatePod(ctx, framework.Pod("waiting", oneCore))
		Eventually(ctx, n.NodeEvents("ResourcePluginDisconnected")).Should(ContainElement(ContainSubstring(coreResource)))
		Eventually(ctx, n.Metric("up", label)).Should(BeZero())
		Eventually(ctx, n.Metric("waiting_containers", label)).Should(BeEquivalentTo(1))
	})

	It("keeps its folder, socket and checkpoint for root", func(ctx context.Context) {
		n.StartPlugin(ctx, pinning(1))
		n.RunPod(ctx, framework.Pod("pinned", oneCore))
		dir := path.Dir(testbed.CheckpointPath)
		modes := framework.Must(n.Run(ctx, "stat", "-c", "%a", dir, dir+"/kubelet.sock", testbed.CheckpointPath))
		Expect(strings.Fields(modes)).To(HaveEach(HaveSuffix("00")))
	})
})
