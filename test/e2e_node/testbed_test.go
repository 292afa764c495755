//go:build e2e

package e2enode

import (
	"context"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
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

// expectNamespacesOnCgroupV2 uses a guest as a host with cgroup v2, which the
// real host may not have. The launcher starts in a cgroup like a login session's.
func expectNamespacesOnCgroupV2(ctx context.Context, host *framework.Node) {
	const address = "127.0.0.1:7000"
	launcher := framework.Must(host.StartProgram(ctx, "sh", "-ec", `
		mkdir -p /nested /sys/fs/cgroup/user/session
		cp -a /bin /`+agent.RootMarker+` /nested
		echo +memory +pids >/sys/fs/cgroup/user/cgroup.subtree_control
		echo $$ >/sys/fs/cgroup/user/session/cgroup.procs
		exec nc -l -p 7000 -e node-agent launch nested /nested`))
	var link net.Conn
	Eventually(ctx, func() (err error) {
		link, err = host.Dial(ctx, "tcp", address)
		return err
	}).Should(Succeed(), launcher.Log)
	nested, err := agent.Connect(ctx, link, "")
	Expect(err).NotTo(HaveOccurred(), launcher.Log)

	Expect(nested.ReadFile(ctx, "/proc/1/cgroup")).To(BeEquivalentTo("0::/system\n"))
	Expect(nested.WriteFile(ctx, "/sys/fs/cgroup/kubepods/cpuset.cpus", []byte("1"))).To(Succeed())
	Expect(host.ReadFile(ctx, "/sys/fs/cgroup/testbed-nested/kubepods/cpuset.cpus")).To(BeEquivalentTo("1\n"))
	controllers := framework.Must(nested.ReadFile(ctx, "/sys/fs/cgroup/kubepods/cgroup.controllers"))
	Expect(strings.Fields(string(controllers))).To(ContainElements("cpu", "cpuset", "memory", "pids"))

	nested.Close()
	Expect(launcher.Wait(ctx)).To(BeZero(), launcher.Log)
	for _, dir := range []string{"/nested", "/sys/fs/cgroup/testbed-nested"} {
		Expect(host.ReadFile(ctx, dir)).Error().To(MatchError(fs.ErrNotExist))
	}
}
