//go:build e2e

package cluster

import (
	"context"
	"encoding/json"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
)

const staticCPUManager = `cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: "true"}
reservedSystemCPUs: "0-1"`

// Each spec leaves the node as the next one needs it.
var _ = Describe("The manual, on a node that has the static CPU manager,", Label("procedures"), Ordered, func() {
	var (
		s              site
		pinned, static *v1.Pod
	)
	kubeletVersion := func(ctx context.Context) (string, error) {
		node, err := s.worker.Object(ctx)
		if err != nil {
			return "", err
		}
		return node.Status.NodeInfo.KubeletVersion, nil
	}
	plugins := func(ctx context.Context) (string, error) { return s.Worker.Run(ctx, "resourcectl", "plugins") }
	serving := And(MatchRegexp(`(?m)^cpu +Serving`), MatchRegexp(`(?m)^memory +Serving`))
	// expectPluginsInCharge has a new pod pinned, to an odd number of CPUs that the static manager would refuse.
	expectPluginsInCharge := func(ctx context.Context) {
		GinkgoHelper()
		Eventually(ctx, plugins).Should(serving)
		pod := s.worker.RunPod(ctx, pinnedPod("new", 1))
		Expect(s.worker.Birth(ctx, pod, framework.Main).CPUs).To(Equal(s.expectPinned(ctx, pod, 1).String()))
		s.worker.DeletePods(ctx, pod)
	}
	expectStaticManagerInCharge := func(ctx context.Context) {
		GinkgoHelper()
		pod := s.worker.RunPod(ctx, pinnedPod("new", 2))
		cpus := s.worker.Birth(ctx, pod, framework.Main).CPUs
		Expect(s.onWorker(ctx, "cat /var/lib/kubelet/cpu_manager_state")).To(ContainSubstring(`"%s":{"main":"%s"}`, pod.UID, cpus))
		s.worker.DeletePods(ctx, pod)
	}
	// undisturbed follows a section, after which the pinned pod must be as it was.
	undisturbed := func(ctx context.Context, page, heading string) {
		GinkgoHelper()
		unchanged := s.remember(ctx, pinned)
		s.follow(ctx, page, heading)
		Consistently(ctx, unchanged).Should(Succeed())
	}
	reservedCPUs := func(ctx context.Context) (string, error) {
		return s.Worker.Shell(ctx, "cat /var/lib/kubelet/pods/*/volumes/kubernetes.io~downward-api/config/config.json")
	}

	BeforeAll(func(ctx context.Context) {
		s = startSite(ctx, "procedures", staticCPUManager)
		Expect(s.Join(ctx)).To(Succeed())
		Expect(kubeletVersion(ctx)).NotTo(ContainSubstring("+"))
		pinned = s.worker.RunPod(ctx, pinnedPod("pinned", 2))
	})

	It("installs the package under running pods", func(ctx context.Context) {
		undisturbed(ctx, "vendors.md", "Installing")
		Eventually(ctx, kubeletVersion).Should(HaveSuffix("+cluster.1"))
	})

	It("installs the chart, whose cpu plugin stands by", func(ctx context.Context) {
		unchanged := s.remember(ctx, pinned)
		s.follow(ctx, "deploy.md", "Installing the chart")
		Eventually(ctx, plugins).Should(MatchRegexp(`(?m)^memory `))
		expectStaticManagerInCharge(ctx)
		Eventually(ctx, s.worker.NodeEvents("ResourcePluginStandingBy")).Should(ContainElement(ContainSubstring("cpuManagerPolicy")))
		Expect(plugins(ctx)).To(ContainSubstring("cpuManagerPolicy"))
		Consistently(ctx, unchanged).Should(Succeed())
	})

	It("hands the node to the plugins, with no drain", func(ctx context.Context) {
		unchanged := s.remember(ctx, pinned)
		s.follow(ctx, "deploy.md", "Configuring the kubelet")
		expectPluginsInCharge(ctx)
		s.expectPinned(ctx, pinned, 2)
		Consistently(ctx, unchanged).Should(Succeed())
		s.worker.DeletePods(ctx, pinned)
		Expect(s.follow(ctx, "vendors.md", "Rolling out")).To(serving)
		pinned, static = s.worker.RunPod(ctx, pinnedPod("pinned", 5)), s.runStaticPod(ctx)
		s.expectPinned(ctx, pinned, 5)
	})

	It("upgrades the package", func(ctx context.Context) {
		s.Package = 2
		undisturbed(ctx, "vendors.md", "Installing")
		Eventually(ctx, kubeletVersion).Should(HaveSuffix("+cluster.2"))
		expectPluginsInCharge(ctx)
	})

	It("updates the chart, and undoes that", func(ctx context.Context) {
		undisturbed(ctx, "deploy.md", "Updating the chart")
		Eventually(ctx, reservedCPUs).Should(MatchJSON(`{"cpu": {"reservedCPUs": "0-1"}}`))
		expectPluginsInCharge(ctx)
		undisturbed(ctx, "deploy.md", "Undoing an update")
		Eventually(ctx, reservedCPUs).Should(MatchJSON(`{}`))
		expectPluginsInCharge(ctx)
	})

	It("keeps our settings through kubeadm upgrade", func(ctx context.Context) {
		const file = "/var/lib/kubelet/config.yaml"
		s.onWorker(ctx, "echo 'qosResourceManagerReconcilePeriod: 5s' >>"+file)
		undisturbed(ctx, "vendors.md", "Upgrading Kubernetes")
		Expect(s.onWorker(ctx, "cat "+file)).NotTo(ContainSubstring("qosResourceManager"), "kubeadm has rewritten its own file")

		var configz struct{ KubeletConfig map[string]any }
		Eventually(ctx, func() error {
			text, err := s.WorkerGet(ctx, "/configz")
			if err != nil {
				return err
			}
			return json.Unmarshal(text, &configz)
		}).Should(Succeed())
		Expect(configz.KubeletConfig).To(HaveKeyWithValue("qosResourceManagerFailurePolicies", HaveKeyWithValue("cpu", "Wait")))
		expectPluginsInCharge(ctx)
	})

	It("reboots", func(ctx context.Context) {
		before, cpus := s.mainOf(ctx, pinned), s.expectPinned(ctx, pinned, 5)
		s.follow(ctx, "vendors.md", "Rebooting")
		Expect(s.mainOf(ctx, pinned).ID).NotTo(Equal(before.ID))
		Expect(s.worker.Birth(ctx, pinned, framework.Main).CPUs).To(Equal(cpus.String()))
		s.expectOff(ctx, static, cpus)
		expectPluginsInCharge(ctx)
	})

	It("rolls back to the earlier package", func(ctx context.Context) {
		s.Package = 1
		undisturbed(ctx, "vendors.md", "Rolling back to an earlier package")
		Eventually(ctx, kubeletVersion).Should(HaveSuffix("+cluster.1"))
		expectPluginsInCharge(ctx)
	})

	It("takes the plugins off the node", func(ctx context.Context) {
		s.worker.DeletePods(ctx, pinned)
		s.follow(ctx, "deploy.md", "Removing")
		Expect(plugins(ctx)).To(ContainSubstring("No plugin"))
		Expect(s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
		pinned = s.worker.RunPod(ctx, pinnedPod("pinned", 2))
	})

	It("returns to the stock kubelet", func(ctx context.Context) {
		undisturbed(ctx, "vendors.md", "Rolling back to the stock kubelet")
		Eventually(ctx, kubeletVersion).ShouldNot(ContainSubstring("+"))
		expectStaticManagerInCharge(ctx)
	})

	It("has no procedure that no spec follows", func() {
		// The specs of the other cluster follow these.
		followed := s.followed.Union(sets.New(manual.Section{Page: "vendors.md", Heading: "Adding a node"}, manual.Section{Page: "deploy.md", Heading: "Scheduling by topology"}, manual.Section{Page: "deploy.md", Heading: "Trying it"}))
		for _, page := range []string{"deploy.md", "vendors.md"} {
			for _, step := range framework.Must(manual.Find(s.Checkout(), page, manual.Block.IsStep)) {
				Expect(followed).To(HaveKey(step.Section))
			}
		}
	})
})
