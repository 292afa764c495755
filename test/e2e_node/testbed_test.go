//go:build e2e

package e2enode

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("A node in namespaces", func() {
	It("reaches no file or setting of the host, and leaves no cgroup or file behind", func(ctx context.Context) {
		const tunable = "/proc/sys/kernel/panic"
		onHost := framework.Must(os.ReadFile(tunable))
		n := startQuickNode(ctx)
		n.RunPod(ctx, framework.Pod("running"))
		Expect(n.ReadFile(ctx, tunable)).To(BeEquivalentTo("10"), "what a kubelet sets")
		Expect(os.ReadFile(tunable)).To(Equal(onHost))
		Expect(n.ReadFile(ctx, framework.Must(os.Executable()))).Error().To(MatchError(fs.ErrNotExist))

		leftovers := func() []string {
			// find fails when another node's cgroup goes away under it.
			found, _ := exec.CommandContext(ctx, "find", "/sys/fs/cgroup", filepath.Join(framework.Must(testbed.OutputDir()), "testbed/run"),
				"-name", "*"+n.Name, "-prune").Output()
			return strings.Fields(string(found))
		}
		Expect(leftovers()).To(ContainElements(HavePrefix("/sys/fs/cgroup/"), ContainSubstring("testbed/run")))
		Expect(n.Close()).To(Succeed())
		Expect(leftovers()).To(BeEmpty())
	})
})
