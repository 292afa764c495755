//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const (
	diskPrefix = "resource-plugins.kubeletresourceplugins.github.io/disk-"
	diskConfig = `disk: {disks: [
		{name: root, serial: root, readBandwidth: 100Mi, writeBandwidth: 10Mi, writeIOPS: 1000},
		{name: a, serial: spare-a, writeBandwidth: 10Mi},
		{name: b, serial: spare-b, writeBandwidth: 10Mi}]}`

	// Arguments of dd. The file is on the guest's root disk.
	writeScratch  = "if=/dev/zero of=/scratch/file oflag=direct conv=notrunc"
	writeBuffered = "if=/dev/zero of=/scratch/buffered conv=fsync"
	readScratch   = "if=/scratch/file iflag=direct of=/dev/null"
)

func withScratch(pod *v1.Pod) *v1.Pod {
	pod.Spec.Volumes = []v1.Volume{{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
	return pod
}

// transfer is a run of dd that takes some time if it goes at the expected rate.
type transfer struct {
	arguments string
	blockSize int
	duration  time.Duration
}

// measure returns the bytes a second that dd achieves, by the guest's clock.
func (t transfer) measure(ctx context.Context, container *testbed.Container, expected float64) float64 {
	GinkgoHelper()
	count := int(expected*t.duration.Seconds()) / t.blockSize
	out := framework.Must(container.Exec(ctx, "sh", "-ec", fmt.Sprintf(
		"read began _ </proc/uptime; dd %s bs=%d count=%d; read ended _ </proc/uptime; echo $began $ended", t.arguments, t.blockSize, count)))
	var began, ended float64
	framework.Must(fmt.Sscan(out, &began, &ended))
	return float64(count*t.blockSize) / (ended - began)
}

// expectRate allows for the tenth of a second that the kernel lets through at once, and for a busy host.
func expectRate(ctx context.Context, container *testbed.Container, what string, want float64, t transfer) {
	GinkgoHelper()
	var rate float64
	Eventually(ctx, func() float64 {
		rate = t.measure(ctx, container, want)
		Expect(rate).To(BeNumerically("<", 1.1*want), what)
		return rate
	}).Should(BeNumerically(">", 0.7*want), what)
	AddReportEntry(what, fmt.Sprintf("%.0f of %.0f, or %.1f%%", rate, want, 100*rate/want))
}

func diskSpecs(node **framework.Node) {
	var (
		n       *framework.Node
		plugins *testbed.Process
	)
	startPlugins := func(ctx context.Context) {
		GinkgoHelper()
		plugins = framework.Must(n.StartProgram(ctx, "numa-plugins", "--plugins=disk", "--config=/etc/disks.yaml", "--state-dir=/var/lib/disks"))
	}
	limitsOf := func(pod *v1.Pod) func(context.Context) ([]string, error) {
		return func(ctx context.Context) ([]string, error) {
			limits, err := mainOf(ctx, n, pod).ReadFile(ctx, "/sys/fs/cgroup/io.max")
			return strings.Split(limits, "\n"), err
		}
	}
	numberOf := func(ctx context.Context, serial string) string { return framework.Must(n.Disk(ctx, serial)).Number }
	BeforeAll(func(ctx context.Context) {
		n = *node
		Expect(n.WriteFile(ctx, "/etc/disks.yaml", []byte(strings.ReplaceAll(diskConfig, "\t", " ")))).To(Succeed())
		startPlugins(ctx)
		DeferCleanup(func(ctx context.Context) error { return plugins.Stop(ctx) })
		for _, resource := range []string{"root-read-bandwidth", "root-write-bandwidth", "root-write-iops", "a-write-bandwidth", "b-write-bandwidth"} {
			Eventually(ctx, n.Allocatable(diskPrefix+resource)).ShouldNot(BeZero())
		}
	})

	It("holds a real writer and reader to their grants", func(ctx context.Context) {
		const mebibyte, seconds = 1 << 20, 4 * time.Second
		Expect(n.Allocatable(diskPrefix + "root-write-bandwidth")(ctx)).To(BeEquivalentTo(10 * mebibyte))
		free := n.CreatePod(ctx, withScratch(framework.Pod("free")))
		// An emulated guest on a busy host manages only a few dozen operations a second.
		counted := n.CreatePod(ctx, withScratch(framework.Pod("counted", diskPrefix+"root-write-iops=10")))
		pod := n.RunPod(ctx, withScratch(framework.Pod("writer",
			diskPrefix+"root-write-bandwidth=4Mi", diskPrefix+"root-read-bandwidth=2Mi", diskPrefix+"root-write-iops=900")))
		Expect(limitsOf(pod)(ctx)).To(ConsistOf(numberOf(ctx, testbed.RootDisk) + " rbps=2097152 wbps=4194304 riops=max wiops=900"))

		writer := mainOf(ctx, n, pod)
		expectRate(ctx, writer, "direct writes, bytes/s", 4*mebibyte, transfer{writeScratch, 256 << 10, seconds})
		expectRate(ctx, writer, "buffered writes, bytes/s", 4*mebibyte, transfer{writeBuffered, 256 << 10, seconds})
		expectRate(ctx, writer, "reads, bytes/s", 2*mebibyte, transfer{readScratch, 128 << 10, seconds})
		expectRate(ctx, mainOf(ctx, n, counted), "10 writes/s of 4 KiB, bytes/s", 10*4096, transfer{writeScratch, 4096, seconds})

		By("writing with no request, to show that the disk is faster")
		var unlimited float64
		Eventually(ctx, func() float64 {
			unlimited = transfer{writeScratch, mebibyte, seconds}.measure(ctx, mainOf(ctx, n, free), 4*mebibyte)
			return unlimited
		}).Should(BeNumerically(">", 2*4*mebibyte))
		AddReportEntry("direct writes with no request, bytes/s", fmt.Sprintf("%.0f", unlimited))

		// If the plugin misses admission's budget, the kubelet's own count refuses the pod first.
		more := framework.Pod("", diskPrefix+"root-write-bandwidth=7Mi")
		more.GenerateName = "more-"
		Eventually(ctx, func() v1.PodStatus { return n.WaitFailed(ctx, n.CreatePod(ctx, more)) }).Should(And(
			HaveField("Reason", "ResourcePluginRefused"), HaveField("Message", ContainSubstring("7Mi requested, but 6Mi of 10Mi is free"))))
	})

	It("follows two disks that swap numbers in a reboot", Label("reboot"), func(ctx context.Context) {
		pod := n.RunPod(ctx, framework.Pod("both", diskPrefix+"a-write-bandwidth=1M", diskPrefix+"b-write-bandwidth=2M"))
		expectLimits := func() {
			GinkgoHelper()
			Eventually(ctx, limitsOf(pod)).Should(ConsistOf(
				numberOf(ctx, testbed.SpareDiskA)+" rbps=max wbps=1000000 riops=max wiops=max",
				numberOf(ctx, testbed.SpareDiskB)+" rbps=max wbps=2000000 riops=max wiops=max"))
		}
		expectLimits()
		before := numberOf(ctx, testbed.SpareDiskA)
		Expect(n.Reboot(ctx)).To(Succeed())
		Expect(numberOf(ctx, testbed.SpareDiskB)).To(Equal(before))
		startPlugins(ctx)
		n.WaitForPlugins(ctx, diskPrefix+"a-write-bandwidth", diskPrefix+"b-write-bandwidth")
		expectLimits()
		Expect(n.PodEvents(pod, "ResourcePluginInvalidAnswer")(ctx)).To(BeEmpty())
	})
}
