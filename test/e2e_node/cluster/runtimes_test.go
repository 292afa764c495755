//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

func runtimeSpecs(s *site) {
	run := func(ctx context.Context, runtime string, pod *v1.Pod) *v1.Pod {
		GinkgoHelper()
		pod.Spec.RuntimeClassName = &runtime
		return s.worker.RunPod(ctx, pod)
	}
	scopeOf := func(ctx context.Context, pod *v1.Pod) string {
		GinkgoHelper()
		return "cri-containerd-" + s.mainOf(ctx, pod).ID + ".scope"
	}
	// expectReloadChangesNothing looks for far less time than the check for drift would take to repair.
	expectReloadChangesNothing := func(ctx context.Context, pods ...*v1.Pod) {
		GinkgoHelper()
		var checks []func(Gomega, context.Context)
		for _, pod := range pods {
			quotas := s.quotas(s.mainOf(ctx, pod))
			before := framework.Must(quotas(ctx))
			checks = append(checks, s.remember(ctx, pod), func(g Gomega, ctx context.Context) { g.Expect(quotas(ctx)).To(Equal(before)) })
		}
		s.onWorker(ctx, "systemctl daemon-reload")
		Consistently(ctx, func(g Gomega, ctx context.Context) {
			for _, check := range checks {
				check(g, ctx)
			}
		}).Should(Succeed())
	}
	expectCPUStatus := func(ctx context.Context, pod *v1.Pod, want string) {
		GinkgoHelper()
		Eventually(ctx, func() (string, error) {
			current, err := s.worker.GetPod(ctx, pod)
			if err != nil {
				return "", err
			}
			resources := current.Status.ContainerStatuses[0].Resources
			return fmt.Sprintf("request %v, limit %v", resources.Requests.Cpu(), resources.Limits.Cpu()), nil
		}).Should(Equal(fmt.Sprintf("request %s, limit %[1]s", want)))
	}

	DescribeTable("keeps pods on their CPUs through a daemon-reload", func(ctx context.Context, runtime string) {
		shared := run(ctx, runtime, framework.Pod("shared"))
		// Neither NUMA node holds both, so one has CPUs above 7.
		first, second := run(ctx, runtime, pinnedPod("first", 5)), run(ctx, runtime, pinnedPod("second", 5))
		exclusive := s.expectPinned(ctx, first, 5).Union(s.expectPinned(ctx, second, 5))
		s.expectOff(ctx, shared, exclusive)
		// The last update of the shared pod may still be under way.
		for _, pod := range []*v1.Pod{first, second, shared} {
			Eventually(ctx, func(g Gomega) {
				unit := s.onWorker(ctx, "systemctl show --value --property=AllowedCPUs "+scopeOf(ctx, pod)+" | tr ' ' ,")
				g.Expect(unit).To(Equal(framework.Must(s.worker.CPUs(pod, framework.Main)(ctx)) + "\n"))
			}).WithTimeout(30 * time.Second).Should(Succeed())
		}
		expectReloadChangesNothing(ctx, first, second, shared)
		if runtime == testbed.DebianRunc {
			Eventually(ctx, s.worker.NodeEvents("ResourceUnitCorrected")).Should(ConsistOf(And(ContainSubstring("AllowedCPUs"), ContainSubstring("runc before 1.1.6"))))
		}
	},
		Entry("with Debian's runc", short, testbed.DebianRunc),
		Entry("with a current runc", testbed.CurrentRunc),
		Entry("with crun", testbed.Crun),
	)

	It("starts a pinned container with no quota under crun", short, func(ctx context.Context) {
		pod := run(ctx, testbed.Crun, pinnedPod("pinned", 1))
		container := s.mainOf(ctx, pod)
		Expect(container.CgroupDir(ctx, "cpu")).To(HaveSuffix(".scope/container"))
		s.expectPinned(ctx, pod, 1)
		Expect(s.onWorker(ctx, "cat "+framework.Must(container.CgroupDir(ctx, "cpu"))+"/../cpu.stat")).To(ContainSubstring("nr_periods 0\n"), "it never had one")
	})

	everyRuntime := []TableEntry{Entry("with Debian's runc", testbed.DebianRunc), Entry("with a current runc", testbed.CurrentRunc), Entry("with crun", testbed.Crun)}

	DescribeTable("resizes a pod into CPUs of its own, to more, and out again", func(ctx context.Context, runtime string) {
		pod := run(ctx, runtime, framework.Pod("resized", "cpu=1500m", "memory=64Mi"))
		for _, cpus := range []int{2, 3} {
			s.worker.Resize(ctx, pod, fmt.Sprint("cpu=", cpus))
			expectCPUStatus(ctx, pod, fmt.Sprint(cpus))
			s.expectPinned(ctx, pod, cpus)
		}
		// The status can be ahead of the correction that follows the kubelet's own update.
		Eventually(ctx, func() string {
			return s.onWorker(ctx, "systemctl show --value --property=CPUQuotaPerSecUSec "+scopeOf(ctx, pod))
		}).WithTimeout(30 * time.Second).Should(Equal("infinity\n"))
		s.expectPinned(ctx, pod, 3)
		expectReloadChangesNothing(ctx, pod)

		s.worker.Resize(ctx, pod, "cpu=1500m")
		expectCPUStatus(ctx, pod, "1500m")
		Eventually(ctx, s.quotas(s.mainOf(ctx, pod))).Should(ContainElement("150000"))
	}, everyRuntime)

	It("repairs and reports a quota that is set through systemd, with each runtime", func(ctx context.Context) {
		var pods []*v1.Pod
		for _, runtime := range []string{testbed.DebianRunc, testbed.CurrentRunc, testbed.Crun} {
			pod := run(ctx, runtime, pinnedPod(runtime, 1))
			s.expectPinned(ctx, pod, 1)
			pods = append(pods, pod)
		}
		for _, pod := range pods {
			s.onWorker(ctx, "systemctl set-property --runtime "+scopeOf(ctx, pod)+" CPUQuota=30%")
		}
		for _, pod := range pods {
			Eventually(ctx, s.worker.PodEvents(pod, "ResourceRepaired")).Should(ConsistOf(ContainSubstring("CpuQuota:30000")))
			s.expectPinned(ctx, pod, 1)
		}
		expectReloadChangesNothing(ctx, pods...)
	})
}
