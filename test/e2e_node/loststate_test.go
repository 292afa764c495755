//go:build e2e

package e2enode

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// watchCPUs notes, about every 10 ms, where a container may run. The function that it returns lists all that it has seen.
func watchCPUs(ctx context.Context, n *framework.Node, container *testbed.Container) (seen func() []string) {
	GinkgoHelper()
	file := "/tmp/seen-" + container.ID
	framework.Must(n.StartProgram(ctx, "sh", "-c", fmt.Sprintf("while grep Cpus_allowed_list /proc/%d/status; do usleep 10000; done >%s", container.PID, file)))
	return func() []string {
		return strings.Fields(framework.Must(n.Run(ctx, "sh", "-c", "cut -f2 "+file+" | sort -u")))
	}
}

var _ = Describe("Pinned pods stay put, and alone,", func() {
	const (
		stateDir  = testbed.KubeletRoot + "/plugins/numa-plugins"
		stateFile = stateDir + "/state"
	)
	var (
		n       *framework.Node
		plugins *testbed.Process
	)
	// through runs a fault, after which the plugins must hold the owner's CPU and nothing may have moved, even for a moment.
	through := func(ctx context.Context, owner *v1.Pod, fault func()) {
		GinkgoHelper()
		shared := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("shared")))
		rest := allBut(ctx, n, "1")
		Eventually(ctx, shared.CPUs).Should(Equal(rest))
		unchanged, seenOfShared, seenOfOwner := rememberMain(ctx, n, owner), watchCPUs(ctx, n, shared), watchCPUs(ctx, n, mainOf(ctx, n, owner))
		fault()
		late := n.CreatePod(ctx, framework.Pod("late"))
		Expect(n.Birth(ctx, late, framework.Main).CPUs).To(Equal(rest))
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("second", "cpu=1", "memory=16Mi")), "ResourcePluginRefused", "not enough exclusive CPUs")
		Eventually(ctx, listed(n, "cpu")).Should(HaveKeyWithValue(owner.Name+"/main", 1.0))
		Consistently(ctx, unchanged).Should(Succeed())
		Expect(seenOfShared()).To(ConsistOf(rest))
		Expect(seenOfOwner()).To(ConsistOf("1"))
		Expect(mainOf(ctx, n, owner).Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		expectCleanAudit(ctx, n)
	}
	start := func(ctx context.Context, settings ...kubeletConfig) {
		n = startQuickNode(ctx, append(settings, topologyPolicy("single-numa-node"), failurePolicy("cpu", "Wait"))...)
	}

	It("when the plugins' state is deleted", func(ctx context.Context) {
		start(ctx)
		plugins = startOneCPUPlugins(ctx, n)
		through(ctx, n.RunPod(ctx, ownerPod("owner")), func() {
			Expect(plugins.Kill(ctx)).To(Succeed())
			framework.Must(n.Run(ctx, "rm", "-r", stateDir))
			startOneCPUPlugins(ctx, n)
		})
	})

	It("when the kubelet's checkpoint goes with it", func(ctx context.Context) {
		start(ctx)
		plugins = startOneCPUPlugins(ctx, n)
		through(ctx, n.RunPod(ctx, ownerPod("owner")), func() {
			Expect(errors.Join(plugins.Kill(ctx), n.KillKubelet(ctx))).To(Succeed())
			framework.Must(n.Run(ctx, "rm", "-r", stateDir, testbed.CheckpointPath))
			Expect(n.StartKubelet(ctx)).To(Succeed())
			startOneCPUPlugins(ctx, n)
		})
	})

	It("when the record of a resize is cut off the plugins' state", func(ctx context.Context) {
		start(ctx)
		plugins = startOneCPUPlugins(ctx, n)
		owner := n.RunPod(ctx, framework.Pod("owner", "cpu=500m", "memory=64Mi"))
		n.Resize(ctx, owner, "cpu=1", "memory=64Mi")
		Eventually(ctx, mainOf(ctx, n, owner).Limits).Should(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		resized := framework.Must(n.ReadFile(ctx, stateFile))
		through(ctx, owner, func() {
			Expect(plugins.Kill(ctx)).To(Succeed())
			Expect(n.WriteFile(ctx, stateFile, resized[:len(resized)-10])).To(Succeed())
			startOneCPUPlugins(ctx, n)
		})
		Expect(n.PodEvents(owner, "ResourceReportMismatch")(ctx)).To(ContainElement(ContainSubstring("reports 0.5")))
	})

	It("when the state's folder is removed from under its mount, and the plugins exit", func(ctx context.Context) {
		start(ctx)
		framework.Must(n.Run(ctx, "sh", "-c", "mkdir -p /tmp/state /tmp/mounted && mount --bind /tmp/state /tmp/mounted"))
		plugins = startOneCPUPlugins(ctx, n, "--state-dir=/tmp/mounted")
		through(ctx, n.RunPod(ctx, ownerPod("owner")), func() {
			// The plugins would put their file back before rm got to the folder.
			Expect(plugins.Signal(ctx, syscall.SIGSTOP)).To(Succeed())
			framework.Must(n.Run(ctx, "rm", "-r", "/tmp/state"))
			Expect(plugins.Signal(ctx, syscall.SIGCONT)).To(Succeed())
			Eventually(ctx, plugins.Exited()).Should(BeClosed())
			Expect(plugins.Wait(ctx)).To(Equal(1))
			startOneCPUPlugins(ctx, n)
		})
	})

	It("when the static managers are turned off under them", func(ctx context.Context) {
		start(ctx, staticCPUManager, staticMemoryManager, kubeletConfig{"cpuManagerReconcilePeriod": "1s"})
		n.Kubelet.Config["reservedSystemCPUs"] = allBut(ctx, n, "1")
		Expect(n.KillKubelet(ctx)).To(Succeed())
		framework.Must(n.Run(ctx, "rm", testbed.KubeletRoot+"/cpu_manager_state"))
		Expect(n.StartKubelet(ctx)).To(Succeed())
		through(ctx, n.RunPod(ctx, ownerPod("owner")), func() {
			Expect(n.StopKubelet(ctx)).To(Succeed())
			framework.Must(n.Run(ctx, "rm", testbed.KubeletRoot+"/cpu_manager_state", testbed.KubeletRoot+"/memory_manager_state"))
			maps.Copy(n.Kubelet.Config, kubeletConfig{"cpuManagerPolicy": "none", "memoryManagerPolicy": "None", "reservedSystemCPUs": ""})
			Expect(n.StartKubelet(ctx)).To(Succeed())
			// The plugins' own pod would start now.
			Expect(n.Birth(ctx, n.CreatePod(ctx, withCriticalPriority(framework.Pod("critical"))), framework.Main).CPUs).To(Equal(allBut(ctx, n, "1")))
			startOneCPUPlugins(ctx, n)
		})
	})
})

// keepThroughMigration runs on the guest, where a plugin that started afresh would choose other CPUs and nodes.
func keepThroughMigration(ctx context.Context, n *framework.Node) {
	const stateDir = "/tmp/migrated"
	policy := topologyPolicy("single-numa-node")
	switchManagers(ctx, n, policy, staticCPUManager, staticMemoryManager)
	// The first pod leaves a gap on NUMA node 0.
	gap := n.RunPod(ctx, framework.Pod("gap", "cpu=2", "memory=64Mi"))
	pods := []*v1.Pod{n.RunPod(ctx, framework.Pod("far", "cpu=2", "memory=64Mi")), n.RunPod(ctx, ownerPod("near"))}
	n.DeletePods(ctx, gap)
	Expect(n.Birth(ctx, pods[0], framework.Main).MemoryNodes).To(Equal("1"))
	var containers []*testbed.Container
	for _, pod := range pods {
		containers = append(containers, mainOf(ctx, n, pod))
	}
	takeOver := func() *testbed.Process {
		GinkgoHelper()
		plugins := n.StartNUMAPlugins(ctx, "{}", "--state-dir="+stateDir)
		DeferCleanup(plugins.Stop)
		next := n.CreatePod(ctx, watchful(framework.Pod("next", "cpu=2", "memory=64Mi")))
		expectAloneAtBirth(ctx, n, next, len(pods))
		Expect(listed(n, "cpu")(ctx)).To(And(HaveKeyWithValue("far/main", 2.0), HaveKeyWithValue("near/main", 1.0)))
		for i, pod := range pods {
			Expect(mainOf(ctx, n, pod).ID).To(Equal(containers[i].ID))
			now := framework.Placement{CPUs: framework.Must(containers[i].CPUs(ctx)), MemoryNodes: framework.Must(containers[i].MemoryNodes(ctx))}
			Expect(now).To(Equal(n.Birth(ctx, pod, framework.Main)), pod.Name)
		}
		expectCleanAudit(ctx, n)
		n.DeletePods(ctx, next)
		return plugins
	}
	switchManagers(ctx, n, policy, failurePolicy("cpu", "Wait"))
	Expect(takeOver().Kill(ctx)).To(Succeed())
	framework.Must(n.Run(ctx, "rm", "-r", stateDir))
	takeOver()
	n.DeleteAllPods(ctx)
}
