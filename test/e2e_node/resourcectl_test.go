//go:build e2e

package e2enode

import (
	"context"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// resourcectlRow matches a line that has these cells, in order.
func resourcectlRow(cells ...string) OmegaMatcher {
	for i, cell := range cells {
		cells[i] = regexp.QuoteMeta(cell)
	}
	return MatchRegexp(`(?m)(^|\s)` + strings.Join(cells, ` (.* )?`) + `(\s|$)`)
}

var _ = Describe("resourcectl", framework.Shared, func() {
	var (
		n              *framework.Node
		plugins, watch *testbed.Process
		pinned         *v1.Pod
		cpus           string
	)
	resourcectl := func(args ...string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) { return n.Run(ctx, "resourcectl", args...) }
	}
	failure := func(ctx context.Context, args ...string) string {
		GinkgoHelper()
		output, err := n.Run(ctx, "resourcectl", args...)
		Expect(err).To(HaveOccurred())
		return output
	}

	BeforeAll(func(ctx context.Context) {
		n = framework.StartNode(ctx, testbed.Options{})
		plugins = n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0"}`)
		// Through a shell, so that its log is not mixed with other runs'.
		watch = framework.Must(n.StartProgram(ctx, "sh", "-c", "exec resourcectl watch"))
		Eventually(ctx, watch.Log).Should(ContainSubstring("snapshot"))
		pinned = n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		cpus = n.Birth(ctx, pinned, framework.Main).CPUs
	})

	It("shows the plugins, and a pod on the CPUs that the kernel gives it", func(ctx context.Context) {
		name := n.Namespace + "/pinned"
		Expect(resourcectl("plugins")(ctx)).To(resourcectlRow("cpu", "Serving", "Wait", "hints,reconcile,push,all-containers"))
		Expect(resourcectl("pods")(ctx)).To(resourcectlRow(name, "main", "cpu", "1", "Granted", "CpusetCpus="+cpus))
		Eventually(ctx, resourcectl("topology")).Should(And(resourcectlRow("A", "dedicated", cpus, name), ContainSubstring("held: 1/")))
		Eventually(ctx, watch.Log).Should(resourcectlRow(name+"/main", "cpu", "1"))
	})

	It("audits the node, and fails while a container can run on the exclusive CPU", func(ctx context.Context) {
		shared := n.RunPod(ctx, framework.Pod("shared"))
		Expect(resourcectl("audit")(ctx)).To(And(
			resourcectlRow("Owner", n.Namespace+"/pinned/main", cpus, "running"),
			resourcectlRow("Pause", n.Namespace+"/shared", cpus),
			resourcectlRow("Process", "containerd", cpus),
			ContainSubstring(": containers 0,")))

		// The kubelet repairs it, so it is widened anew for each try.
		dir := framework.Must(n.RunningContainer(ctx, shared, framework.Main).CgroupDir(ctx, "cpuset"))
		Eventually(ctx, func() string {
			output, _ := n.Run(ctx, "sh", "-c", "echo "+cpus+" >"+dir+"/cpuset.cpus; resourcectl audit; echo status $?")
			return output
		}).Should(And(resourcectlRow("Container", n.Namespace+"/shared/main", cpus), HaveSuffix("status 1\n")))

		n.DeletePods(ctx, shared)
		Expect(resourcectl("audit", "-o", "json")(ctx)).To(ContainSubstring(`"containers": []`))
	})

	It("checks a spare instance of a plugin, and not the one that the kubelet uses", func(ctx context.Context) {
		Expect(failure(ctx, "check", testbed.KubeletRoot+"/plugins_registry/cpu-*.sock")).To(ContainSubstring("kubelet is using"))

		const (
			stop  = `kill $(cat /tmp/spare.pid); while ls /tmp/spare/plugins_registry/*.sock; do sleep 0.1; done >/dev/null 2>&1; `
			start = `numa-plugins --plugins=cpu --kubelet-root-dir=/tmp/spare >>/tmp/spare.log 2>&1 & echo $! >/tmp/spare.pid`
		)
		check := []string{"check", "/tmp/spare/plugins_registry/cpu-*.sock", "--timeout=2m", "--restart"}
		framework.Must(n.Run(ctx, "sh", "-c", start))
		Eventually(ctx, resourcectl(append(check, stop+start)...)).Should(resourcectlRow("restart", "Passed"))
		Expect(failure(ctx, append(check, stop+"rm -r /tmp/spare/plugins; "+start)...)).To(And(
			resourcectlRow("totals", "Passed"), resourcectlRow("restart", "Failed"), ContainSubstring("does not conform")))
	})

	It("says what a pod waits for, and lets it start by retiring the resources", func(ctx context.Context) {
		Expect(failure(ctx, "retire", "cpu")).To(ContainSubstring("must be stopped"))
		Expect(failure(ctx, "retire", "example.com/none")).To(ContainSubstring("lists the resources"))

		Expect(plugins.Stop(ctx)).To(Succeed())
		Eventually(ctx, resourcectl("plugins")).ShouldNot(ContainSubstring("Serving"))
		waiting := n.CreatePod(ctx, framework.Pod("waiting", "cpu=100m", "memory=32Mi"))
		Eventually(ctx, resourcectl("pods", "--waiting")).Should(And(
			resourcectlRow(n.Namespace+"/waiting", "cpu", "100m", "Waiting"), Not(ContainSubstring("/pinned"))))

		Expect(resourcectl("checkpoint")(ctx)).To(resourcectlRow(n.Namespace+"/pinned", "cpu", "Granted", "CpusetCpus="+cpus))
		for _, resource := range []string{"cpu", "memory"} {
			Expect(resourcectl("retire", resource)(ctx)).To(Equal("Retired " + resource + ".\n"))
		}
		n.WaitRunning(ctx, waiting)
	})

	It("reads the checkpoint while the kubelet is down, and goes on watching when it is back", func(ctx context.Context) {
		Expect(n.KillKubelet(ctx)).To(Succeed())
		Expect(failure(ctx, "pods")).To(ContainSubstring("Check that it is running"))
		Expect(resourcectl("checkpoint", "--verify")(ctx)).To(BeEmpty())
		Eventually(ctx, watch.Log).Should(ContainSubstring("lost the kubelet"))

		Expect(n.StartKubelet(ctx)).To(Succeed())
		Eventually(ctx, watch.Log).Should(MatchRegexp(`lost the kubelet.*\n.* snapshot `))
	})

	It("says that the gate is off", func(ctx context.Context) {
		n.Kubelet.FeatureGates = map[string]bool{testbed.FeatureGate: false}
		n.RestartKubelet(ctx)
		for _, command := range []string{"plugins", "topology", "watch", "retire cpu"} {
			Expect(failure(ctx, strings.Fields(command)...)).To(ContainSubstring("QoSResourceManager: true"), command)
		}
	})
})
