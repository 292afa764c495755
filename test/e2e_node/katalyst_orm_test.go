//go:build e2e

package e2enode

import (
	"context"
	"maps"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("A node that runs Katalyst's out-of-band manager", realKatalyst, func() {
	const main = framework.Main
	block := func(heading, language string) string {
		GinkgoHelper()
		return framework.Must(manual.Find(filepath.Dir(framework.Must(testbed.OutputDir())), "migration.md", func(b manual.Block) bool {
			return b.Section.Heading == heading && b.Language == language
		}))[0].Text
	}

	It("moves to the kubelet by the manual's steps, and its pods keep their CPUs", func(ctx context.Context) {
		n := katalyst.StartRealNode(ctx, testbed.Kubelet{FeatureGates: map[string]bool{testbed.FeatureGate: false}})
		plugins := []string{katalyst.CPUPlugin, katalyst.MemoryPlugin}
		n.StartAgent(ctx, append(plugins, katalyst.ORM), "--qrm-socket-dirs=/var/lib/katalyst/plugin-socks", "--topology-policy-name=numeric", "--v=2")
		Eventually(ctx, n.Agent.Log).Should(MatchRegexp(`(?s)Registered endpoint.*Registered endpoint`))
		pod := n.RunPod(ctx, katalyst.Bound(framework.Pod("bound", "cpu=2", "memory=64Mi")))
		Eventually(ctx, n.CPUs(pod, main)).Should(WithTransform(func(cpus string) int { return cpusetOf(cpus).Size() }, Equal(2)))
		Expect(n.Birth(ctx, pod, main).CPUs).To(Equal("0-7"), "the out-of-band manager pins only what already runs")
		cpus, unchanged := framework.Must(n.CPUs(pod, main)(ctx)), rememberMain(ctx, n.Node, pod)

		Expect(n.StopKubelet(ctx)).To(Succeed())
		Expect(n.Agent.Stop(ctx)).To(Succeed())
		framework.Must(n.Run(ctx, "sh", "-ec", block("From the out-of-band manager", "sh")))
		var settings kubeletConfig
		Expect(yaml.Unmarshal([]byte(block("Steps", "yaml")), &settings)).To(Succeed())
		n.Kubelet = testbed.Kubelet{Config: guestConfig()}
		maps.Copy(n.Kubelet.Config, settings)
		Expect(n.StartKubelet(ctx)).To(Succeed())
		Eventually(ctx, n.NodeEvents("ResourceCheckpointMigrated")).Should(HaveLen(1))
		n.StartAgent(ctx, plugins)

		Eventually(ctx, listed(n.Node, "cpu")).Should(HaveKeyWithValue("bound/main", 2.0))
		unchanged(Default, ctx)
		crashMain(ctx, n.Node, pod)
		Expect(expectOnOneNode(ctx, n.Node, pod, main, 2).CPUs).To(Equal(cpus))
		next := n.RunPod(ctx, katalyst.Bound(framework.Pod("next", "cpu=2", "memory=64Mi")))
		Expect(cpusetOf(expectOnOneNode(ctx, n.Node, next, main, 2).CPUs).Intersection(cpusetOf(cpus)).List()).To(BeEmpty())
	})
})
