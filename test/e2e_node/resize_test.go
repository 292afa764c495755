//go:build e2e

package e2enode

import (
	"context"
	"errors"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("Resizing a pinned pod", func() {
	var (
		n         *framework.Node
		plugin    *framework.Plugin
		pod       *v1.Pod
		container *testbed.Container
	)
	BeforeEach(func(ctx context.Context) {
		n = startQuickNode(ctx, topologyPolicy("restricted"))
		// The plugin rounds up, so 500m is one CPU and 1500m is two.
		script := pinning(1, 0)
		script.Resource = "cpu"
		plugin = n.StartPlugin(ctx, script)
		pod = n.RunPod(ctx, framework.Pod("resized", "cpu=500m", "memory=64Mi"))
		container = mainOf(ctx, n, pod)
	})
	size := func(ctx context.Context) (string, error) {
		cpus, cpusErr := container.CPUs(ctx)
		limits, limitsErr := container.Limits(ctx)
		return fmt.Sprintf("CPUs %s, quota %d", cpus, limits.CPUQuota), errors.Join(cpusErr, limitsErr)
	}
	const small, large = "CPUs 1, quota 50000", "CPUs 0-1, quota 150000"
	held := func(request float64) OmegaMatcher {
		return ContainElement(And(HaveField("Pod", "resized"), HaveField("Request", request)))
	}

	It("moves quota and cpuset together, up and down, with no release", func(ctx context.Context) {
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, size).Should(Equal(large))
		Expect(plugin.Calls(scripted.Allocate, pod)(ctx)).To(ContainElement(
			HaveField("Request.Annotations", HaveKeyWithValue(api.AnnotationResizing, "true"))))

		By("keeping the new size across a kubelet restart")
		n.RestartKubelet(ctx)
		plugin.WaitServing(ctx)
		Consistently(ctx, size).Should(Equal(large))

		n.Resize(ctx, pod, "cpu=500m", "memory=64Mi")
		Eventually(ctx, size).Should(Equal(small))
		Expect(plugin.Holdings(ctx)).To(held(0.5))
		Expect(plugin.Calls(scripted.RemovePod, nil)(ctx)).To(BeEmpty())
	})

	It("changes neither past the plugin's capacity, until there is room", func(ctx context.Context) {
		neighbour := n.RunPod(ctx, framework.Pod("neighbour", "cpu=100m"))
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(And(HavePrefix("Deferred"), ContainSubstring(scripted.Exhausted)))
		Consistently(ctx, size).Should(Equal(small))
		Expect(plugin.Holdings(ctx)).To(held(0.5))

		n.DeletePods(ctx, neighbour)
		Eventually(ctx, size).Should(Equal(large))
		Eventually(ctx, resizeConditions(n, pod)).Should(BeEmpty())
	})

	It("changes neither when a later handler defers it", func(ctx context.Context) {
		memory := framework.Must(n.Allocatable("memory")(ctx))
		n.RunPod(ctx, framework.Pod("filler", fmt.Sprint("memory=", memory-100<<20)))
		n.Resize(ctx, pod, "cpu=1500m", "memory=256Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(And(HavePrefix("Deferred"), ContainSubstring("memory")))
		Consistently(ctx, size).Should(Equal(small))
		Expect(plugin.Holdings(ctx)).To(held(0.5))
	})

	// The kubelet goes on retrying it, and 1.35 does not say that the pod is not a new one.
	It("is given nothing once it has finished with a resize pending", func(ctx context.Context) {
		n.DeletePods(ctx, pod)
		job := framework.PodOf("job", framework.Script(framework.Main, "until [ -e /tmp/done ]; do sleep 1; done", "cpu=500m", "memory=64Mi"))
		job.Spec.RestartPolicy = v1.RestartPolicyNever
		job = n.RunPod(ctx, job)
		n.RunPod(ctx, framework.Pod("neighbour", "cpu=100m"))
		n.Resize(ctx, job, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, job)).Should(HavePrefix("Deferred"))

		framework.Must(mainOf(ctx, n, job).Exec(ctx, "touch", "/tmp/done"))
		Eventually(ctx, plugin.Calls(scripted.RemovePod, job)).ShouldNot(BeEmpty())
		released := framework.Must(plugin.Calls(scripted.RemovePod, job)(ctx))[0].Time
		for _, method := range []string{scripted.GetHints, scripted.Allocate} {
			Consistently(ctx, plugin.Calls(method, job)).ShouldNot(ContainElement(HaveField("Time", BeTemporally(">", released))))
		}
	})

	It("undoes one plugin's grant when another refuses", func(ctx context.Context) {
		memory := n.StartPlugin(ctx, scripted.Script{Resource: "memory"})
		Eventually(ctx, memory.Holders).Should(ConsistOf("resized/main"))
		memory.SetFaults(ctx, scripted.Fault{Method: scripted.Allocate, Refuse: "no more memory"})
		n.Resize(ctx, pod, "cpu=1500m", "memory=128Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(And(HavePrefix("Deferred"), ContainSubstring("no more memory")))
		Eventually(ctx, plugin.Holdings).Should(held(0.5))
		Consistently(ctx, size).Should(Equal(small))
	})

	It("waits for a plugin that is down", func(ctx context.Context) {
		plugin.Stop(ctx)
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(HavePrefix("Deferred"))
		Expect(size(ctx)).To(Equal(small))
		plugin.Start(ctx)
		Eventually(ctx, size).Should(Equal(large))
	})

	It("lands once when its calls take longer than the kubelet can wait", func(ctx context.Context) {
		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.GetHints, Delay: 1300 * time.Millisecond}, scripted.Fault{Method: scripted.Allocate, Delay: 1300 * time.Millisecond})
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, size, 30*time.Second).Should(Equal(large))
		Eventually(ctx, resizeConditions(n, pod)).Should(BeEmpty())
		Expect(n.PodEvents(pod, "ResizeDeferred")(ctx)).To(ContainElement(ContainSubstring("working on the resize")))
		Expect(plugin.Calls(scripted.Allocate, pod)(ctx)).To(HaveLen(2))
	})

	It("is tried again soon after a refusal, before the kubelet's own retry in three minutes", func(ctx context.Context) {
		plugin.SetFaults(ctx, scripted.Fault{Method: scripted.GetHints, Refuse: "ramping up"})
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(And(HavePrefix("Deferred"), ContainSubstring("ramping up")))
		plugin.SetFaults(ctx)
		Eventually(ctx, size, 15*time.Second).Should(Equal(large))
	})

	It("is infeasible, with no call, if the resource is set as not resizable", func(ctx context.Context) {
		n.Kubelet.Config["qosResourceManagerNonResizableResources"] = []string{"cpu"}
		n.RestartKubelet(ctx)
		plugin.WaitServing(ctx)
		n.Resize(ctx, pod, "cpu=1500m", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(And(HavePrefix("Infeasible"), ContainSubstring("cpu is not resizable")))

		By("letting another resource through")
		n.Resize(ctx, pod, "cpu=500m", "memory=128Mi")
		Eventually(ctx, container.Limits).Should(HaveField("Memory", BeEquivalentTo(128<<20)))
		Expect(size(ctx)).To(Equal(small))
		Expect(plugin.Calls(scripted.GetHints, pod)(ctx)).To(HaveLen(1))
	})

	It("restores a plugin's values after the kubelet's own update", func(ctx context.Context) {
		setCgroupValues(ctx, plugin, api.PropertyCPUQuota, "-1")
		Eventually(ctx, size).Should(Equal("CPUs 1, quota -1"))
		n.Resize(ctx, pod, "cpu=1500m", "memory=128Mi")
		Eventually(ctx, container.Limits).Should(HaveField("Memory", BeEquivalentTo(128<<20)))
		Eventually(ctx, size).Should(Equal("CPUs 0-1, quota -1"))
		Eventually(ctx, resizeConditions(n, pod)).Should(BeEmpty())
		Consistently(ctx, size).Should(Equal("CPUs 0-1, quota -1"))
		Expect(container.PodLimits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
	})

	It("reports the pod's own CPU request, whatever shares a plugin sets", func(ctx context.Context) {
		reported := func(ctx context.Context) (string, error) {
			current, err := n.GetPod(ctx, pod)
			if err != nil {
				return "", err
			}
			return current.Status.ContainerStatuses[0].Resources.Requests.Cpu().String(), nil
		}
		before := framework.Must(container.Limits(ctx))
		// Read as a request, this is more than any test node has.
		setCgroupValues(ctx, plugin, api.PropertyCPUShares, "262144")
		Eventually(ctx, container.Limits).ShouldNot(Equal(before))
		n.Resize(ctx, pod, "cpu=600m", "memory=64Mi")
		Eventually(ctx, reported).Should(Equal("600m"))

		By("admitting it again, and another pod, after a kubelet restart")
		unchanged := rememberMain(ctx, n, pod)
		n.RestartKubelet(ctx)
		plugin.WaitServing(ctx)
		n.RunPod(ctx, framework.Pod("neighbour", "cpu=100m"))
		Consistently(ctx, reported).Should(Equal("600m"))
		unchanged(Default, ctx)
	})
})

// resizeConditions returns, for Eventually, the reason and message of each
// condition that says that a resize is not done.
func resizeConditions(n *framework.Node, pod *v1.Pod) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		current, err := n.GetPod(ctx, pod)
		if err != nil {
			return "", err
		}
		var text string
		for _, condition := range current.Status.Conditions {
			if condition.Type == v1.PodResizePending || condition.Type == v1.PodResizeInProgress {
				text += fmt.Sprintf("%s: %s (%s)\n", condition.Reason, condition.Message, condition.Type)
			}
		}
		return text, nil
	}
}
