//go:build e2e

package e2enode

import (
	"context"
	"debug/elf"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var distDir = flag.String("dist-dir", "", "the folder that make dist wrote")

var _ = Describe("The release files", Label("dist"), func() {
	run := func(ctx context.Context, dir, program string, args ...string) string {
		GinkgoHelper()
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", output)
		return string(output)
	}
	find := func(pattern string) string {
		GinkgoHelper()
		files := framework.Must(filepath.Glob(filepath.Join(*distDir, pattern)))
		Expect(files).To(HaveLen(1), "%s in -dist-dir=%q", pattern, *distDir)
		return files[0]
	}
	unpack := func(ctx context.Context, arch string) string {
		GinkgoHelper()
		dir := GinkgoT().TempDir()
		run(ctx, dir, "tar", "-xf", find("*-linux-"+arch+".tar.gz"), "--strip-components=1")
		run(ctx, dir, "sha256sum", "--check", "--quiet", "SHA256SUMS")
		return dir
	}
	// runPinnedPod uses no kubelet, plugin or resourcectl but those given.
	runPinnedPod := func(ctx context.Context, kubeletPath, bin string, kubelet testbed.Kubelet) {
		GinkgoHelper()
		n := framework.StartNode(ctx, testbed.Options{Kubelet: kubelet, DeferKubelet: true, Programs: map[string]string{
			"kubelet":      kubeletPath,
			"numa-plugins": filepath.Join(bin, "numa-plugins"),
			"resourcectl":  filepath.Join(bin, "resourcectl"),
		}})
		// The packages make this folder, which the drop-in names.
		framework.Must(n.Run(ctx, "mkdir", "-p", "/etc/kubelet-resource-plugins"))
		Expect(n.StartKubelet(ctx)).To(Succeed())
		version := framework.Must(n.Object(ctx)).Status.NodeInfo.KubeletVersion
		Expect(find("*-series.tar.gz")).To(HaveSuffix("-" + version + "-series.tar.gz"))
		n.StartNUMAPlugins(ctx, reserveCPU0)
		pod := n.RunPod(ctx, framework.Pod("pinned", "cpu=1", "memory=64Mi"))
		Expect(cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs).List()).To(ConsistOf(Not(Equal(0))))
		Expect(n.Run(ctx, "resourcectl", "plugins")).To(And(ContainSubstring("cpu"), ContainSubstring("memory")))
	}

	It("match their checksums", func(ctx context.Context) {
		checked := run(ctx, filepath.Dir(find("SHA256SUMS")), "sha256sum", "--check", "SHA256SUMS")
		Expect(strings.Count(checked, ": OK\n")).To(Equal(len(framework.Must(os.ReadDir(*distDir))) - 1))
	})

	DescribeTable("hold the programs, the series, licences and an SBOM", func(ctx context.Context, arch, rpmArch string, machine elf.Machine) {
		dir := unpack(ctx, arch)
		for _, name := range []string{"kubelet", "numa-plugins", "resourcectl", "topology-reporter"} {
			program := framework.Must(elf.Open(filepath.Join(dir, "bin", name)))
			Expect(program.Machine).To(Equal(machine), name)
			Expect(program.Close()).To(Succeed())
		}
		Expect(filepath.Glob(filepath.Join(dir, "series/*-generated.patch"))).To(HaveLen(1))
		Expect(filepath.Glob(filepath.Join(dir, "licences/k8s.io/kubernetes@*/LICENSE"))).To(HaveLen(1))
		Expect(os.ReadFile(find("*-" + arch + ".cdx.json"))).To(ContainSubstring(`"purl": "pkg:golang/k8s.io/kubernetes@v1.`))
		Expect(run(ctx, dir, "dpkg-deb", "--field", find("*_"+arch+".deb"), "Architecture")).To(Equal(arch + "\n"))
		Expect(run(ctx, dir, "rpm", "--query", "--list", "--package", find("*."+rpmArch+".rpm"))).To(And(
			ContainSubstring("/usr/libexec/kubelet-resource-plugins/kubelet\n"),
			ContainSubstring("/usr/lib/systemd/system/kubelet.service.d/20-resource-plugins.conf\n")))
	},
		Entry("for amd64", "amd64", "x86_64", elf.EM_X86_64),
		Entry("for arm64", "arm64", "aarch64", elf.EM_AARCH64),
	)

	It("run a pinned pod from the unpacked tarball", func(ctx context.Context) {
		bin := filepath.Join(unpack(ctx, "amd64"), "bin")
		runPinnedPod(ctx, filepath.Join(bin, "kubelet"), bin, testbed.Kubelet{})
	})

	It("run a pinned pod with the command of the .deb's drop-in", func(ctx context.Context) {
		root := GinkgoT().TempDir()
		run(ctx, root, "dpkg-deb", "--extract", find("*_amd64.deb"), ".")
		dropIn := string(framework.Must(os.ReadFile(filepath.Join(root, "usr/lib/systemd/system/kubelet.service.d/20-resource-plugins.conf"))))
		_, start, found := strings.Cut(dropIn, "\nExecStart=\nExecStart=")
		Expect(found).To(BeTrue(), dropIn)
		// The testbed's flags stand in for kubeadm's variables.
		command := slices.DeleteFunc(strings.Fields(start), func(word string) bool { return strings.HasPrefix(word, "$") })
		runPinnedPod(ctx, filepath.Join(root, command[0]), filepath.Join(root, "usr/bin"), testbed.Kubelet{
			FeatureGates: map[string]bool{testbed.FeatureGate: false},
			Flags:        command[1:],
		})
	})
})
