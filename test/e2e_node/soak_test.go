//go:build e2e

package e2enode

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var soakTime = flag.Duration("soak-time", 10*time.Minute, "how long the soak spec churns pods")

var _ = It("Pods churn while the kubelet and plugins are killed", Label("soak"), func(ctx context.Context) {
	const maxPods = 12
	random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
	n := startQuickNode(ctx, topologyPolicy("single-numa-node"))
	s := &soak{n: n, bundled: n.StartNUMAPlugins(ctx, reserveCPU0)}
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
		s.bundled = s.n.StartNUMAPlugins(ctx, reserveCPU0)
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
	name, cpu := "shared-", "cpu=10m"
	if dedicated {
		name, cpu = "dedicated-", "cpu=1"
	}
	s.pods = append(s.pods, s.n.CreatePod(ctx, framework.Pod(name+strconv.Itoa(s.created), cpu, "memory=32Mi", oneWidget)))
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
	owners := map[string]string{}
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
		cpus, cpusErr := container.CPUs(ctx)
		// A process that has begun to end since has no environment.
		if envErr != nil || cpusErr != nil || env["PATH"] == "" {
			continue
		}
		Expect(env).To(HaveKey(scripted.GrantedEnv), "%s runs without its grant", name)
		Expect(holdings).To(ContainElement(HaveField("Pod", name)), "%s runs, and was released", name)
		exclusive := []string{"slot " + env[scripted.GrantedEnv]}
		if strings.HasPrefix(name, "dedicated-") {
			Expect(cpusetOf(cpus).Size()).To(Equal(1), "%s runs unpinned", name)
			exclusive = append(exclusive, "CPU "+cpus)
		}
		for _, thing := range exclusive {
			Expect(owners).NotTo(HaveKey(thing), "%s has it too", name)
			owners[thing] = name
		}
	}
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
			if framework.Must(s.n.Phase(pod)(ctx)) == v1.PodFailed {
				continue
			}
			cpus, err := s.n.CPUs(pod, framework.Main)(ctx)
			g.Expect(err).NotTo(HaveOccurred(), pod.Name)
			if strings.HasPrefix(pod.Name, "dedicated-") {
				dedicated = dedicated.Union(cpusetOf(cpus))
			} else {
				shared = shared.Union(cpusetOf(cpus))
			}
			names, holders = append(names, pod.Name), append(holders, pod.Name+"/main")
		}
		g.Expect(dedicated.Intersection(shared).List()).To(BeEmpty(), "shared containers on dedicated CPUs")
		g.Expect(s.slots.Holders(ctx)).To(ConsistOf(holders))
		g.Expect(checkpointedPods(s.n)(ctx)).To(ConsistOf(names))
	}).Should(Succeed())
}
