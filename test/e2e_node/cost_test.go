//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("What plugins cost a node", func() {
	// fill runs pods of three containers, each served by two plugins that push
	// and two that are polled, and returns the most checkpoint writes that one took.
	fill := func(ctx context.Context, n *framework.Node) (*framework.Plugin, float64) {
		n.StartNUMAPlugins(ctx, reserveCPU0)
		n.StartPlugin(ctx, scripted.Script{Resource: coreResource, Poll: true})
		polled := n.StartPlugin(ctx, setting(widgetResource, api.PropertyCPUShares, "512"))
		// What the plugins first report is written a second later, which must not count for a pod.
		polled.WaitForPolls(ctx, 5)
		writes := n.Metric("checkpoint_writes_total")
		var most float64
		for i := range 3 {
			before := framework.Must(writes(ctx))
			var containers []v1.Container
			for _, name := range []string{framework.Main, "second", "third"} {
				containers = append(containers, framework.Container(name, "cpu=10m", "memory=32Mi", oneCore, oneWidget))
			}
			n.RunPod(ctx, framework.PodOf(fmt.Sprint("pod-", i), containers...))
			polled.WaitForPolls(ctx, 3)
			most = max(most, framework.Must(writes(ctx))-before)
		}
		return polled, most
	}

	It("is at most two checkpoint writes a pod, and nothing while it is quiet", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("best-effort"))
		polled, writesForOnePod := fill(ctx, n)
		Expect(writesForOnePod).To(BeElementOf(1.0, 2.0))

		before := readActivity(ctx, n)
		polled.WaitForPolls(ctx, 20)
		Expect(readActivity(ctx, n)).To(Equal(before))

		By("updating each container once for one change")
		setCgroupValues(ctx, polled, api.PropertyCPUShares, "256")
		updates := func() int { return readActivity(ctx, n).RuntimeUpdates - before.RuntimeUpdates }
		Eventually(ctx, updates).Should(Equal(9))
		polled.WaitForPolls(ctx, 3)
		Expect(updates()).To(Equal(9))
		Expect(readActivity(ctx, n).CheckpointFile).NotTo(Equal(before.CheckpointFile))
	})

	It("is no plugin call for a read of pod-resources", func(ctx context.Context) {
		// With no poll due, any call would be the read's.
		n := startQuickNode(ctx, kubeletConfig{"qosResourceManagerReconcilePeriod": "1h"})
		plugin := n.StartPlugin(ctx, pinning(1))
		n.RunPod(ctx, framework.Pod("listed", oneCore))
		Eventually(ctx, listed(n, coreResource)).Should(HaveLen(1))
		calls := framework.Must(plugin.Calls("", nil)(ctx))
		for range 10 {
			Expect(listed(n, coreResource)(ctx)).To(HaveLen(1))
			framework.Must(n.PodResources.Get(ctx, n.Namespace, "listed"))
			Expect(n.PodResources.GetAllocatableResources(ctx)).To(HaveField("Resources", HaveLen(1)))
		}
		Expect(plugin.Calls("", nil)(ctx)).To(Equal(calls))
	})
})

// nodeActivity is what a quiet node must not change.
type nodeActivity struct {
	// RuntimeUpdates is counted in containerd's log.
	RuntimeUpdates   int
	CheckpointWrites float64
	// CheckpointFile is the file's inode and time of change.
	CheckpointFile string
}

func readActivity(ctx context.Context, n *framework.Node) nodeActivity {
	GinkgoHelper()
	log := framework.Must(os.ReadFile(filepath.Join(n.LogDir, "containerd.log")))
	return nodeActivity{
		RuntimeUpdates:   len(regexp.MustCompile(`UpdateContainerResources for \S+ with`).FindAll(log, -1)),
		CheckpointWrites: framework.Must(n.Metric("checkpoint_writes_total")(ctx)),
		CheckpointFile:   framework.Must(n.Run(ctx, "stat", "-c", "%i %z", testbed.CheckpointPath)),
	}
}
