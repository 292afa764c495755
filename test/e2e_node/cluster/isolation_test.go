//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const (
	latencyAnnotation = "resource-plugins.kubeletresourceplugins.github.io/wakeup-latency"
	rollOut           = "kubectl --namespace kube-system rollout status daemonset/resource-plugins-numa-plugins"

	defaultIRQMask = "/proc/irq/default_smp_affinity"
	workqueueMask  = "/sys/devices/virtual/workqueue/cpumask"
	systemCPUs     = "/sys/fs/cgroup/system.slice/cpuset.cpus.effective"
	userCPUs       = "/sys/fs/cgroup/user.slice/cpuset.cpus.effective"
)

func latencyFile(cpu any) string {
	return fmt.Sprintf("/sys/devices/system/cpu/cpu%v/power/pm_qos_resume_latency_us", cpu)
}

func irqFile(irq string) string { return "/proc/irq/" + irq + "/smp_affinity_list" }

// hostSettings returns, for Eventually, all that isolation may change, by file or unit.
func (s site) hostSettings(ctx context.Context) (map[string]string, error) {
	files := []string{irqFile("*"), defaultIRQMask, workqueueMask, systemCPUs, userCPUs, latencyFile("[0-9]*")}
	output, err := s.Worker.Shell(ctx, "grep -H . "+strings.Join(files, " ")+`
grep -H Cpus_allowed_list /proc/1/status
echo AllowedCPUs:$(systemctl show --value --property=AllowedCPUs system.slice user.slice init.scope)`)
	settings := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		settings[name] = value
	}
	return settings, err
}

// pluginsPod waits until the worker has just one.
func (s site) pluginsPod(ctx context.Context) *v1.Pod {
	GinkgoHelper()
	var pods []v1.Pod
	Eventually(ctx, func() []v1.Pod {
		pods = framework.Must(s.Client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=numa-plugins"})).Items
		return pods
	}).Should(ConsistOf(HaveField("Spec.NodeName", testbed.WorkerNode)))
	return &pods[0]
}

// irqbalanceBan asks the daemon which CPUs it avoids.
func (s site) irqbalanceBan(ctx context.Context) (string, error) {
	socket, err := s.Worker.Shell(ctx, "echo -n /run/irqbalance/*.sock")
	if err != nil {
		return "", err
	}
	conn, err := s.Worker.Dial(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if _, err := conn.Write([]byte("setup")); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	_, mask, _ := strings.Cut(string(reply), "BANNED ")
	return mask, err
}

// isolationSpecs ends by uninstalling the chart.
func isolationSpecs(s *site) {
	var before map[string]string
	// runOwner takes all of NUMA node 1, since node 0 has the reserved CPU.
	runOwner := func(ctx context.Context) *v1.Pod {
		GinkgoHelper()
		pod := pinnedPod("owner", 8)
		pod.Annotations[latencyAnnotation] = "20us"
		command := pod.Spec.Containers[0].Command
		command[2] = fmt.Sprintf("cat %s %s %s >/tmp/host; %s", defaultIRQMask, workqueueMask, latencyFile(9), command[2])
		pod = s.worker.RunPod(ctx, pod)
		Expect(s.worker.Birth(ctx, pod, framework.Main).CPUs).To(Equal("8-15"))
		return pod
	}
	const hostAtBirth = "00ff\n00ff\n20"
	isolated := And(
		HaveKeyWithValue(defaultIRQMask, "00ff"), HaveKeyWithValue(workqueueMask, "00ff"),
		HaveKeyWithValue(systemCPUs, "0-7"), HaveKeyWithValue(userCPUs, "0-7"),
		HaveKeyWithValue(latencyFile(9), "20"), HaveKeyWithValue(latencyFile(7), "0"),
	)
	// irqsLeft lists the IRQs that may still use NUMA node 1.
	irqsLeft := func(ctx context.Context) (irqs []string) {
		for file, list := range framework.Must(s.hostSettings(ctx)) {
			if strings.HasSuffix(file, "smp_affinity_list") && !framework.Must(cpuset.Parse(list)).Intersection(numaCPUs["1"]).IsEmpty() {
				irqs = append(irqs, "IRQ "+strings.Split(file, "/")[3])
			}
		}
		return irqs
	}
	// irqsReported lists the IRQs in the plugins' log, as often as they are there.
	irqsReported := func(ctx context.Context) []string {
		log := framework.Must(s.Shell(ctx, "kubectl --namespace kube-system logs "+s.pluginsPod(ctx).Name))
		GinkgoWriter.Print(log)
		return regexp.MustCompile(`IRQ \d+`).FindAllString(log, -1)
	}

	BeforeAll(func(ctx context.Context) {
		// The light node's interrupts are those of the machine that runs the specs.
		framework.Must(s.Shell(ctx, `helm upgrade resource-plugins deploy/chart --namespace kube-system --reuse-values --set 'nodeSelector.kubernetes\.io/hostname=worker'; `+rollOut))
		s.pluginsPod(ctx)
		s.onWorker(ctx, "systemctl start user.slice")
		s.follow(ctx, "isolation.md", "Turning it on")
		Expect(s.pluginsPod(ctx).Spec.Containers[0].SecurityContext.Capabilities).To(Equal(&v1.Capabilities{Drop: []v1.Capability{"ALL"}}))
	})
	BeforeEach(func(ctx context.Context) {
		Eventually(ctx, func() (_ map[string]string, err error) {
			before, err = s.hostSettings(ctx)
			return before, err
		}).Should(And(HaveKeyWithValue(defaultIRQMask, "ffff"), HaveKeyWithValue(workqueueMask, "ffff"), HaveKeyWithValue("AllowedCPUs", ""), HaveKeyWithValue(latencyFile(9), "0")))
	})

	It("has the host leave before the owner starts, and come back as CPUs are released", func(ctx context.Context) {
		By("putting a device's IRQ on one of the CPUs")
		device := irqFile(strings.TrimSpace(s.onWorker(ctx, `grep 'virtio.*-config' /proc/interrupts | head -n 1 | cut -d : -f 1`)))
		s.onWorker(ctx, "echo 9 >"+device)
		before[device] = "9"

		owner := runOwner(ctx)
		Eventually(ctx, func() (string, error) { return s.mainOf(ctx, owner).ReadFile(ctx, "/tmp/host") }).Should(Equal(hostAtBirth))
		s.onWorker(ctx, "systemctl daemon-reload")
		Expect(s.hostSettings(ctx)).To(And(isolated, HaveKeyWithValue(device, "0-7")))

		Expect(s.follow(ctx, "isolation.md", "Seeing what is left")).To(And(
			MatchRegexp(`(?m)^Owner +default/owner/main +8-15 +running`), MatchRegexp(`(?m)^KernelThread +ksoftirqd/9 +9 `),
			MatchRegexp(`: containers 0, pause containers [1-9]\d*, processes 0,`)))
		unmoved := irqsLeft(ctx)
		Expect(unmoved).To(ContainElement("IRQ 0"), "the timer's")

		By("shrinking the owner")
		s.worker.Resize(ctx, owner, "cpu=2")
		rest := numaCPUs["0"].Union(numaCPUs["1"].Difference(s.expectPinned(ctx, owner, 2)))
		Eventually(ctx, s.hostSettings).Should(HaveKeyWithValue(systemCPUs, rest.String()))

		s.worker.DeletePods(ctx, owner)
		Eventually(ctx, s.hostSettings).Should(Equal(before))
		Expect(irqsReported(ctx)).To(ConsistOf(unmoved))
	})

	It("has audit fail for a container that systemd puts on an exclusive CPU", func(ctx context.Context) {
		shared := framework.Pod("shared")
		shared.Spec.RuntimeClassName = new(testbed.CurrentRunc)
		scope := "cri-containerd-" + s.mainOf(ctx, s.worker.RunPod(ctx, shared)).ID + ".scope"
		runOwner(ctx)
		// The kubelet repairs it, so it is widened anew for each try.
		Eventually(ctx, func() string {
			return s.onWorker(ctx, "systemctl set-property --runtime "+scope+" AllowedCPUs=0-9; resourcectl audit || echo status $?")
		}).Should(And(MatchRegexp(`(?m)^Container +default/shared/main +8-9 `), HaveSuffix("status 1\n")))
	})

	It("refuses a pod whose latency limit has no unit", func(ctx context.Context) {
		pod := pinnedPod("refused", 1)
		pod.Annotations[latencyAnnotation] = "20"
		Expect(s.worker.WaitFailed(ctx, s.worker.CreatePod(ctx, pod)).Message).To(ContainSubstring(latencyAnnotation + `: bad value "20": this node allows whole microseconds with a unit, from 0us to 1s`))
	})

	It("has irqbalance avoid the CPUs, also after it restarts", func(ctx context.Context) {
		s.onWorker(ctx, `printf 'IRQBALANCE_ARGS=--interval=2\nIRQBALANCE_BANNED_CPULIST=1\n' >/etc/default/irqbalance; systemctl start irqbalance`)
		DeferCleanup(func(ctx context.Context) { s.onWorker(ctx, "systemctl stop irqbalance") })
		Eventually(ctx, s.irqbalanceBan).Should(Equal("00000002"))
		owner := runOwner(ctx)
		Eventually(ctx, s.irqbalanceBan).Should(Equal("0000ff02"))
		s.onWorker(ctx, "systemctl restart irqbalance")
		Eventually(ctx, s.irqbalanceBan).Should(Equal("0000ff02"))
		unmovable := irqsReported(ctx)
		Eventually(ctx, irqsLeft).Should(ConsistOf(unmovable))
		Consistently(ctx, irqsLeft).WithTimeout(10 * time.Second).Should(ConsistOf(unmovable))

		s.worker.DeletePods(ctx, owner)
		Eventually(ctx, s.irqbalanceBan).Should(Equal("00000002"))
	})

	It("keeps the host off through a rolling update and a crash, and then puts it back", func(ctx context.Context) {
		// systemd writes this file whenever the property is set.
		const lastSet = "stat --format=%y /run/systemd/system.control/system.slice.d/50-AllowedCPUs.conf"
		owner, old := runOwner(ctx), s.pluginsPod(ctx)
		Eventually(ctx, s.hostSettings).Should(isolated)
		set := s.onWorker(ctx, lastSet)

		framework.Must(s.Shell(ctx, strings.Replace(rollOut, "status", "restart", 1)+"; "+rollOut))
		next := s.pluginsPod(ctx)
		Expect(next.UID).NotTo(Equal(old.UID))
		Expect(s.worker.RunningContainer(ctx, next, "numa-plugins").Kill(ctx)).To(Succeed())
		Expect(s.hostSettings(ctx)).To(isolated)
		Expect(s.onWorker(ctx, lastSet)).To(Equal(set))

		s.worker.DeletePods(ctx, owner)
		Eventually(ctx, s.hostSettings).Should(Equal(before))
	})

	It("has the host leave again before the owner starts after a reboot", Label("reboot"), func(ctx context.Context) {
		owner := runOwner(ctx)
		first := s.mainOf(ctx, owner).ID
		s.follow(ctx, "vendors.md", "Rebooting")
		again := s.mainOf(ctx, owner)
		Expect(again.ID).NotTo(Equal(first))
		Eventually(ctx, func() (string, error) { return again.ReadFile(ctx, "/tmp/host") }).Should(Equal(hostAtBirth))
		s.onWorker(ctx, "systemctl start user.slice")
		Eventually(ctx, s.hostSettings).Should(isolated)
	})

	It("puts the host back under a running pod when it is turned off, and when the chart is uninstalled", func(ctx context.Context) {
		runOwner(ctx)
		Eventually(ctx, s.hostSettings).Should(isolated)
		s.follow(ctx, "isolation.md", "Turning it off")
		Expect(s.pluginsPod(ctx).Spec.Volumes).NotTo(ContainElement(HaveField("Name", HavePrefix("host-"))))
		Expect(s.hostSettings(ctx)).To(Equal(before))

		s.follow(ctx, "isolation.md", "Turning it on")
		Eventually(ctx, s.hostSettings).Should(isolated)
		framework.Must(s.Shell(ctx, "helm uninstall resource-plugins --namespace kube-system --cascade foreground --wait"))
		Eventually(ctx, s.hostSettings).Should(Equal(before))
	})

	It("has no procedure that no spec follows", func() {
		for _, step := range framework.Must(manual.Find(s.Checkout(), "isolation.md", manual.Block.IsStep)) {
			Expect(s.followed).To(HaveKey(step.Section))
		}
	})
}
