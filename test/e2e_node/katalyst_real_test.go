//go:build e2e

package e2enode

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// realKatalyst decorates the specs that make test-katalyst runs.
var realKatalyst = []any{framework.Guest, Label("katalyst")}

func realKatalystKubelet(topologyPolicy string) testbed.Kubelet {
	kubelet := katalystKubelet(topologyPolicy)
	kubelet.Config = guestConfig(kubelet.Config)
	return kubelet
}

// booked returns, for Eventually, the request that a plugin's own state has for a pod's main container.
func booked(n *katalyst.RealNode, pod *v1.Pod) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		var state struct {
			Pods map[string]map[string]struct {
				Request float64 `json:"request_quantity"`
			} `json:"pod_entries"`
		}
		data, err := n.ReadFile(ctx, "/var/lib/katalyst/qrm_advisor/cpu_plugin_state")
		if err == nil {
			err = json.Unmarshal(data, &state)
		}
		return state.Pods[string(pod.UID)][framework.Main].Request, err
	}
}

// expectOnOneNode checks that a container was born with this many CPUs, beside its memory.
func expectOnOneNode(ctx context.Context, n *framework.Node, pod *v1.Pod, container string, cpus int) framework.Placement {
	GinkgoHelper()
	birth := n.Birth(ctx, pod, container)
	Expect(guestCPUsByNode).To(HaveKey(birth.MemoryNodes))
	Expect(cpusetOf(birth.CPUs).List()).To(SatisfyAll(HaveLen(cpus), HaveEach(BeElementOf(guestCPUsByNode[birth.MemoryNodes].List()))))
	return birth
}

var _ = Describe("Katalyst's agent with the dynamic CPU policy", realKatalyst, func() {
	const main = framework.Main
	var n *katalyst.RealNode
	start := func(ctx context.Context) {
		GinkgoHelper()
		// The network plugin offers only NICs that are up and have an address.
		framework.Must(n.Run(ctx, "sh", "-c", "for i in 0 1; do ip address flush dev eth$i && ip link set eth$i up && ip address add 192.0.2.1$i/32 dev eth$i; done"))
		n.StartAgent(ctx, []string{katalyst.CPUPlugin, katalyst.MemoryPlugin, katalyst.NetworkPlugin, katalyst.Reporter})
		n.WaitForPlugins(ctx, "cpu", "memory", katalyst.Bandwidth)
	}
	BeforeAll(func(ctx context.Context) {
		n = katalyst.StartRealNode(ctx, realKatalystKubelet("numeric"))
		start(ctx)
	})
	AfterEach(func(ctx context.Context) {
		Expect(n.Agent.Exited()).NotTo(BeClosed())
		n.DeleteAllPods(ctx)
	})
	quota := func(pod *v1.Pod) func(context.Context) (testbed.Limits, error) {
		return func(ctx context.Context) (testbed.Limits, error) { return mainOf(ctx, n.Node, pod).Limits(ctx) }
	}

	It("gives a dedicated pod and its sidecars the pod's total, and reports it", func(ctx context.Context) {
		pod := katalyst.Bound(framework.PodOf("dedicated", framework.Container(main, "cpu=2", "memory=128Mi"), framework.Container("helper", "cpu=500m", "memory=32Mi")))
		pod.Spec.InitContainers = []v1.Container{framework.Script("setup", "true", "cpu=1", "memory=32Mi"), framework.Sidecar("proxy", "cpu=500m", "memory=32Mi")}
		pod.Annotations[pluginapi.AnnotationPodTotal] = `{"cpu":"1","memory":"1Mi"}`
		pod.Annotations[pluginapi.AnnotationResizing] = "true"
		pod = n.RunPod(ctx, pod)
		placement := expectOnOneNode(ctx, n.Node, pod, main, 3)
		Expect(n.Birth(ctx, pod, "helper")).To(Equal(placement))
		Expect(n.Birth(ctx, pod, "proxy")).To(Equal(placement))

		By("finding it under its NUMA node in the CustomNodeResource")
		Eventually(ctx, func() (requests []string, err error) {
			report, err := published.On(n.ControlPlane).CustomNodeResource(ctx, n.Name)
			if err != nil {
				return nil, err
			}
			for _, socket := range report.Status.TopologyZone {
				for _, zone := range socket.Children {
					for _, allocation := range zone.Allocations {
						requests = append(requests, fmt.Sprint(zone.Name, " ", allocation.Consumer, " ", allocation.Requests.Cpu(), " ", allocation.Requests.Memory().Value()))
					}
				}
			}
			return requests, nil
		}).Should(ContainElement(fmt.Sprintf("%s %s/dedicated/%s 3 %d", placement.MemoryNodes, pod.Namespace, pod.UID, 192<<20)))

		By("deferring its resize, which Katalyst refuses")
		n.Resize(ctx, pod, "cpu=1", "memory=128Mi")
		Eventually(ctx, resizeConditions(n.Node, pod)).Should(ContainSubstring("not support inplace update resize for dedicated cores"))
		crashMain(ctx, n.Node, pod)
		Expect(n.Birth(ctx, pod, main)).To(Equal(placement))
	})

	It("pins each QoS level from birth, and keeps them through restarts", func(ctx context.Context) {
		patch := fmt.Sprintf(`{"status": {"capacity": {%q: "4000", %q: "1Gi"}}}`, katalyst.ReclaimedCPU, katalyst.ReclaimedMemory)
		framework.Must(n.Client.CoreV1().Nodes().PatchStatus(ctx, n.Name, []byte(patch)))
		Eventually(ctx, n.Allocatable(katalyst.ReclaimedCPU)).Should(BeEquivalentTo(4000))
		n.RunPod(ctx, framework.Pod("early", "cpu=100m", "memory=32Mi"))
		n.RunPod(ctx, framework.Pod("unseen"))
		dedicated := n.RunPod(ctx, watchful(katalyst.Bound(framework.Pod("dedicated", "cpu=2", "memory=64Mi"))))
		own := expectOnOneNode(ctx, n.Node, dedicated, main, 2)
		expectAloneAtBirth(ctx, n.Node, dedicated, 2)
		for _, pod := range []*v1.Pod{
			n.CreatePod(ctx, framework.Pod("shared", "cpu=1", "memory=64Mi")),
			// Unless it is bound, Katalyst gives this level the whole machine.
			n.CreatePod(ctx, katalyst.AtLevel(pluginapi.QoSLevelSystem, katalyst.Bound(framework.Pod("system", "cpu=1", "memory=64Mi")))),
			n.CreatePod(ctx, katalyst.AtLevel(pluginapi.QoSLevelReclaimed, framework.Pod("reclaimed", katalyst.ReclaimedCPU+"=1000", katalyst.ReclaimedMemory+"=64Mi"))),
		} {
			birth := n.Birth(ctx, n.WaitRunning(ctx, pod), main)
			Expect(cpusetOf(birth.CPUs).Intersection(cpusetOf(own.CPUs)).List()).To(BeEmpty(), pod.Name)
		}
		unchanged := rememberMain(ctx, n.Node, dedicated)

		n.RestartKubelet(ctx)
		n.WaitForPlugins(ctx, "cpu", "memory")
		n.KillAgent(ctx)
		waiting := n.CreatePod(ctx, katalyst.Bound(framework.Pod("waiting", "cpu=1", "memory=64Mi")))
		expectWaiting(ctx, n.Node, waiting, "not connected")
		start(ctx)
		Expect(cpusetOf(expectOnOneNode(ctx, n.Node, waiting, main, 1).CPUs).Intersection(cpusetOf(own.CPUs)).List()).To(BeEmpty())
		unchanged(Default, ctx)

		Expect(n.Reboot(ctx)).To(Succeed())
		start(ctx)
		Expect(n.Birth(ctx, dedicated, main)).To(Equal(own))
	})

	It("books a pod that has only pod-level resources", func(ctx context.Context) {
		pod := framework.Pod("pod-level")
		pod.Spec.Resources = new(framework.Resources("cpu=2", "memory=128Mi"))
		pod.Annotations[katalyst.MemoryEnhancement] = `{"numa_binding": "true"}`
		pod = n.RunPod(ctx, katalyst.AtLevel(pluginapi.QoSLevelShared, pod))
		Expect(booked(n, pod)(ctx)).To(Equal(2.0))
		Expect(guestCPUsByNode).To(HaveKey(n.Birth(ctx, pod, main).MemoryNodes))
	})

	It("resizes a shared pod soon after its ramp-up, and does not count a resize that is deferred", func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.Pod("shared", "cpu=500m", "memory=64Mi"))
		began := time.Now()
		n.Resize(ctx, pod, "cpu=1", "memory=64Mi")
		Eventually(ctx, resizeConditions(n.Node, pod)).Should(ContainSubstring("ramp up"))
		Eventually(ctx, quota(pod), time.Minute).Should(HaveField("CPUQuota", BeEquivalentTo(100000)))
		AddReportEntry("resized after", time.Since(began))
		Expect(booked(n, pod)(ctx)).To(Equal(1.0))

		n.RunPod(ctx, katalyst.Bound(framework.Pod("dedicated", "cpu=3", "memory=64Mi")))
		n.Resize(ctx, pod, "cpu=6", "memory=64Mi")
		Eventually(ctx, resizeConditions(n.Node, pod)).Should(HavePrefix("Deferred"))
		// The agent reads the kubelet's pods every 30 seconds at least.
		Consistently(ctx, booked(n, pod), 35*time.Second).Should(Equal(1.0))
		n.RunPod(ctx, framework.Pod("small", "cpu=100m", "memory=32Mi"))
	})

	It("gives a pod a NIC, and names it on the sandbox", func(ctx context.Context) {
		Eventually(ctx, n.Allocatable(katalyst.Bandwidth)).Should(BeNumerically(">", 10000))
		pod := n.RunPod(ctx, framework.Pod("network", "cpu=1", "memory=64Mi", katalyst.Bandwidth+"=1000"))
		onANIC := SatisfyAll(
			HaveKeyWithValue("qrm.katalyst.kubewharf.io/nic_name", MatchRegexp(`^eth[01]$`)),
			HaveKeyWithValue("qrm.katalyst.kubewharf.io/net_bandwidth", "1000"))
		Expect(mainOf(ctx, n.Node, pod).Annotations).To(onANIC)
		Expect(n.Sandboxes(ctx, pod.UID)).To(ConsistOf(HaveField("Annotations", onANIC)))
	})
})

var _ = Describe("Katalyst's agent with the native CPU policy", realKatalyst, func() {
	const main = framework.Main
	var n *katalyst.RealNode
	BeforeAll(func(ctx context.Context) {
		kubelet := realKatalystKubelet("single-numa-node")
		// The policy does not start without a reserved CPU.
		kubelet.Config["systemReserved"] = map[string]string{"cpu": "1"}
		n = katalyst.StartRealNode(ctx, kubelet)
		n.StartAgent(ctx, []string{katalyst.CPUPlugin}, "--cpu-resource-plugin-policy=native")
		n.WaitForPlugins(ctx, "cpu")
	})
	AfterEach(func(ctx context.Context) { n.DeleteAllPods(ctx) })
	onOneNode := func(size int) OmegaMatcher {
		within := func(node string) OmegaMatcher { return HaveEach(BeElementOf(guestCPUsByNode[node].List())) }
		return WithTransform(func(cpus string) []int { return cpusetOf(cpus).List() }, SatisfyAll(HaveLen(size), SatisfyAny(within("0"), within("1"))))
	}

	It("never lets a resize take a container off its NUMA node", func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.Pod("resized", "cpu=2", "memory=64Mi"))
		Expect(n.Birth(ctx, pod, main).CPUs).To(onOneNode(2))
		n.Resize(ctx, pod, "cpu=3", "memory=64Mi")
		Eventually(ctx, resizeConditions(n.Node, pod)).Should(And(HavePrefix("Infeasible"), ContainSubstring("binds the container to")))
		Consistently(ctx, n.CPUs(pod, main), 10*time.Second).Should(onOneNode(2))
		Expect(listed(n.Node, "cpu")(ctx)).To(HaveKeyWithValue("resized/main", 2.0))
		crashMain(ctx, n.Node, pod)
		Expect(n.Birth(ctx, pod, main).CPUs).To(onOneNode(2))
	})

	It("is asked about no resize once cpu is set as not resizable", func(ctx context.Context) {
		n.Kubelet.Config["qosResourceManagerNonResizableResources"] = []string{"cpu"}
		n.RestartKubelet(ctx)
		pod := n.RunPod(ctx, framework.Pod("fixed", "cpu=2", "memory=64Mi"))
		unchanged := rememberMain(ctx, n.Node, pod)
		calls := n.Metric("calls_total", "method=GetTopologyHints")
		before := framework.Must(calls(ctx))
		Expect(before).To(BeNumerically(">", 0))
		n.Resize(ctx, pod, "cpu=1", "memory=64Mi")
		Eventually(ctx, resizeConditions(n.Node, pod)).Should(And(HavePrefix("Infeasible"), ContainSubstring("cpu is not resizable")))
		Expect(calls(ctx)).To(Equal(before))
		Expect(framework.Must(n.GetPod(ctx, pod)).Status.ContainerStatuses[0].AllocatedResources.Cpu().Cmp(resource.MustParse("2"))).To(BeZero())
		unchanged(Default, ctx)
	})
})
