//go:build e2e

package e2enode

import (
	"context"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("A plugin's allocation", func() {
	var n *framework.Node
	BeforeEach(func(ctx context.Context) { n = startQuickNode(ctx) })

	It("sets every cgroup property, at creation and while the container runs", func(ctx context.Context) {
		expectEveryCgroupProperty(ctx, n, "0")
	})

	It("lifts the pod's quota with the container's", func(ctx context.Context) {
		n.StartPlugin(ctx, setting(coreResource, api.PropertyCPUQuota, "-1"))
		container := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("unthrottled", oneCore, "cpu=500m", "memory=64Mi")))
		Expect(container.Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		Expect(container.PodLimits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))

		By("leaving the quota of a pod that does not use the plugin")
		other := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("throttled", "cpu=500m", "memory=64Mi")))
		Expect(other.Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(50000)))
		Expect(other.PodLimits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(50000)))
	})

	It("gives a container envs, annotations, mounts and devices", func(ctx context.Context) {
		Expect(n.WriteFile(ctx, "/srv/widget/serial", []byte("1234"))).To(Succeed())
		n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Entries: map[string]*api.ResourceAllocationInfo{widgetResource: {
			Envs:        map[string]string{"WIDGET": "$(HOME) `w0`", "OWN": "plugin"},
			Annotations: map[string]string{"example.com/widget": "w0", "io.kubernetes.container.restartCount": "99"},
			Mounts:      []*api.Mount{{HostPath: "/srv/widget", ContainerPath: "/widget", ReadOnly: true}},
			// A container may not open this device unless its cgroup allows it.
			Devices: []*api.DeviceSpec{{HostPath: "/dev/kmsg", ContainerPath: "/dev/widget", Permissions: "w"}},
		}}})
		pod := framework.Pod("equipped", oneWidget)
		pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: "OWN", Value: "pod"}}
		container := mainOf(ctx, n, n.RunPod(ctx, pod))

		Expect(container.Env(ctx)).To(And(HaveKeyWithValue("WIDGET", "$(HOME) `w0`"), HaveKeyWithValue("OWN", "pod")))
		Expect(container.Annotations).To(And(
			HaveKeyWithValue("example.com/widget", "w0"),
			HaveKeyWithValue("io.kubernetes.container.restartCount", "0")))
		Expect(container.ReadFile(ctx, "/widget/serial")).To(Equal("1234"))
		Expect(container.Exec(ctx, "touch", "/widget/new")).Error().To(MatchError(ContainSubstring("Read-only")))
		Expect(container.Exec(ctx, "sh", "-c", ": >/dev/widget && stat -c %t:%T /dev/widget")).To(Equal("1:b\n"))
	})

	It("holds a container's start until PreStartContainer returns", func(ctx context.Context) {
		asks := n.StartPlugin(ctx, scripted.Script{Resource: coreResource, PreStart: true,
			Faults: []scripted.Fault{{Method: scripted.PreStart, Hang: true}}})
		pod := n.CreatePod(ctx, framework.Pod("prepared", oneCore))
		Eventually(ctx, asks.Calls(scripted.PreStart, pod)).Should(ConsistOf(HaveField("Container", framework.Main)))
		Consistently(ctx, n.Phase(pod)).Should(Equal(v1.PodPending))
		Expect(n.Container(ctx, pod.UID, framework.Main)).Error().To(MatchError(ContainSubstring("0 running containers")))
		asks.SetFaults(ctx)
		n.WaitRunning(ctx, pod)
	})

	It("makes no optional call that the plugin did not ask for", func(ctx context.Context) {
		n.Kubelet.Config = quickConfig(topologyPolicy("best-effort"))
		n.RestartKubelet(ctx)
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: coreResource, NoHints: true})
		n.RunPod(ctx, framework.Pod("plain", oneCore))
		Consistently(ctx, plugin.Calls("", nil)).Should(And(
			ContainElement(HaveField("Method", scripted.Allocate)),
			Not(ContainElement(HaveField("Method", BeElementOf(scripted.GetHints, scripted.PreStart, scripted.GetAllocations))))))
	})

	It("is asked for with the pod's particulars, and only for containers that request it", func(ctx context.Context) {
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: "cpu"})
		pod := framework.PodOf("described", framework.Container("bystander"), framework.Container(framework.Main, "cpu=250m"))
		pod.Labels[api.LabelPodRole] = "database"
		pod.Annotations[api.AnnotationPodType] = "stateful"
		pod.Annotations[api.AnnotationMainContainer] = framework.Main
		pod = n.RunPod(ctx, pod)
		Expect(plugin.Calls(scripted.Allocate, pod)(ctx)).To(ConsistOf(HaveField("Request", And(
			HaveField("PodNamespace", n.Namespace),
			HaveField("ContainerName", framework.Main),
			HaveField("ContainerType", api.ContainerType_MAIN),
			HaveField("ContainerIndex", uint64(1)),
			HaveField("PodRole", "database"),
			HaveField("PodType", "stateful"),
			HaveField("NativeQosClass", "Burstable"),
			HaveField("ResourceRequests", map[string]float64{"cpu": 0.25}),
			HaveField("Hint", Not(BeNil()))))))
	})

	It("follows a change that the plugin pushes, with no poll", func(ctx context.Context) {
		script := setting(coreResource, api.PropertyCpusetCpus, "1")
		script.Push = true
		plugin := n.StartPlugin(ctx, script)
		pod := n.RunPod(ctx, framework.Pod("moved", oneCore))
		polls := len(framework.Must(plugin.Calls(scripted.GetAllocations, nil)(ctx)))
		setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, "0")
		plugin.Push(ctx)
		Eventually(ctx, n.CPUs(pod, framework.Main)).Should(Equal("0"))
		Expect(plugin.Calls(scripted.GetAllocations, nil)(ctx)).To(HaveLen(polls))
	})

	It("is released when its pod is deleted", func(ctx context.Context) {
		plugin := n.StartPlugin(ctx, pinning(1))
		first := n.RunPod(ctx, framework.Pod("first", oneCore))
		Expect(checkpointedPods(n)(ctx)).To(ConsistOf("first"))
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("refused", oneCore)), "ResourcePluginRefused", scripted.Exhausted)

		n.DeletePods(ctx, first)
		Eventually(ctx, plugin.Holders).Should(BeEmpty())
		Eventually(ctx, checkpointedPods(n)).Should(BeEmpty())
		Expect(n.Birth(ctx, n.RunPod(ctx, framework.Pod("second", oneCore)), framework.Main).CPUs).To(Equal("1"))
	})

	It("fails the pod if it is invalid, or at odds with another plugin's", func(ctx context.Context) {
		cores := n.StartPlugin(ctx, setting(coreResource, api.PropertyCpusetCpus, "9999"))
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("invalid", oneCore)), "ResourcePluginInvalidAnswer", coreResource)

		setCgroupValues(ctx, cores, api.PropertyCpusetCpus, "0")
		widgets := n.StartPlugin(ctx, setting(widgetResource, api.PropertyCpusetCpus, "1"))
		status := n.WaitFailed(ctx, n.CreatePod(ctx, framework.Pod("disputed", oneCore, oneWidget)))
		Expect(status.Reason).To(Equal("ResourcePluginInvalidAnswer"))
		Expect(status.Message).To(And(ContainSubstring(coreResource), ContainSubstring(widgetResource)))
		Eventually(ctx, cores.Holders).Should(BeEmpty())
		Eventually(ctx, widgets.Holders).Should(BeEmpty())
	})

	DescribeTable("keeps its last good value, across a container's restart, when polls return a cpuset that is",
		func(ctx context.Context, bad string) {
			plugin := n.StartPlugin(ctx, setting(coreResource, api.PropertyCpusetCpus, "1"))
			pod := n.RunPod(ctx, framework.Pod("pinned", oneCore))
			setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, bad)
			plugin.WaitForPolls(ctx, 3)
			Expect(n.CPUs(pod, framework.Main)(ctx)).To(Equal("1"))

			crashMain(ctx, n, pod)
			Expect(n.Birth(ctx, pod, framework.Main).CPUs).To(Equal("1"))
			Eventually(ctx, n.PodEvents(pod, "ResourcePluginInvalidAnswer")).Should(HaveLen(1))
			plugin.WaitForPolls(ctx, 3)
			Expect(n.PodEvents(pod, "ResourcePluginInvalidAnswer")(ctx)).To(HaveLen(1))

			setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, "0")
			Eventually(ctx, n.CPUs(pod, framework.Main)).Should(Equal("0"))
		},
		Entry("empty", ""),
		Entry("malformed", "1-x"),
		Entry("not on the machine", "4000"),
	)
})

// expectEveryCgroupProperty runs on both testbeds, and so on both cgroup versions.
func expectEveryCgroupProperty(ctx context.Context, n *framework.Node, memoryNode string) {
	const mebibyte = 1 << 20
	values := func(cpu string, scale int64) []string {
		number := func(base int64) string { return strconv.FormatInt(base*scale, 10) }
		return []string{
			api.PropertyCpusetCpus, cpu,
			api.PropertyCpusetMems, memoryNode,
			api.PropertyCPUPeriod, number(50000),
			api.PropertyCPUQuota, number(20000),
			api.PropertyCPUShares, number(2048),
			api.PropertyMemoryLimitInBytes, number(64 * mebibyte),
			api.PropertyMemorySwapLimitInBytes, number(96 * mebibyte),
			api.PropertyOomScoreAdj, "777",
		}
	}
	limits := func(scale int64) OmegaMatcher {
		// runc has had two formulas for a cgroup v2 weight: a line and, from 1.3, a curve.
		weights := map[int64][]int64{1: {79, 174}, 2: {157, 303}}[scale]
		return And(
			HaveField("CPUPeriod", 50000*scale),
			HaveField("CPUQuota", 20000*scale),
			Or(HaveField("CPUShares", 2048*scale), HaveField("CPUWeight", BeElementOf(weights))),
			HaveField("Memory", 64*mebibyte*scale),
			HaveField("MemoryAndSwap", 96*mebibyte*scale))
	}

	plugin := n.StartPlugin(ctx, setting(coreResource, values("1", 1)...))
	pod := n.RunPod(ctx, framework.Pod("shaped", oneCore))
	container := mainOf(ctx, n, pod)
	Expect(n.Birth(ctx, pod, framework.Main)).To(Equal(framework.Placement{CPUs: "1", MemoryNodes: memoryNode}))
	Expect(container.Limits(ctx)).To(limits(1))
	Expect(container.Proc(ctx, "oom_score_adj")).To(Equal("777"))

	By("changing the values in the plugin's polls")
	setCgroupValues(ctx, plugin, values("0", 2)...)
	Eventually(ctx, container.CPUs).Should(Equal("0"))
	Eventually(ctx, container.Limits).Should(limits(2))
	n.DeletePods(ctx, pod)
	plugin.Stop(ctx)
}
