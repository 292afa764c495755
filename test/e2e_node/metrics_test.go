//go:build e2e

package e2enode

import (
	"context"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

var _ = Describe("Metrics", func() {
	It("show a plugin's use and refusals, and have every series that the alert rules name", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("best-effort"))
		n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0"}`, "--metrics-address=127.0.0.1:9464")
		scrape := func(ctx context.Context) (string, error) {
			return n.Run(ctx, "wget", "-qO-", "http://127.0.0.1:9464/metrics")
		}
		n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		refused := framework.Pod("refused", "cpu=4096", "memory=64Mi")
		expectFailure(ctx, n, n.CreatePod(ctx, refused), "ResourcePluginRefused", "CPUs")
		Expect(n.Metric("warnings_total", "reason=ResourcePluginRefused")(ctx)).To(Equal(1.0))
		Expect(scrape(ctx)).To(And(
			ContainSubstring(`resource_plugin_registered{resource_name="cpu"} 1`+"\n"),
			MatchRegexp(`resource_plugin_zone_used{.*resource_name="cpu".*} 1\n`),
			MatchRegexp(`resource_plugin_refusals_total{.*resource_name="cpu"} [1-9]`)))

		rules := string(deployFile("chart/alerts.yaml"))
		all := framework.Must(scrape(ctx)) + string(framework.Must(n.KubeletGet(ctx, "/metrics")))
		for _, name := range regexp.MustCompile(`\b(kubelet_)?resource_plugin_\w+`).FindAllString(rules, -1) {
			Expect(strings.Contains(all, "\n"+name+"{")).To(BeTrue(), "no series of %s", name)
		}
		for _, reasons := range regexp.MustCompile(`reason=~?"([\w|]+)"`).FindAllStringSubmatch(rules, -1) {
			for reason := range strings.SplitSeq(reasons[1], "|") {
				Expect(strings.Contains(all, `kubelet_resource_plugin_warnings_total{reason="`+reason+`"}`)).To(BeTrue(), "no series for %s", reason)
			}
		}
	})
})
