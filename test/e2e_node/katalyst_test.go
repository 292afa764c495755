//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stockapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// katalystKubelet is how a Katalyst node is set up, with a shorter period.
func katalystKubelet(topologyPolicy string) testbed.Kubelet {
	return testbed.Kubelet{Config: map[string]any{
		"topologyManagerPolicy":              topologyPolicy,
		"qosResourceManagerReconcilePeriod":  "500ms",
		"qosResourceManagerResourceNamesMap": map[string]string{katalyst.ReclaimedCPU: "cpu", katalyst.ReclaimedMemory: "memory"},
	}}
}

// restartedContainer kills a container and returns its next run.
func restartedContainer(ctx context.Context, node *framework.Node, pod *v1.Pod, name string) (next *testbed.Container) {
	GinkgoHelper()
	first := node.RunningContainer(ctx, pod, name)
	Expect(first.Kill(ctx)).To(Succeed())
	Eventually(ctx, func() string {
		next = node.RunningContainer(ctx, pod, name)
		return next.ID
	}).ShouldNot(Equal(first.ID))
	return next
}

var (
	_ = describeKatalyst(katalyst.Oldest)
	_ = describeKatalyst(katalyst.Newest)
)

func describeKatalyst(version string) bool {
	return Describe("Katalyst's plugins at "+version, framework.Shared, func() {
		const main, oneCPU = framework.Main, `^\d+$`
		var node *framework.Node
		var agent *katalyst.Agent

		BeforeAll(func(ctx context.Context) {
			node = framework.StartNode(ctx, testbed.Options{Kubelet: katalystKubelet("single-numa-node")})
			agent = katalyst.Start(ctx, node, version)
		})
		AfterEach(func(ctx context.Context) {
			Expect(agent.Exited()).NotTo(BeClosed(), agent.Log)
			node.DeleteAllPods(ctx)
		})

		// afterRampUp waits for a shared pod's pool to shrink, and returns what is left.
		afterRampUp := func(ctx context.Context, pod *v1.Pod) string {
			GinkgoHelper()
			first := agent.LastAllocate(ctx, "cpu", pod, main).CPUs()
			Eventually(ctx, agent.PolledCPUs(pod, main)).Should(ContainElement(Not(Equal(first))))
			polls := framework.Must(agent.PolledCPUs(pod, main)(ctx))
			return polls[len(polls)-1]
		}

		It("pin a NUMA-bound pod whose main container is not its first", func(ctx context.Context) {
			pod := katalyst.Bound(framework.PodOf("bound",
				framework.Container("helper", "cpu=100m", "memory=16Mi"), framework.Container(main, "cpu=800m", "memory=32Mi")))
			pod.Spec.InitContainers = []v1.Container{
				framework.Script("setup", "true", "cpu=100m", "memory=16Mi"), framework.Sidecar("proxy", "cpu=100m", "memory=16Mi")}
			pod.Annotations[pluginapi.AnnotationMainContainer] = main
			pod.Annotations[pluginapi.AnnotationPodType] = "service"
			pod.Annotations[pluginapi.AnnotationPodTotal] = `{"cpu":"0"}`
			pod.Labels[pluginapi.LabelPodRole] = "database"
			pod = node.RunPod(ctx, pod)

			By("sending what Katalyst reads from a request")
			allocate := agent.LastAllocate(ctx, "cpu", pod, main)
			Expect(allocate.Request).To(SatisfyAll(
				HaveField("PodName", pod.Name), HaveField("PodNamespace", pod.Namespace),
				HaveField("PodRole", "database"), HaveField("PodType", "service"), HaveField("NativeQosClass", "Guaranteed"),
				HaveField("ContainerType", pluginapi.ContainerType_MAIN), HaveField("ContainerIndex", BeEquivalentTo(1)),
				HaveField("ResourceRequests", Equal(map[string]float64{"cpu": 0.8})), HaveField("Labels", Equal(pod.Labels)),
				HaveField("Annotations", HaveKeyWithValue(pluginapi.AnnotationPodTotal, `{"cpu":"1","memory":"64Mi"}`)),
				HaveField("Hint.Nodes", HaveLen(1)),
			))
			Expect(agent.LastAllocate(ctx, "cpu", pod, "helper").Request).To(SatisfyAll(
				HaveField("ContainerType", pluginapi.ContainerType_SIDECAR), HaveField("ResourceRequests", HaveKeyWithValue("cpu", 0.1))))
			Expect(agent.LastAllocate(ctx, "cpu", pod, "proxy").Request).To(SatisfyAll(
				HaveField("ContainerType", pluginapi.ContainerType_SIDECAR), HaveField("ContainerIndex", BeEquivalentTo(1))))
			Expect(agent.LastAllocate(ctx, "cpu", pod, "setup").Request.GetContainerType()).To(Equal(pluginapi.ContainerType_INIT))

			By("starting the sidecars on the main container's CPU")
			Expect(allocate.CPUs()).To(MatchRegexp(oneCPU))
			placement := framework.Placement{CPUs: allocate.CPUs(), MemoryNodes: fmt.Sprint(allocate.Request.GetHint().GetNodes()[0])}
			for _, name := range []string{"proxy", "helper", main} {
				Expect(node.Birth(ctx, pod, name)).To(Equal(placement), name)
			}

			By("listing only app containers for Katalyst's reporter")
			holdings := map[string]map[string]float64{"helper": {}, main: {"cpu": 1, "memory": 32 << 20}}
			if version == katalyst.Newest {
				holdings[main]["memory"] = 64 << 20
			}
			Eventually(ctx, agent.Holdings(katalyst.ReporterSocket, pod)).Should(Equal(holdings))
			Expect(framework.Must(agent.Report(ctx, katalyst.ReporterSocket)).Pod(pod.Name)).To(SatisfyAll(
				HaveField("Role", "database"), HaveField("Type", "service"), HaveField("Labels", Equal(pod.Labels)),
				HaveField("Annotations", HaveKeyWithValue(katalyst.MemoryEnhancement, pod.Annotations[katalyst.MemoryEnhancement]))))

			By("keeping upstream's meaning on the standard socket, for both kinds of client")
			holdings["proxy"] = map[string]float64{}
			Eventually(ctx, agent.Holdings(testbed.PodResourcesSocket, pod)).Should(Equal(holdings))
			conn := framework.Must(node.DialGRPC(testbed.PodResourcesSocket))
			DeferCleanup(conn.Close)
			stock := stockapi.NewPodResourcesListerClient(conn)
			Expect(framework.Must(stock.List(ctx, &stockapi.ListPodResourcesRequest{})).GetPodResources()).To(ContainElement(SatisfyAll(
				HaveField("Name", pod.Name),
				HaveField("Containers", ConsistOf(HaveField("Name", "proxy"), HaveField("Name", "helper"), HaveField("Name", main))))))
			framework.Must(stock.GetAllocatableResources(ctx, &stockapi.AllocatableResourcesRequest{}))

			By("keeping the annotations that polls leave out")
			Eventually(ctx, agent.PolledCPUs(pod, main)).ShouldNot(BeEmpty())
			Expect(restartedContainer(ctx, node, pod, main).Annotations).To(HaveKeyWithValue("katalyst.example.com/granted-cpu", "dedicated_cores"))
			Expect(node.Birth(ctx, pod, main)).To(Equal(placement))

			By("asking once for each container, hints first, and releasing the pod")
			node.DeletePods(ctx, pod)
			Eventually(ctx, agent.History("cpu", pod)).Should(ContainElement("RemovePod"))
			history := framework.Must(agent.History("cpu", pod)(ctx))
			Expect(slices.Index(history, "GetTopologyHints main")).To(BeNumerically(">=", 0))
			Expect(slices.Index(history, "GetTopologyHints main")).To(BeNumerically("<", slices.Index(history, "Allocate main")))
			Expect(history).NotTo(ContainElement(HavePrefix("PreStartContainer")))
			Expect(slices.DeleteFunc(history, func(call string) bool { return !strings.HasPrefix(call, "Allocate") })).To(
				ConsistOf("Allocate setup", "Allocate proxy", "Allocate helper", "Allocate main"))
			Expect(node.PodEvents(pod, "ResourcePluginInvalidAnswer")(ctx)).To(BeEmpty())
		})

		It("move a shared pod when its ramp-up ends, and leave it there when its pool is empty", func(ctx context.Context) {
			shared := node.RunPod(ctx, framework.Pod("shared", "cpu=100m"))
			Expect(agent.LastAllocate(ctx, "cpu", shared, main).Request.GetHint()).To(HaveField("Nodes", BeEmpty()))
			pool := afterRampUp(ctx, shared)
			Eventually(ctx, node.CPUs(shared, main)).Should(Equal(pool))

			By("binding a pod to every NUMA node")
			for _, resource := range framework.Must(agent.Report(ctx, katalyst.ReporterSocket)).Allocatable {
				if resource.GetResourceName() != "cpu" {
					continue
				}
				for i, zone := range resource.GetTopologyAwareAllocatableQuantityList() {
					// More than half of a node, so that no two pods share one, with room left for the shared pod.
					cpu := fmt.Sprint("cpu=", zone.GetResourceValue()-0.25)
					node.RunPod(ctx, katalyst.Bound(framework.Pod(fmt.Sprint("bound-", i), cpu)))
				}
			}
			Eventually(ctx, agent.PolledCPUs(shared, main)).Should(ContainElement(BeEmpty()))
			polls := framework.Must(agent.PolledCPUs(shared, main)(ctx))
			last := polls[slices.Index(polls, "")-1]
			Eventually(ctx, node.CPUs(shared, main)).Should(Equal(last))
			restartedContainer(ctx, node, shared, main)
			Expect(node.Birth(ctx, shared, main).CPUs).To(Equal(last))

			By("starting a new pod whose first cpuset is empty")
			late := node.RunPod(ctx, framework.Pod("late", "cpu=0"))
			Expect(agent.LastAllocate(ctx, "cpu", late, main).CPUs()).To(BeEmpty())
			Expect(node.RunningContainer(ctx, late, main).Annotations).To(HaveKey("katalyst.example.com/granted-cpu"))
		})

		It("serve reclaimed resources through the names map", func(ctx context.Context) {
			patch := fmt.Sprintf(`{"status": {"capacity": {%q: "2000", %q: "1Gi"}}}`, katalyst.ReclaimedCPU, katalyst.ReclaimedMemory)
			framework.Must(node.Client.CoreV1().Nodes().PatchStatus(ctx, node.Name, []byte(patch)))
			Eventually(ctx, node.Allocatable(katalyst.ReclaimedCPU)).Should(BeEquivalentTo(2000))

			pod := node.RunPod(ctx, katalyst.AtLevel(pluginapi.QoSLevelReclaimed,
				framework.Pod("reclaimed", katalyst.ReclaimedCPU+"=500", katalyst.ReclaimedMemory+"=48Mi")))
			allocate := agent.LastAllocate(ctx, "cpu", pod, main)
			Expect(allocate.Request).To(SatisfyAll(
				HaveField("ResourceName", katalyst.ReclaimedCPU), HaveField("NativeQosClass", "BestEffort"),
				HaveField("ResourceRequests", Equal(map[string]float64{katalyst.ReclaimedCPU: 500}))))
			Expect(node.Birth(ctx, pod, main).CPUs).To(SatisfyAll(Equal(allocate.CPUs()), MatchRegexp(oneCPU)))

			By("applying an accompanying resource that only polls have")
			Eventually(ctx, func() (string, error) {
				return node.RunningContainer(ctx, pod, main).Exec(ctx, "sh", "-c", "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes")
			}).Should(Equal(fmt.Sprintln(48 << 20)))
			Expect(node.Allocatable(katalyst.ReclaimedCPU)(ctx)).To(BeEquivalentTo(2000))

			By("refusing a container that requests both names")
			both := node.CreatePod(ctx, framework.Pod("both", "cpu=100m", katalyst.ReclaimedCPU+"=100"))
			Expect(node.WaitFailed(ctx, both).Message).To(ContainSubstring(katalyst.ReclaimedCPU))
			Expect(agent.History("cpu", both)(ctx)).NotTo(ContainElement(HavePrefix("Allocate")))
		})

		It("refuse pods, by an error or by an empty list of hints", func(ctx context.Context) {
			shared := node.CreatePod(ctx, framework.Pod("shared", "cpu=5000"))
			bound := node.CreatePod(ctx, katalyst.Bound(framework.Pod("bound", "cpu=5000")))
			Expect(node.WaitFailed(ctx, shared)).To(SatisfyAll(
				HaveField("Reason", "ResourcePluginRefused"), HaveField("Message", ContainSubstring("the pool is too small"))))
			Expect(node.WaitFailed(ctx, bound).Reason).To(Equal("TopologyAffinityError"))
			for _, pod := range []*v1.Pod{shared, bound} {
				Expect(agent.History("cpu", pod)(ctx)).NotTo(ContainElement(HavePrefix("Allocate")))
			}
		})

		It("see a DaemonSet pod's CPUs and memory only at system_cores, and can't fail a pod that skips admission", func(ctx context.Context) {
			daemon := func(pod *v1.Pod) *v1.Pod {
				pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: new(true)}}
				return node.CreatePod(ctx, pod)
			}
			plain := daemon(framework.Pod("plain", "cpu=100m", "memory=16Mi", katalyst.Bandwidth+"=10"))
			system := daemon(katalyst.AtLevel(pluginapi.QoSLevelSystem, framework.Pod("system", "cpu=100m")))
			// The plugin refuses this level without NUMA binding.
			skipping := katalyst.AtLevel(pluginapi.QoSLevelDedicated, framework.Pod("skipping", "cpu=100m"))
			skipping.Annotations[pluginapi.AnnotationSkipAdmission] = "true"
			skipping = node.CreatePod(ctx, skipping)
			for _, pod := range []*v1.Pod{plain, system, skipping} {
				node.WaitRunning(ctx, pod)
			}

			Expect(node.Birth(ctx, system, main).CPUs).To(SatisfyAll(
				Equal(agent.LastAllocate(ctx, "cpu", system, main).CPUs()), Not(Equal(node.Birth(ctx, plain, main).CPUs))))
			Expect(agent.History("cpu", plain)(ctx)).To(BeEmpty())
			Expect(agent.History("memory", plain)(ctx)).To(BeEmpty())
			Expect(node.RunningContainer(ctx, plain, main).Env(ctx)).To(HaveKey("NIC"))
			Eventually(ctx, agent.Calls("cpu", skipping)).Should(ContainElement(HaveField("Error", ContainSubstring("needs numa_binding"))))
			Consistently(ctx, node.Phase(skipping), "1s").Should(Equal(v1.PodRunning))
		})

		It("offer a NIC, and an accompanying resource with it", func(ctx context.Context) {
			Eventually(ctx, node.Allocatable(katalyst.Bandwidth)).Should(BeEquivalentTo(25000))
			Expect(framework.Must(agent.Report(ctx, katalyst.ReporterSocket)).Allocatable).To(ConsistOf(
				HaveField("ResourceName", "cpu"), HaveField("ResourceName", "memory"),
				SatisfyAll(HaveField("ResourceName", katalyst.Bandwidth), HaveField("TopologyAwareCapacityQuantityList", ConsistOf(SatisfyAll(
					HaveField("Type", "NIC"), HaveField("Name", "eth7"), HaveField("TopologyLevel", podresourcesapi.TopologyLevel_SOCKET),
					HaveField("Annotations", HaveKeyWithValue("katalyst.kubewharf.io/resource_identifier", "host-eth7"))))))))

			pod := node.RunPod(ctx, framework.Pod("network", katalyst.Bandwidth+"=1000"))
			Eventually(ctx, agent.Holdings(katalyst.ReporterSocket, pod)).Should(HaveKeyWithValue(main, map[string]float64{katalyst.Bandwidth: 1000}))
			container := node.RunningContainer(ctx, pod, main)
			Expect(container.Env(ctx)).To(SatisfyAll(HaveKeyWithValue("NIC", "eth7"), HaveKeyWithValue("NET_CLASS", "shared_cores")))
			if version == katalyst.Newest {
				framework.Must(container.Exec(ctx, "sh", "-c", "test -c /dev/eth7 && test -f /katalyst/network.state && ! touch /katalyst/x"))
			}
		})

		It("are told of a resize", func(ctx context.Context) {
			pod := node.RunPod(ctx, framework.Pod("shared", "cpu=200m", "memory=32Mi"))
			pool := afterRampUp(ctx, pod)
			node.Resize(ctx, pod, "cpu=400m", "memory=32Mi")
			Eventually(ctx, agent.History("cpu", pod)).Should(HaveExactElements(
				"GetTopologyHints main", "Allocate main", "GetTopologyHints main", "Allocate main"))
			Expect(agent.LastAllocate(ctx, "cpu", pod, main)).To(SatisfyAll(
				HaveField("Error", BeEmpty()),
				HaveField("Request.ResourceRequests", HaveKeyWithValue("cpu", 0.4)),
				HaveField("Request.Annotations", HaveKeyWithValue(pluginapi.AnnotationResizing, "true"))))
			Eventually(ctx, func() (string, error) {
				return node.RunningContainer(ctx, pod, main).Exec(ctx, "sh", "-c", "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us")
			}).Should(HavePrefix("40000"))
			Eventually(ctx, node.CPUs(pod, main)).Should(Equal(pool))
			Expect(agent.History("memory", pod)(ctx)).To(HaveLen(2))
		})

		It("are found again when the kubelet restarts, and when they do", func(ctx context.Context) {
			pod := node.RunPod(ctx, katalyst.Bound(framework.Pod("bound", "cpu=1", "memory=32Mi")))
			container := node.RunningContainer(ctx, pod, main)
			node.RestartKubelet(ctx)
			node.WaitForPlugins(ctx, "cpu", "memory", katalyst.Bandwidth)

			Expect(agent.Stop(ctx)).To(Succeed())
			Eventually(ctx, node.ServingSocket("cpu")).Should(BeEmpty())
			waiting := node.CreatePod(ctx, framework.Pod("waiting", "cpu=100m"))
			Eventually(ctx, node.PodEvents(waiting, "WaitingForResourcePlugin")).ShouldNot(BeEmpty())
			agent = katalyst.Start(ctx, node, version)
			node.WaitRunning(ctx, waiting)

			Expect(node.RunningContainer(ctx, pod, main).ID).To(Equal(container.ID))
			Expect(container.CPUs(ctx)).To(Equal(agent.LastAllocate(ctx, "cpu", pod, main).CPUs()))
			Expect(agent.History("cpu", pod)(ctx)).To(HaveExactElements("GetTopologyHints main", "Allocate main"))
		})
	})
}

var _ = It("Katalyst's plugins give hints once for a pod under pod scope", func(ctx context.Context) {
	kubelet := katalystKubelet("numeric")
	kubelet.Config["topologyManagerScope"] = "pod"
	node := framework.StartNode(ctx, testbed.Options{Kubelet: kubelet})
	agent := katalyst.Start(ctx, node, katalyst.Newest)
	pod := katalyst.Bound(framework.Pod("bound", "cpu=750m", "memory=32Mi"))
	pod.Spec.InitContainers = []v1.Container{framework.Sidecar("proxy", "cpu=250m", "memory=16Mi")}
	pod = node.RunPod(ctx, pod)

	Expect(agent.Calls("cpu", pod)(ctx)).To(HaveExactElements(
		SatisfyAll(HaveField("String()", "GetTopologyHints main"), HaveField("Request.ResourceRequests", HaveKeyWithValue("cpu", 1.0))),
		SatisfyAll(HaveField("String()", "Allocate main"), HaveField("Request.ResourceRequests", HaveKeyWithValue("cpu", 0.75))),
		HaveField("String()", "Allocate proxy"),
	))
	Expect(node.Birth(ctx, pod, "proxy").CPUs).To(SatisfyAll(MatchRegexp(`^\d+$`), Equal(node.Birth(ctx, pod, framework.Main).CPUs)))
})
