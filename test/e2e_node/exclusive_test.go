//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// The bundled plugins can give only CPU 1, however many the host has.
const onlyCPU1 = `cpu: {reservedCPUs: "0", sharedCPUs: "%s"}`

func startOneCPUPlugins(ctx context.Context, n *framework.Node, args ...string) *testbed.Process {
	GinkgoHelper()
	return n.StartNUMAPlugins(ctx, fmt.Sprintf(onlyCPU1, allBut(ctx, n, "1")), args...)
}

// allBut returns the node's other CPUs.
func allBut(ctx context.Context, n *framework.Node, cpus string) string {
	GinkgoHelper()
	online := framework.Must(n.ReadFile(ctx, "/sys/devices/system/cpu/online"))
	return cpusetOf(strings.TrimSpace(string(online))).Difference(cpusetOf(cpus)).String()
}

func ownerPod(name string, resources ...string) *v1.Pod {
	return framework.Pod(name, append(resources, "cpu=1", "memory=64Mi")...)
}

// watchful makes the first command of a pod's main container note where every idle container may run.
func watchful(pod *v1.Pod) *v1.Pod {
	pod.Spec.HostPID = true
	command := pod.Spec.Containers[0].Command
	// Every idle container's shell sets a trap, and only this one's names the file.
	command[2] = `idle=$(grep -ls 'tra[p] ' /proc/[0-9]*/cmdline); others=$(grep -Ls neighbours $idle); ` +
		`grep -Hs Cpus_allowed_list ${others//cmdline/status} >/neighbours; ` + command[2]
	return pod
}

// expectAloneAtBirth checks what a watchful pod saw of at least this many neighbours.
func expectAloneAtBirth(ctx context.Context, n *framework.Node, pod *v1.Pod, neighbours int) {
	GinkgoHelper()
	own := cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs)
	lines := slices.Collect(strings.Lines(framework.Must(mainOf(ctx, n, pod).ReadFile(ctx, "/neighbours"))))
	Expect(len(lines)).To(BeNumerically(">=", neighbours))
	for _, line := range lines {
		Expect(cpusetOf(strings.Fields(line)[1]).Intersection(own).List()).To(BeEmpty(), "a neighbour could run on %s:\n%s", own, lines)
	}
}

func expectCleanAudit(ctx context.Context, n *framework.Node) {
	GinkgoHelper()
	Expect(n.Run(ctx, "resourcectl", "audit")).Error().NotTo(HaveOccurred())
}

// runCrowd runs pods of ten shared containers each.
func runCrowd(ctx context.Context, n *framework.Node, pods int) (crowd []*v1.Pod) {
	GinkgoHelper()
	for i := range pods {
		pod := framework.Pod(fmt.Sprint("crowd-", i))
		for j := range 9 {
			pod.Spec.Containers = append(pod.Spec.Containers, framework.Container(fmt.Sprint("side-", j)))
		}
		crowd = append(crowd, n.CreatePod(ctx, pod))
	}
	for _, pod := range crowd {
		n.WaitRunning(ctx, pod)
	}
	return crowd
}

// storedCPUs returns, for Eventually, the cpuset that the runtime has for a container.
func storedCPUs(n *framework.Node, container *testbed.Container) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		status, err := n.Runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.ID})
		return status.GetStatus().GetResources().GetLinux().GetCpusetCpus(), err
	}
}

// stopShim stops a container's shim, until the function that it returns is called or the spec ends.
func stopShim(ctx context.Context, n *framework.Node, container *testbed.Container) (resume func(context.Context)) {
	GinkgoHelper()
	shim := strings.Fields(framework.Must(container.Proc(ctx, "stat")))[3]
	framework.Must(n.Run(ctx, "kill", "-STOP", shim))
	resume = func(ctx context.Context) { framework.Must(n.Run(ctx, "kill", "-CONT", shim)) }
	DeferCleanup(resume)
	return resume
}

func withCriticalPriority(pod *v1.Pod) *v1.Pod {
	pod.Spec.PriorityClassName = "system-node-critical"
	return pod
}

var _ = Describe("An exclusive CPU", func() {
	const main = framework.Main

	It("has no neighbour at its owner's first instruction, and the runtime comes to agree", func(ctx context.Context) {
		n := startQuickNode(ctx)
		startOneCPUPlugins(ctx, n)
		last := mainOf(ctx, n, runCrowd(ctx, n, 3)[2])
		for round := range 3 {
			// From the second round on, updates that widen the pool are under way.
			owner := n.CreatePod(ctx, watchful(ownerPod(fmt.Sprint("owner-", round))))
			// Nor is one that is being created at that moment.
			n.CreatePod(ctx, framework.Pod(fmt.Sprint("late-", round)))
			expectAloneAtBirth(ctx, n, owner, 30)
			expectCleanAudit(ctx, n)
			if round == 0 {
				Eventually(ctx, storedCPUs(n, last)).Should(Equal(allBut(ctx, n, "1")))
			}
			n.DeletePods(ctx, owner)
		}
		Eventually(ctx, storedCPUs(n, last)).Should(Equal(allBut(ctx, n, "")))
	})

	It("is handed over by a polled plugin that is slow to report, and sees not every container", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugin := n.StartPlugin(ctx, pinning(1))
		bystander := n.RunPod(ctx, framework.Pod("bystander"))
		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.GetAllocations, Hang: true})
		owner := n.CreatePod(ctx, watchful(framework.Pod("owner", oneCore)))
		expectAloneAtBirth(ctx, n, owner, 1)
		plugin.SetFaults(ctx)
		n.DeletePods(ctx, owner)
		Eventually(ctx, n.CPUs(bystander, main)).Should(Equal(allBut(ctx, n, "")))
	})

	It("is handed over at once although a neighbour's shim is stopped", func(ctx context.Context) {
		n := startQuickNode(ctx)
		startOneCPUPlugins(ctx, n)
		stuck, other := mainOf(ctx, n, runCrowd(ctx, n, 1)[0]), mainOf(ctx, n, n.RunPod(ctx, framework.Pod("other")))
		resume := stopShim(ctx, n, stuck)
		owner := n.CreatePod(ctx, watchful(ownerPod("owner")))
		rest := allBut(ctx, n, "1")
		Eventually(ctx, storedCPUs(n, other)).Should(Equal(rest))
		Expect(stuck.CPUs(ctx)).To(Equal(rest))
		Eventually(ctx, func() (string, error) {
			return n.Run(ctx, "sh", "-c", "cat /proc/[0-9]*/root/neighbours 2>/dev/null; true")
		}).ShouldNot(BeEmpty())

		resume(ctx)
		expectAloneAtBirth(ctx, n, owner, 11)
		Expect(n.PodEvents(owner, "ExclusiveCPUsInUse")(ctx)).To(BeEmpty())
		Eventually(ctx, storedCPUs(n, stuck)).Should(Equal(rest))
	})

	It("waits a bounded time for a neighbour that a stuck update may put back, and names it", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugins := startOneCPUPlugins(ctx, n)
		stuck := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("stuck")))
		first := n.RunPod(ctx, ownerPod("first"))
		rest := allBut(ctx, n, "1")
		Eventually(ctx, storedCPUs(n, stuck)).Should(Equal(rest))
		// The plugins hear of the release, and widen the pool, only once the shim is stopped.
		Expect(plugins.Kill(ctx)).To(Succeed())
		n.DeletePods(ctx, first)
		resume := stopShim(ctx, n, stuck)
		startOneCPUPlugins(ctx, n)
		Eventually(ctx, stuck.CPUs).ShouldNot(Equal(rest))

		owner := n.CreatePod(ctx, ownerPod("owner"))
		Eventually(ctx, n.PodEvents(owner, "ExclusiveCPUsInUse")).Should(ContainElement(And(ContainSubstring("after 5s"), ContainSubstring("/stuck"))))
		resume(ctx)
		Expect(n.Birth(ctx, owner, main).CPUs).To(Equal("1"))
		Eventually(ctx, storedCPUs(n, stuck)).Should(Equal(rest))
		Eventually(ctx, stuck.CPUs).Should(Equal(rest))
	})

	It("is closed to a critical pod that starts while the plugins are down, after a kubelet restart too", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugins := startOneCPUPlugins(ctx, n)
		n.RunPod(ctx, ownerPod("owner"))
		Expect(plugins.Kill(ctx)).To(Succeed())
		n.RestartKubelet(ctx)
		pod := n.CreatePod(ctx, withCriticalPriority(framework.Pod("critical")))
		Expect(n.Birth(ctx, pod, main).CPUs).To(Equal(allBut(ctx, n, "1")))
		expectCleanAudit(ctx, n)
	})

	It("is closed to a pod that is refused under Ignore", func(ctx context.Context) {
		n := startQuickNode(ctx, failurePolicy(coreResource, "Ignore"))
		n.StartPlugin(ctx, pinning(1))
		n.RunPod(ctx, framework.Pod("owner", oneCore))
		Expect(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("refused", oneCore)), main).CPUs).To(Equal(allBut(ctx, n, "1")))
	})

	It("goes to a critical pod that preempts its owner", func(ctx context.Context) {
		// One and a half CPUs are allocatable, so only one of the two pods fits.
		reserved := fmt.Sprint(runtime.NumCPU()*1000-1500, "m")
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"), kubeletConfig{"systemReserved": map[string]string{"cpu": reserved}})
		startOneCPUPlugins(ctx, n)
		low := n.RunPod(ctx, ownerPod("low"))
		pod := n.CreatePod(ctx, withCriticalPriority(ownerPod("critical")))
		Expect(n.Birth(ctx, pod, main).CPUs).To(Equal("1"))
		Expect(mainOf(ctx, n, pod).Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		Eventually(ctx, func() (*v1.Pod, error) { return n.GetPod(ctx, low) }).Should(HaveField("Status.Conditions", ContainElement(HaveField("Type", v1.DisruptionTarget))))
	})

	It("stays its owner's when the plugins come back with it reserved", func(ctx context.Context) {
		n := startQuickNode(ctx)
		plugins := startOneCPUPlugins(ctx, n)
		shared := n.RunPod(ctx, framework.Pod("shared"))
		unchanged := rememberMain(ctx, n, n.RunPod(ctx, ownerPod("owner")))
		Expect(plugins.Stop(ctx)).To(Succeed())
		n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "1"}`)
		Expect(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("late")), main).CPUs).To(Equal(allBut(ctx, n, "1")))
		Consistently(ctx, n.CPUs(shared, main)).Should(Equal(allBut(ctx, n, "1")))
		unchanged(Default, ctx)
		expectCleanAudit(ctx, n)
	})

	It("is handed over within 100 ms beside 110 containers", Label("bench"), func(ctx context.Context) {
		const rounds = 10
		n := startQuickNode(ctx)
		startOneCPUPlugins(ctx, n)
		runCrowd(ctx, n, 11)
		var waits []float64
		waited := func() float64 {
			return framework.Must(n.Metrics(ctx))["kubelet_resource_plugin_handover_duration_seconds"].GetMetric()[0].GetHistogram().GetSampleSum()
		}
		for round := range rounds {
			before := waited()
			owner := n.CreatePod(ctx, watchful(ownerPod(fmt.Sprint("owner-", round))))
			expectAloneAtBirth(ctx, n, owner, 110)
			waits = append(waits, 1000*(waited()-before))
			n.DeletePods(ctx, owner)
		}
		slices.Sort(waits)
		AddReportEntry("Hand-over", fmt.Sprintf("the owner waited %.1f ms (%.1f to %.1f) over %d rounds", waits[rounds/2], waits[0], waits[rounds-1], rounds))
		Expect(waits).To(HaveEach(And(BeNumerically(">", 0), BeNumerically("<=", 100))))
	})
})
