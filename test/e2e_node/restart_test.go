//go:build e2e

package e2enode

import (
	"context"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("A kubelet restart", func() {
	var (
		n         *framework.Node
		plugin    *framework.Plugin
		pinned    *v1.Pod
		untouched func(Gomega, context.Context)
	)
	BeforeEach(func(ctx context.Context) {
		n = startQuickNode(ctx, topologyPolicy("restricted"))
		plugin = n.StartPlugin(ctx, pinning(1, 0))
		pinned = framework.Pod("pinned", oneCore)
		pinned.Spec.InitContainers = []v1.Container{framework.Script("init", "true", oneCore)}
		pinned = n.RunPod(ctx, pinned)
		Expect(n.Birth(ctx, pinned, framework.Main).CPUs).To(Equal("1"))
		untouched = rememberMain(ctx, n, pinned)
	})

	It("leaves containers alone, and asks the plugin for nothing again", func(ctx context.Context) {
		asked := len(framework.Must(plugin.Calls(scripted.Allocate, nil)(ctx)))
		Expect(n.StopKubelet(ctx)).To(Succeed())
		Expect(n.StartKubelet(ctx)).To(Succeed())
		plugin.WaitServing(ctx)
		Consistently(ctx, untouched).Should(Succeed())
		Expect(plugin.Calls(scripted.Allocate, nil)(ctx)).To(HaveLen(asked))
		Expect(plugin.Calls(scripted.RemovePod, nil)(ctx)).To(BeEmpty())
		Expect(listed(n, coreResource)(ctx)).To(Equal(map[string]float64{"pinned/main": 1}))
	})

	It("brings a killed container back pinned while the plugin is down", func(ctx context.Context) {
		plugin.Stop(ctx)
		n.RestartKubelet(ctx)
		Consistently(ctx, untouched).Should(Succeed())
		crashMain(ctx, n, pinned)
		Expect(n.Birth(ctx, pinned, framework.Main).CPUs).To(Equal("1"))
	})

	It("changes no phase on a full node with finished and crash-looping containers", func(ctx context.Context) {
		job := framework.PodOf("job", framework.Script(framework.Main, "true", oneCore))
		job.Spec.RestartPolicy = v1.RestartPolicyNever
		job = n.WaitSucceeded(ctx, n.CreatePod(ctx, job))
		looping := n.CreatePod(ctx, framework.PodOf("looping", framework.Script(framework.Main, "exit 1", oneCore)))
		restarts := func() int32 {
			statuses := framework.Must(n.GetPod(ctx, looping)).Status.ContainerStatuses
			if len(statuses) == 0 {
				return 0
			}
			return statuses[0].RestartCount
		}
		Eventually(ctx, restarts).ShouldNot(BeZero())
		plugin.Change(ctx, func(s *scripted.Script) { s.Capacity = 2 })
		Eventually(ctx, n.Allocatable(coreResource)).Should(BeEquivalentTo(2))
		holdings := framework.Must(plugin.Holdings(ctx))
		asked := len(framework.Must(plugin.Calls(scripted.Allocate, nil)(ctx)))

		plugin.Stop(ctx)
		n.RestartKubelet(ctx)
		Eventually(ctx, restarts).Should(BeNumerically(">", restarts()+1))
		Expect(n.Birth(ctx, looping, framework.Main).CPUs).To(Equal("0"))
		plugin.Start(ctx)
		plugin.WaitForPolls(ctx, 3)

		untouched(Default, ctx)
		Expect(n.Phase(job)(ctx)).To(Equal(v1.PodSucceeded))
		Expect(n.Phase(looping)(ctx)).To(Equal(v1.PodRunning))
		Expect(plugin.Holdings(ctx)).To(Equal(holdings))
		Expect(plugin.Calls(scripted.Allocate, nil)(ctx)).To(HaveLen(asked))
	})

	It("releases nothing while the API server is away", func(ctx context.Context) {
		n.StopAPIServer()
		n.RestartKubelet(ctx)
		plugin.WaitServing(ctx)
		for range 6 {
			framework.Must(n.PodResources.List(ctx))
			plugin.WaitForPolls(ctx, 1)
		}
		Expect(checkpointedPods(n)(ctx)).To(ConsistOf("pinned"))

		Expect(n.StartAPIServer(ctx)).To(Succeed())
		Eventually(ctx, listed(n, coreResource)).Should(HaveKey("pinned/main"))
		Consistently(ctx, untouched).Should(Succeed())
		Expect(plugin.Calls(scripted.RemovePod, nil)(ctx)).To(BeEmpty())
	})

	It("still tells the plugin of a pod that was deleted while it was down", func(ctx context.Context) {
		plugin.Kill(ctx)
		n.DeletePods(ctx, pinned)
		n.RestartKubelet(ctx)
		// With no polls, only the checkpoint can bring the pod to mind.
		plugin.Change(ctx, func(s *scripted.Script) { s.Poll = false })
		plugin.Start(ctx)
		Eventually(ctx, plugin.Holders).Should(BeEmpty())
		Eventually(ctx, checkpointedPods(n)).Should(BeEmpty())
	})

	DescribeTable("sets aside a checkpoint, and rebuilds it, if it is", func(ctx context.Context, damage func([]byte) []byte) {
		Expect(n.KillKubelet(ctx)).To(Succeed())
		good := framework.Must(n.ReadFile(ctx, testbed.CheckpointPath))
		damaged := damage(good)
		Expect(damaged).NotTo(Equal(good))
		Expect(n.WriteFile(ctx, testbed.CheckpointPath, damaged)).To(Succeed())
		Expect(n.StartKubelet(ctx)).To(Succeed())

		Eventually(ctx, n.NodeEvents("ResourceCheckpointSetAside")).Should(HaveLen(1))
		Eventually(ctx, checkpointedPods(n)).Should(ConsistOf("pinned"))
		Eventually(ctx, listed(n, coreResource)).Should(HaveKey("pinned/main"))
		Expect(n.Run(ctx, "sh", "-c", "cat "+testbed.CheckpointPath+".*")).To(Equal(string(damaged)))
		untouched(Default, ctx)
		Expect(plugin.Calls(scripted.RemovePod, nil)(ctx)).To(BeEmpty())

		plugin.Stop(ctx)
		crashMain(ctx, n, pinned)
		Expect(n.Birth(ctx, pinned, framework.Main).CPUs).To(Equal("1"))
	},
		Entry("truncated", func(file []byte) []byte { return file[:len(file)/2] }),
		Entry("empty", func([]byte) []byte { return nil }),
		// The file stays valid JSON, and would move the container to CPU 0.
		Entry("wrong by one bit", func(file []byte) []byte {
			return regexp.MustCompile(`("value": ?)"1"`).ReplaceAll(file, []byte(`$1"0"`))
		}),
		Entry("from a newer release", func(file []byte) []byte {
			return regexp.MustCompile(`"version": ?\d+`).ReplaceAll(file, []byte(`"version": 999`))
		}),
	)
})
