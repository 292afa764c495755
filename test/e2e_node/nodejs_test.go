//go:build e2e

package e2enode

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// The plugin runs on the host, which has Node.js, and reaches a node through the kubelet's folder.
var _ = Describe("The plugin in Node.js", func() {
	const queue = "example.com/queue"
	var output, checkout, dir string

	// start runs the plugin until the spec ends, or until kill is called.
	start := func(ctx context.Context) (socket string, kill func()) {
		GinkgoHelper()
		plugin := exec.Command("node", filepath.Join(checkout, "examples/nodejs/plugin.js"), "--kubelet-root", dir+"/kubelet", "--state-dir", dir+"/state")
		plugin.Stderr, plugin.SysProcAttr = GinkgoWriter, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		Expect(plugin.Start()).To(Succeed())
		kill = func() {
			_ = plugin.Process.Kill()
			_ = plugin.Wait()
		}
		DeferCleanup(kill)
		socket = dir + "/kubelet/resource-plugins/queue.sock"
		Eventually(ctx, func() error {
			conn, err := net.Dial("unix", socket)
			if err != nil {
				return err
			}
			return conn.Close()
		}).Should(Succeed())
		return socket, kill
	}

	BeforeEach(func() {
		output = framework.Must(testbed.OutputDir())
		// Its path must be short enough for a socket.
		checkout, dir = filepath.Dir(output), framework.Must(os.MkdirTemp("", "nodejs"))
		DeferCleanup(os.RemoveAll, dir)
	})

	It("passes resourcectl check as the manual runs it, and keeps its grants when it is killed", func(ctx context.Context) {
		blocks := framework.Must(manual.Find(checkout, "protocol.md", func(b manual.Block) bool { return b.Section.Heading == "An example in Node.js" }))
		shell := exec.CommandContext(ctx, "timeout", "2m", "sh", "-ec", "trap 'kill $!' EXIT\n"+strings.ReplaceAll(blocks[0].Text, "/tmp/queues", dir+"/manual"))
		shell.Dir, shell.Env = checkout, append(os.Environ(), "PATH="+filepath.Join(output, "bin")+":"+os.Getenv("PATH"))
		report, err := shell.CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", report)
		Expect(string(report)).To(resourcectlRow("totals", "Passed"))

		socket, kill := start(ctx)
		results := framework.Must(conformance.Run(ctx, socket, conformance.Options{Resource: queue, Restart: func(ctx context.Context) (string, error) {
			kill()
			socket, _ := start(ctx)
			return socket, nil
		}})).Results
		for _, result := range results {
			// It calls Register, and is polled.
			if result.Check != "registration" && result.Check != "updates" {
				Expect(result.Outcome).To(Equal(conformance.Passed), "%+v", result)
			}
		}
	})

	It("gives pods their queues, also after the kubelet has lost its checkpoint", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"))
		Expect(os.Symlink(n.HostPath(testbed.KubeletRoot), dir+"/kubelet")).To(Succeed())
		start(ctx)
		Eventually(ctx, n.Allocatable(queue)).Should(BeNumerically(">=", 4))
		run := func(name, count, want string) *v1.Pod {
			GinkgoHelper()
			pod := n.RunPod(ctx, framework.Pod(name, queue+"="+count))
			Expect(mainOf(ctx, n, pod).Env(ctx)).To(HaveKeyWithValue("QUEUES", want))
			Expect(mainOf(ctx, n, pod).MemoryNodes(ctx)).To(Equal("0"))
			return pod
		}
		first := run("first", "2", "0,1")
		run("second", "1", "2")
		Eventually(ctx, listed(n, queue)).Should(Equal(map[string]float64{"first/main": 2, "second/main": 1}))

		const checkpoint = testbed.KubeletRoot + "/resource-plugins/kubelet_qrm_checkpoint"
		for _, harm := range []string{"echo damaged >", "rm "} {
			Expect(n.KillKubelet(ctx)).To(Succeed())
			framework.Must(n.Run(ctx, "sh", "-c", harm+checkpoint))
			Expect(n.StartKubelet(ctx)).To(Succeed())
			n.WaitForPlugins(ctx, queue)
		}
		n.DeletePods(ctx, first)
		run("third", "3", "0,1,3")
	})
})
