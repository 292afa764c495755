//go:build e2e

package e2enode

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	podresources "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var soakTime = flag.Duration("soak-time", 10*time.Minute, "how long the soak spec churns pods")

var _ = It("Pods churn while the kubelet and plugins are killed", Label("soak"), func(ctx context.Context) {
	const maxPods = 12
	random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
	n := startQuickNode(ctx, topologyPolicy("single-numa-node"))
	s := &soak{n: n, bundled: n.StartNUMAPlugins(ctx, reserveCPU0), settings: reserveCPU0}
	// There are fewer slots than pods, so some are refused and leaks would show.
	s.slots = n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Poll: true, Pool: cpusetOf("1-8").List()})

	actions := []struct {
		name   string
		weight int
		run    func()
	}{
		{"create a pod", 8, func() {
			if len(s.pods) < maxPods {
				s.create(ctx, random.IntN(4) == 0)
			}
		}},
		{"delete a pod", 5, func() {
			if len(s.pods) > 0 {
				s.delete(ctx, random.IntN(len(s.pods)), random.IntN(3) == 0)
			}
		}},
		{"kill a container", 2, func() {
			if len(s.pods) == 0 {
				return
			}
			if container, err := n.Container(ctx, s.pods[random.IntN(len(s.pods))].UID, framework.Main); err == nil {
				_ = container.Kill(ctx) // It may have just stopped.
			}
		}},
		{"resize a pod", 3, func() {
			if len(s.pods) > 0 {
				s.resize(ctx, s.pods[random.IntN(len(s.pods))], random.IntN(2) == 0)
			}
		}},
		{"lose the bundled plugins' state", 1, func() { s.loseState(ctx, random.IntN(2) == 0) }},
		{"reserve the other CPU", 1, func() {
			s.settings = fmt.Sprintf(`cpu: {reservedCPUs: "%d"}`, random.IntN(2))
			s.toggleBundled(ctx)
		}},
		{"kill the kubelet", 1, func() { n.RestartKubelet(ctx) }},
		{"kill or start the bundled plugins", 2, func() { s.toggleBundled(ctx) }},
		{"kill or start the scripted plugin", 2, func() { s.toggleSlots(ctx) }},
		{"slow or mend the scripted plugin", 1, func() {
			s.slots.SetFaults(ctx, scripted.Fault{Method: scripted.Allocate, Delay: time.Duration(random.IntN(2)) * 3 * time.Second})
		}},
	}
	var draws []int
	for i, action := range actions {
		draws = append(draws, slices.Repeat([]int{i}, action.weight)...)
	}

	counts := map[string]int{}
	for end := time.Now().Add(*soakTime); time.Now().Before(end); {
		for range 40 {
			action := actions[draws[random.IntN(len(draws))]]
			GinkgoWriter.Println(time.Now().Format("15:04:05.000"), action.name)
			counts[action.name]++
			action.run()
			time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
			s.checkSafety(ctx)
		}
		s.settle(ctx)
	}

	n.DeleteAllPods(ctx)
	Eventually(ctx, s.slots.Holders).Should(BeEmpty())
	Eventually(ctx, checkpointedPods(n)).Should(BeEmpty())
	n.RunPod(ctx, framework.Pod("last", "cpu=1", "memory=32Mi"))
	AddReportEntry("Soak", fmt.Sprintf("%d pods, %d of them refused; actions: %v", s.created, s.refused, counts))
})

// soak is the state of the soak spec.
type soak struct {
	n                *framework.Node
	bundled          *testbed.Process
	settings         string
	slots            *framework.Plugin
	pods             []*v1.Pod
	created, refused int
}

func hasExited(process *testbed.Process) bool {
	select {
	case <-process.Exited():
		return true
	default:
		return false
	}
}

func (s *soak) toggleBundled(ctx context.Context) {
	if hasExited(s.bundled) {
		s.bundled = s.n.StartNUMAPlugins(ctx, s.settings)
	} else {
		Expect(s.bundled.Kill(ctx)).To(Succeed())
	}
}

func (s *soak) toggleSlots(ctx context.Context) {
	if hasExited(s.slots.Process) {
		s.slots.Launch(ctx)
	} else {
		Expect(s.slots.Process.Kill(ctx)).To(Succeed())
	}
}

func (s *soak) create(ctx context.Context, dedicated bool) {
	s.created++
	s.pods = append(s.pods, s.n.CreatePod(ctx, framework.Pod("pod-"+strconv.Itoa(s.created), soakResources(dedicated)...)))
}

func soakResources(dedicated bool) []string {
	if dedicated {
		return []string{"cpu=1", "memory=32Mi", oneWidget}
	}
	return []string{"cpu=100m", "memory=32Mi", oneWidget}
}

func (s *soak) resize(ctx context.Context, pod *v1.Pod, dedicated bool) {
	if framework.Must(s.n.Phase(pod)(ctx)) == v1.PodRunning {
		s.n.Resize(ctx, pod, soakResources(dedicated)...)
	}
}

// loseState deletes the state, or only its last record.
func (s *soak) loseState(ctx context.Context, all bool) {
	const file = testbed.KubeletRoot + "/plugins/numa-plugins/state"
	if !hasExited(s.bundled) {
		s.toggleBundled(ctx)
	}
	if data, err := s.n.ReadFile(ctx, file); all || err != nil || len(data) < 10 {
		framework.Must(s.n.Run(ctx, "rm", "-f", file))
	} else {
		Expect(s.n.WriteFile(ctx, file, data[:len(data)-10])).To(Succeed())
	}
	s.toggleBundled(ctx)
}

// delete does not wait, so that releases overlap with what follows.
func (s *soak) delete(ctx context.Context, index int, force bool) {
	s.checkRefusal(framework.Must(s.n.GetPod(ctx, s.pods[index])))
	var options metav1.DeleteOptions
	if force {
		options.GracePeriodSeconds = new(int64(0))
	}
	Expect(s.n.Client.CoreV1().Pods(s.n.Namespace).Delete(ctx, s.pods[index].Name, options)).To(Succeed())
	s.pods = slices.Delete(s.pods, index, index+1)
}

// checkRefusal allows a pod to fail only for lack of room, and before it has run.
func (s *soak) checkRefusal(pod *v1.Pod) {
	if pod.Status.Phase != v1.PodFailed {
		return
	}
	s.refused++
	Expect(pod.Status.Reason).To(BeElementOf("ResourcePluginRefused", "TopologyAffinityError", "OutOfcpu"), "%s: %s", pod.Name, pod.Status.Message)
	for _, container := range pod.Status.ContainerStatuses {
		Expect(container.ContainerID).To(BeEmpty(), "%s failed after it had run: %s", pod.Name, pod.Status.Message)
	}
}

// checkSafety checks what must hold at every moment. It looks at all running
// containers, those of deleted pods included.
func (s *soak) checkSafety(ctx context.Context) {
	list := framework.Must(s.n.Runtime.ListContainers(ctx, &cri.ListContainersRequest{}))
	// Read first, so that a container seen running later was running then too.
	holdings := framework.Must(s.slots.Holdings(ctx))
	owners, pinned, running := map[string]string{}, map[string]string{}, map[string]*testbed.Container{}
	for _, listed := range list.Containers {
		if listed.State != cri.ContainerState_CONTAINER_RUNNING {
			continue
		}
		name := listed.Labels["io.kubernetes.pod.name"]
		container, err := s.n.Container(ctx, types.UID(listed.Labels["io.kubernetes.pod.uid"]), framework.Main)
		if err != nil || container.ID != listed.Id {
			continue
		}
		env, envErr := container.Env(ctx)
		// A process that has begun to end since has no environment.
		if envErr != nil || env["PATH"] == "" {
			continue
		}
		Expect(env).To(HaveKey(scripted.GrantedEnv), "%s runs without its grant", name)
		Expect(holdings).To(ContainElement(HaveField("Pod", name)), "%s runs, and was released", name)
		slot := env[scripted.GrantedEnv]
		Expect(owners).NotTo(HaveKey(slot), "%s has that slot too", name)
		owners[slot] = name
		if cpus, err := container.CPUs(ctx); err == nil && s.isPinned(ctx, container) {
			pinned[name] = cpus
		}
		running[name] = container
	}
	for owner, own := range pinned {
		for name, other := range running {
			// The owner is read again, in case it has been resized or has ended between the two reads.
			cpus, err := other.CPUs(ctx)
			if err == nil && name != owner && !cpusetOf(cpus).Intersection(cpusetOf(own)).IsEmpty() {
				Expect(s.stillOwns(ctx, owner, running[owner], own)).To(BeFalse(), "%s can run on %s, and %s is pinned to %s", name, cpus, owner, own)
			}
		}
	}
}

// isPinned goes by the kernel, in which only a container with exclusive CPUs has no quota.
func (s *soak) isPinned(ctx context.Context, container *testbed.Container) bool {
	limits, err := container.Limits(ctx)
	return err == nil && limits.CPUQuota == testbed.Unlimited
}

// stillOwns also asks the kubelet, since a container that is resized gets its quota a moment after its new CPUs.
func (s *soak) stillOwns(ctx context.Context, name string, container *testbed.Container, own string) bool {
	status := framework.Must(s.n.PodResources.Status(ctx))
	cpus, err := container.CPUs(ctx)
	return err == nil && cpus == own && s.isPinned(ctx, container) && slices.ContainsFunc(status.Pods, func(pod *podresources.PodStatus) bool {
		return pod.Name == name && len(pod.Containers) > 0 && pod.Containers[0].ExclusiveCpus == own
	})
}

// settle ends the faults, and waits until the kubelet, the plugins and the kernel agree.
func (s *soak) settle(ctx context.Context) {
	s.slots.SetFaults(ctx)
	if hasExited(s.bundled) {
		s.toggleBundled(ctx)
	}
	if hasExited(s.slots.Process) {
		s.toggleSlots(ctx)
	}
	Eventually(ctx, func(g Gomega) {
		var names, holders []string
		dedicated, shared := cpuset.New(), cpuset.New()
		for _, pod := range s.pods {
			current := framework.Must(s.n.GetPod(ctx, pod))
			if current.Status.Phase == v1.PodFailed {
				continue
			}
			cpus, err := s.n.CPUs(pod, framework.Main)(ctx)
			g.Expect(err).NotTo(HaveOccurred(), pod.Name)
			g.Expect(current.Status.Conditions).NotTo(ContainElement(HaveField("Type", v1.PodResizeInProgress)), pod.Name)
			g.Expect(current.Status.ContainerStatuses).To(HaveLen(1))
			allocated := current.Status.ContainerStatuses[0].AllocatedResources.Cpu().MilliValue()
			g.Expect(s.isPinned(ctx, mainOf(ctx, s.n, pod))).To(Equal(allocated == 1000), "%s has %dm", pod.Name, allocated)
			if allocated == 1000 {
				g.Expect(cpusetOf(cpus).Size()).To(Equal(1), "%s runs unpinned", pod.Name)
				g.Expect(dedicated.Intersection(cpusetOf(cpus)).List()).To(BeEmpty(), "%s has another's CPU", pod.Name)
				dedicated = dedicated.Union(cpusetOf(cpus))
			} else {
				shared = shared.Union(cpusetOf(cpus))
			}
			names, holders = append(names, pod.Name), append(holders, pod.Name+"/main")
		}
		g.Expect(dedicated.Intersection(shared).List()).To(BeEmpty(), "shared containers on dedicated CPUs")
		g.Expect(s.n.Run(ctx, "resourcectl", "audit")).Error().NotTo(HaveOccurred())
		g.Expect(s.slots.Holders(ctx)).To(ConsistOf(holders))
		g.Expect(checkpointedPods(s.n)(ctx)).To(ConsistOf(names))
	}).Should(Succeed())
}
