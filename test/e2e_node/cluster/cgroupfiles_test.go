//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/cgroupfiles"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var idleUnit = regexp.MustCompile(`CPUWeight=(0|idle)\n`)

func cgroupFileSpecs(s *site) {
	It("keeps them through changes, a resize and each daemon-reload, with each runtime", func(ctx context.Context) {
		scenario := cgroupfiles.Start(ctx, s.worker, testbed.DebianRunc, testbed.CurrentRunc, testbed.Crun)
		for i, step := range []struct {
			name string
			run  func(context.Context)
		}{{"the start", func(context.Context) {}}, {"a change", scenario.Change}, {"a resize", scenario.Resize}, {"leaving the idle class", scenario.Wake}} {
			By("reloading systemd after " + step.name)
			step.run(ctx)
			// The kubelet's correction of a unit follows the runtime's update by a moment.
			Eventually(ctx, func(g Gomega) {
				for _, pod := range scenario.Pods() {
					unit := s.onWorker(ctx, "systemctl show --property=IOWeight,CPUWeight cri-containerd-"+s.mainOf(ctx, pod).ID+".scope")
					files := scenario.Printed(pod)
					g.Expect(unit).To(ContainSubstring("IOWeight=%s\n", strings.TrimPrefix(files["io.weight"], "default ")), pod.Name)
					g.Expect(idleUnit.MatchString(unit)).To(Equal(files["cpu.idle"] == "1"), "%s has %s", pod.Name, unit)
					if i == 0 {
						g.Expect(s.mainOf(ctx, pod).ReadFile(ctx, "/sys/fs/cgroup/memory.oom.group")).To(Equal("1"), "the kubelet's own value for %s", pod.Name)
					}
				}
				scenario.InForce(g, ctx)
			}).Should(Succeed())
			s.onWorker(ctx, "systemctl daemon-reload")
			Consistently(ctx, scenario.InForce).Should(Succeed())
		}
		scenario.Drift(ctx)
	})

	It("has the scheduler count a disk's bandwidth, from the manual's values", func(ctx context.Context) {
		const page, resource = "disk-plugin.md", "resource-plugins.kubeletresourceplugins.github.io/disk-data-write-bandwidth"
		// The worker has no udev to make the link.
		disk := framework.Must(s.Worker.Disk(ctx, testbed.SpareDiskA))
		s.onWorker(ctx, "mkdir -p /dev/disk/by-label && ln -s ../../"+disk.Name+" /dev/disk/by-label/data")
		revision := strings.TrimSpace(framework.Must(s.Shell(ctx, "helm get metadata resource-plugins --namespace kube-system | sed -n 's/^REVISION: //p'")))
		DeferCleanup(func(ctx context.Context) {
			framework.Must(s.Shell(ctx, "helm rollback resource-plugins "+revision+" --namespace kube-system --wait --timeout 10m"))
		})
		// The other node has the host's cgroups, which may be v1.
		framework.Must(s.Shell(ctx, `helm upgrade resource-plugins deploy/chart --namespace kube-system --reuse-values --set 'nodeSelector.kubernetes\.io/hostname=worker'`))
		s.follow(ctx, page, "Turning it on")
		Eventually(ctx, s.worker.Allocatable(resource)).Should(BeEquivalentTo(200 << 20))

		example := framework.Must(manual.Find(s.Checkout(), page, func(b manual.Block) bool { return strings.HasPrefix(b.Text, "resources:") }))[0]
		create := func(name string) *v1.Pod {
			pod := framework.Pod(name)
			Expect(yaml.UnmarshalStrict([]byte(example.Text), &pod.Spec.Containers[0])).To(Succeed())
			return framework.Must(s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}))
		}
		first := s.worker.WaitRunning(ctx, create("first"))
		Expect(s.mainOf(ctx, first).ReadFile(ctx, "/sys/fs/cgroup/io.max")).To(Equal(fmt.Sprintf("%s rbps=max wbps=%d riops=2000 wiops=max", disk.Number, 120<<20)))
		second := create("second")
		Eventually(ctx, s.worker.PodEvents(second, "FailedScheduling")).Should(ContainElement(ContainSubstring("Insufficient " + resource)))
		s.worker.DeletePods(ctx, first)
		s.worker.DeletePods(ctx, s.worker.WaitRunning(ctx, second))
	})
}
