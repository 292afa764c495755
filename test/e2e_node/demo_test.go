//go:build e2e

package e2enode

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// This is also the two-socket spec of resourcectl's map and of the reporter.
var _ = Describe("The demo", framework.Guest, Label("demo"), func() {
	It("shows the map, the pool shrinking, a refusal and the published objects", func(ctx context.Context) {
		built := filepath.Join(framework.Must(testbed.OutputDir()), "testbed")
		logs := filepath.Join(built, "logs/demo")
		demo := exec.CommandContext(ctx, filepath.Join(built, "bin/demo"), "-dir", logs)
		demo.Cancel = func() error { return demo.Process.Signal(os.Interrupt) }
		demo.WaitDelay = time.Minute
		output, err := demo.CombinedOutput()
		GinkgoWriter.Print(string(output))
		Expect(err).NotTo(HaveOccurred())
		Expect(string(output)).To(And(
			MatchRegexp(`CPUs +\[0 1\] \[2 3\]\n +owner +a a +A A\n`),
			MatchRegexp(`web, before +\d+ +0-7 +0-1\n +web, now +\d+ +0-1,4-7 +0-1\n +db +\d+ +2-3 +0\n`),
			MatchRegexp(`numa-bound +4-7 +1 +default/cache\n`),
			ContainSubstring("beside its claimed devices on NUMA node 1"),
			MatchRegexp(`reason: +ResourcePluginRefused`),
			MatchRegexp(`node-0 +cpu +4 +3 +1\n`),
			MatchRegexp(`Numa 0 +default/db +cpu 2, memory 256Mi\n +NIC eth0 +default/db +nic-bandwidth 2000\n`),
		))
		Expect(os.RemoveAll(logs)).To(Succeed())
	})
})
