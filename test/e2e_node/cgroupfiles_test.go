//go:build e2e

package e2enode

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/cgroupfiles"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// blockWith returns the first block of a page of the manual that has some text in it.
func blockWith(page, text string) string {
	GinkgoHelper()
	checkout := filepath.Dir(framework.Must(testbed.OutputDir()))
	return framework.Must(manual.Find(checkout, page, func(b manual.Block) bool { return strings.Contains(b.Text, text) }))[0].Text
}

var _ = It("A cgroup v2 file that may not be set fails the pod with the cause", func(ctx context.Context) {
	n := startQuickNode(ctx)
	plugin := n.StartPlugin(ctx, scripted.Script{Resource: coreResource})
	causes := map[string]string{"cgroup.freeze": "belong to the runtime", "memory.max": "set through MemoryLimitInBytes", "pids.max": "needs cgroup v2"}
	if _, err := n.ReadFile(ctx, "/sys/fs/cgroup/cgroup.controllers"); err == nil {
		GinkgoWriter.Println("The host has cgroup v2, so the answer on v1 is left to the validator's tests")
		delete(causes, "pids.max")
	} else {
		By("refusing the disk plugin, which needs such files")
		n.StartNUMAPlugins(ctx, "disk: {disks: [{name: a, serial: a, readIOPS: 10}]}", "--plugins=cpu,memory,disk")
		Eventually(ctx, n.NodeEvents("ResourcePluginRejected")).Should(ContainElement(ContainSubstring("lacks the capability CgroupFiles: its node runs cgroup v1")))
	}
	for file, cause := range causes {
		plugin.Change(ctx, func(s *scripted.Script) { s.Entries = cgroupfiles.Files{file: "1"}.Entries() })
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod(file, oneCore)), "ResourcePluginInvalidAnswer", cause)
	}
})

func cgroupFileSpecs(node **framework.Node) {
	It("are in force from the start, change, and last through a resize, a restart and drift", func(ctx context.Context) {
		n := *node
		s := cgroupfiles.Start(ctx, n, "")
		updates := n.Metric("runtime_updates_total")
		By("changing them")
		s.Change(ctx)
		By("resizing")
		s.Resize(ctx)

		By("restarting the kubelet, which now looks for drift every 10 s")
		n.Kubelet.Config["qosResourceManagerReconcilePeriod"] = reconcilePeriod.String()
		n.RestartKubelet(ctx)
		n.WaitForPlugins(ctx, "example.com/normal", "example.com/idle")
		Consistently(ctx, updates, 24*reconcilePeriod).Should(BeZero())
		s.InForce(Default, ctx)
		s.Drift(ctx)
		Expect(updates(ctx)).To(BeNumerically("==", 1))

		By("restarting a container, which starts with the files that its plugin has since left out")
		crashMain(ctx, n, s.Pods()[1])
		Eventually(ctx, s.InForce).Should(Succeed())
		s.Wake(ctx)
	})

	It("can come from a block I/O class that a plugin names", func(ctx context.Context) {
		n := *node
		const page = "cgroup-files.md"
		Expect(n.WriteFile(ctx, "/etc/containerd/blockio.yaml", []byte(blockWith(page, "Classes:")))).To(Succeed())
		Expect(n.RestartRuntime(ctx, blockWith(page, "blockio_config_file"))).To(Succeed())
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Entries: map[string]*api.ResourceAllocationInfo{
			widgetResource: {Annotations: map[string]string{"io.kubernetes.cri.blockio-class": "slow"}},
		}})
		pod := n.RunPod(ctx, withScratch(framework.Pod("classed", oneWidget)))
		container := mainOf(ctx, n, pod)
		Expect(container.ReadFile(ctx, "/sys/fs/cgroup/io.max")).To(ContainSubstring(framework.Must(n.Disk(ctx, testbed.RootDisk)).Number + " rbps=max wbps=2000000 "))
		expectRate(ctx, container, "bytes/s in the class", 2e6, transfer{arguments: writeScratch, blockSize: 64 << 10, duration: 4 * time.Second})
		n.DeletePods(ctx, pod)
		plugin.Stop(ctx)
	})
}
