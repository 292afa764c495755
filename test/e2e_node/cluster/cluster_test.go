//go:build e2e

package cluster

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

// short marks the specs that CI runs.
var short = Label("short")

var _ = Describe("The cluster of make cluster", Label("workloads"), Ordered, ContinueOnFailure, func() {
	var (
		s      site
		static *v1.Pod
	)
	BeforeAll(func(ctx context.Context) {
		s = startSite(ctx, "workloads", "")
		Expect(s.AddNodes(ctx)).To(Succeed())
		By("running a static pod while there is no plugin yet")
		static = s.runStaticPod(ctx)
		Expect(s.Deploy(ctx)).To(Succeed())
	})
	AfterEach(func(ctx context.Context) {
		if static == nil {
			return
		}
		framework.Must(s.Shell(ctx, "kubectl delete deployments,jobs --all; kubectl delete pods --field-selector metadata.name!="+static.Name))
	})

	It("runs a Deployment that the scheduler places and the kubelet pins", short, func(ctx context.Context) {
		printed := s.follow(ctx, "deploy.md", "Trying it")
		pods := framework.Must(s.pods("app=pinned")(ctx))
		Expect(pods).To(HaveLen(3))
		exclusive := cpuset.New()
		for _, pod := range pods {
			Expect(s.worker.PodEvents(&pod, "Scheduled")(ctx)).To(HaveLen(1))
			// The light node has the host's CPUs, which may be enough for one.
			if pod.Spec.NodeName != s.Worker.Name {
				continue
			}
			cpus := s.expectPinned(ctx, &pod, 2)
			Expect(printed).To(ContainSubstring(pod.Name+"/main] Cpus_allowed_list:\t"+cpus.String()+"\n"), "from its first instruction")
			Expect(cpus.Intersection(exclusive).List()).To(BeEmpty())
			exclusive = exclusive.Union(cpus)
			Expect(s.mainOf(ctx, &pod).CgroupDir(ctx, "cpu")).To(MatchRegexp(`/kubepods\.slice/.*\.scope$`))
		}
		Expect(exclusive.List()).NotTo(BeEmpty())

		By("moving the static pod that started with no plugin")
		s.expectOff(ctx, static, exclusive)
	})

	It("gives the chart's pods an SELinux type", short, func(ctx context.Context) {
		pods := framework.Must(s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})).Items
		Expect(pods).To(HaveLen(4))
		Expect(pods).To(HaveEach(HaveField("Spec.Containers", HaveEach(HaveField("SecurityContext.SELinuxOptions.Type", "spc_t")))))
	})

	Describe("under systemd", func() { runtimeSpecs(&s) })
	Describe("with cgroup v2 files", func() { cgroupFileSpecs(&s) })
	Describe("with controllers and a scheduler", func() { schedulingSpecs(&s) })
	Describe("with a DRA driver", func() { claimSpecs(&s) })
	Describe("with cpu.isolation", func() { isolationSpecs(&s) })
})
