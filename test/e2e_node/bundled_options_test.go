//go:build e2e

package e2enode

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// asking gives a pod an annotation of the bundled plugins.
func asking(pod *v1.Pod, name, value string) *v1.Pod {
	pod.Annotations = map[string]string{"resource-plugins.kubeletresourceplugins.github.io/" + name: value}
	return pod
}

var _ = Describe("The bundled plugins' options", func() {
	var n *framework.Node
	BeforeEach(func(ctx context.Context) { n = startQuickNode(ctx, topologyPolicy("single-numa-node")) })

	It("run an init container on the pod's CPUs, and show the pod to stock clients", func(ctx context.Context) {
		n.StartNUMAPlugins(ctx, reserveCPU0)
		pod := framework.Pod("pinned", "cpu=1", "memory=64Mi")
		pod.Spec.InitContainers = []v1.Container{framework.Script("init", "grep Cpus_allowed_list /proc/self/status >/dev/termination-log", "cpu=1", "memory=64Mi")}
		pod = n.RunPod(ctx, pod)
		own := cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs)
		Expect(pod.Status.InitContainerStatuses[0].State.Terminated.Message).To(HaveSuffix("\t%s\n", own))

		id := int64(own.List()[0])
		got := framework.Must(n.PodResources.Get(ctx, n.Namespace, pod.Name)).Containers[0]
		Expect(got.CpuIds).To(ConsistOf(id))
		Expect(got.Memory).To(ConsistOf(And(HaveField("MemoryType", "memory"), HaveField("Size", uint64(64<<20)))))
		Expect(framework.Must(n.PodResources.List(ctx))[0].Containers[0].CpuIds).To(ConsistOf(id))
		allocatable := framework.Must(n.PodResources.GetAllocatableResources(ctx))
		Expect(allocatable.CpuIds).To(And(ContainElement(id), Not(ContainElement(int64(0)))))
		Expect(allocatable.Memory).To(ContainElement(HaveField("MemoryType", "memory")))
	})

	It("give one container both kinds of CPU, and refuse an annotation that is not allowed", func(ctx context.Context) {
		n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0", allowedAnnotations: [shared-cpus]}`)
		expectFailure(ctx, n, n.CreatePod(ctx, asking(framework.Pod("bad"), "numa-bind", "true")), "ResourcePluginRefused", "it allows shared-cpus")
		shared := n.RunPod(ctx, framework.Pod("shared"))
		pod := n.RunPod(ctx, asking(framework.Pod("mixed", "cpu=1200m", "memory=64Mi"), "shared-cpus", "true"))
		env := framework.Must(mainOf(ctx, n, pod).Env(ctx))
		own, common := cpusetOf(env["EXCLUSIVE_CPUS"]), cpusetOf(env["SHARED_CPUS"])
		Expect(own.List()).To(HaveLen(1))
		Expect(common.List()).NotTo(BeEmpty())
		Expect(n.Birth(ctx, pod, framework.Main).CPUs).To(Equal(own.Union(common).String()))
		Expect(mainOf(ctx, n, pod).Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(120_000)))
		Expect(cpusetOf(framework.Must(n.CPUs(shared, framework.Main)(ctx))).Intersection(own).List()).To(BeEmpty())
		Expect(n.Run(ctx, "resourcectl", "topology")).To(MatchRegexp(`A +mixed +%s `, own))
	})

	It("pin a Guaranteed DaemonSet pod, and let others start while they are down", func(ctx context.Context) {
		plugins := n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0", pinDaemonSets: true}`)
		pinned, other := framework.Pod("switch", "cpu=1", "memory=64Mi"), framework.Pod("agent", "cpu=100m")
		pinned.OwnerReferences, other.OwnerReferences = daemonSetOwner(), daemonSetOwner()
		own := cpusetOf(n.Birth(ctx, n.CreatePod(ctx, pinned), framework.Main).CPUs)
		Expect(own.List()).To(ConsistOf(Not(Equal(0))))
		Expect(plugins.Kill(ctx)).To(Succeed())
		Expect(cpusetOf(n.Birth(ctx, n.CreatePod(ctx, other), framework.Main).CPUs).Intersection(own).List()).To(BeEmpty())
	})

	It("keep chosen namespaces on the reserved CPUs", func(ctx context.Context) {
		n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0", reservedNamespaces: [`+n.Namespace+`]}`)
		Expect(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("system")), framework.Main).CPUs).To(Equal("0"))
	})

	It("end the program when its state folder is removed from under a mount", func(ctx context.Context) {
		framework.Must(n.Run(ctx, "sh", "-c", "mkdir /run/source /run/state && mount --bind /run/source /run/state"))
		script := "numa-plugins --kubelet-root-dir " + testbed.KubeletRoot + " --state-dir /run/state 2>&1 & " +
			"until [ -e /run/state/state ]; do sleep 0.1; done; until rm -r /run/source; do :; done; wait $!; echo status $?"
		Expect(n.Run(ctx, "sh", "-c", script)).To(And(ContainSubstring("removed from under its mount"), HaveSuffix("status 1\n")))
	})
})
