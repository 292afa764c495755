//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// pluginGate is the file that the plugins' pod waits for. A boot removes it.
const pluginGate = "/run/gate/open"

var guestCPUsByNode = map[string]cpuset.CPUSet{"0": cpuset.New(0, 1, 2, 3), "1": cpuset.New(4, 5, 6, 7)}

func bundledGuestSpecs(node **framework.Node) {
	var n *framework.Node
	singleNode := topologyPolicy("single-numa-node")
	openGate := func(ctx context.Context) {
		GinkgoHelper()
		Expect(n.WriteFile(ctx, pluginGate, nil)).To(Succeed())
		n.WaitForPlugins(ctx, "cpu", "memory")
	}
	BeforeAll(func(ctx context.Context) {
		n = *node
		Expect(n.CreateNamespace(ctx, metav1.NamespaceSystem)).To(Succeed())
		pod := n.CreatePod(ctx, gatedPluginPod(n.Name, framework.Must(n.ImportProgram(ctx, "numa-plugins"))))
		DeferCleanup(func(ctx context.Context) error {
			return n.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		})
		openGate(ctx)
	})
	configure := func(ctx context.Context, settings ...kubeletConfig) {
		GinkgoHelper()
		reconfigureGuest(ctx, n, settings...)
		n.WaitForPlugins(ctx, "cpu", "memory")
	}
	dedicated := func(name string, cpus int) v1.Container {
		return framework.Container(name, fmt.Sprint("cpu=", cpus), "memory=64Mi")
	}
	// expectPinned checks what a container was born with, and returns its CPUs and NUMA node.
	expectPinned := func(ctx context.Context, pod *v1.Pod, name string, count int) (cpuset.CPUSet, string) {
		GinkgoHelper()
		n.RunningContainer(ctx, pod, name)
		birth := n.Birth(ctx, pod, name)
		cpus := cpusetOf(birth.CPUs)
		Expect(cpus.Size()).To(Equal(count), "%s was born with %+v", pod.Name, birth)
		Expect(cpus.IsSubsetOf(guestCPUsByNode[birth.MemoryNodes])).To(BeTrue(), "%s was born with %+v", pod.Name, birth)
		return cpus, birth.MemoryNodes
	}
	everyCPU := guestCPUsByNode["0"].Union(guestCPUsByNode["1"])

	It("pin CPUs and memory to one NUMA node from the first instruction, and keep others off", func(ctx context.Context) {
		configure(ctx, singleNode)
		shared := n.CreatePod(ctx, framework.Pod("shared"))
		Expect(n.Birth(ctx, shared, framework.Main)).To(Equal(framework.Placement{CPUs: "0-7", MemoryNodes: "0-1"}))
		expectFailure(ctx, n, n.CreatePod(ctx, framework.PodOf("too-wide", dedicated(framework.Main, 5))), "TopologyAffinityError", "cpu")

		// CPU 0 is reserved, so these two fit only one way.
		large := n.CreatePod(ctx, framework.PodOf("large", dedicated(framework.Main, 4)))
		largeCPUs, largeNode := expectPinned(ctx, large, framework.Main, 4)
		smallCPUs, smallNode := expectPinned(ctx, n.CreatePod(ctx, framework.PodOf("small", dedicated(framework.Main, 2))), framework.Main, 2)
		Expect([]string{largeNode, smallNode, smallCPUs.String()}).To(Equal([]string{"1", "0", "2-3"}))
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal("0-1"))
		Expect(mainOf(ctx, n, large).Limits(ctx)).To(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))

		onNode1 := func(resource string, quantity float64) OmegaMatcher {
			return ContainElement(And(HaveField("ResourceName", resource), HaveField("TopologyAwareQuantityList",
				ConsistOf(And(HaveField("Node", uint64(1)), HaveField("ResourceValue", quantity))))))
		}
		Expect(framework.Must(n.PodResources.Get(ctx, n.Namespace, "large")).Containers[0].Resources).To(And(onNode1("cpu", 4), onNode1("memory", 64<<20)))

		n.DeletePods(ctx, large)
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal(largeCPUs.Union(cpuset.New(0, 1)).String()))
	})

	It("resize a pinned container within its NUMA node", func(ctx context.Context) {
		configure(ctx, singleNode)
		pod := n.RunPod(ctx, framework.PodOf("resized", dedicated(framework.Main, 2)))
		_, home := expectPinned(ctx, pod, framework.Main, 2)
		container := mainOf(ctx, n, pod)
		onHomeNode := func(count int) OmegaMatcher {
			return Satisfy(func(list string) bool {
				return cpusetOf(list).Size() == count && cpusetOf(list).IsSubsetOf(guestCPUsByNode[home])
			})
		}
		for _, count := range []int{3, 1} {
			n.Resize(ctx, pod, fmt.Sprint("cpu=", count), "memory=64Mi")
			Eventually(ctx, container.CPUs).Should(onHomeNode(count))
			Eventually(ctx, func() string {
				return framework.Must(n.GetPod(ctx, pod)).Status.ContainerStatuses[0].AllocatedResources.Cpu().String()
			}).Should(Equal(strconv.Itoa(count)))
			Eventually(ctx, resizeConditions(n, pod)).Should(BeEmpty())
			Eventually(ctx, container.Limits).Should(HaveField("CPUQuota", BeEquivalentTo(testbed.Unlimited)))
		}

		n.Resize(ctx, pod, "cpu=5", "memory=64Mi")
		Eventually(ctx, resizeConditions(n, pod)).Should(HavePrefix("Deferred"))
		Expect(container.CPUs(ctx)).To(onHomeNode(1))
		Expect(container.MemoryNodes(ctx)).To(Equal(home))
	})

	It("put a pod's containers on the one node that fits their sum, in pod scope", func(ctx context.Context) {
		configure(ctx, singleNode, topologyScope("pod"))
		// Each container would fit on a node of its own.
		tooBig := n.CreatePod(ctx, framework.PodOf("too-big", dedicated(framework.Main, 3), dedicated("helper", 2)))
		expectFailure(ctx, n, tooBig, "TopologyAffinityError", "cpu")

		pod := framework.PodOf("together", dedicated(framework.Main, 2))
		pod.Spec.InitContainers = []v1.Container{framework.Sidecar("proxy", "cpu=2", "memory=64Mi")}
		pod = n.CreatePod(ctx, pod)
		proxyCPUs, _ := expectPinned(ctx, pod, "proxy", 2)
		mainCPUs, _ := expectPinned(ctx, pod, framework.Main, 2)
		Expect(mainCPUs.Union(proxyCPUs).String()).To(Equal("4-7"))
	})

	It("lose and unpin no pod when they start 30 s late after a reboot", Label("reboot"), func(ctx context.Context) {
		shared := n.CreatePod(ctx, framework.Pod("shared"))
		old := n.RunPod(ctx, framework.PodOf("old", dedicated(framework.Main, 2)))
		oldCPUs, _ := expectPinned(ctx, old, framework.Main, 2)
		n.WaitRunning(ctx, shared)

		Expect(n.Reboot(ctx)).To(Succeed())
		fresh := n.CreatePod(ctx, framework.PodOf("fresh", dedicated(framework.Main, 2)))
		Consistently(ctx, func(g Gomega) {
			for _, pod := range []*v1.Pod{shared, old, fresh} {
				g.Expect(n.Phase(pod)(ctx)).NotTo(Equal(v1.PodFailed))
				g.Expect(n.Container(ctx, pod.UID, framework.Main)).Error().To(MatchError(ContainSubstring("0 running containers")))
			}
		}, 30*time.Second, time.Second).Should(Succeed())

		openGate(ctx)
		sameCPUs, _ := expectPinned(ctx, old, framework.Main, 2)
		Expect(sameCPUs.String()).To(Equal(oldCPUs.String()))
		freshCPUs, _ := expectPinned(ctx, fresh, framework.Main, 2)
		Expect(freshCPUs.Intersection(oldCPUs).List()).To(BeEmpty())
		Eventually(ctx, n.CPUs(shared, framework.Main)).Should(Equal(everyCPU.Difference(oldCPUs).Difference(freshCPUs).String()))
	})

	It("agree with the kubelet after a power cut while pods are being admitted", Label("reboot"), func(ctx context.Context) {
		// A third plugin, slow to answer, keeps an admission open for the cut.
		const resource = "example.com/slot"
		slots := n.StartPlugin(ctx, scripted.Script{Resource: resource, Pool: []int{1, 2, 3},
			Faults: []scripted.Fault{{Method: scripted.Allocate, Delay: 1500 * time.Millisecond}}})
		pods := map[string]*v1.Pod{}
		for _, name := range []string{"a", "b", "c"} {
			pods[name] = n.CreatePod(ctx, framework.Pod(name, "cpu=1", "memory=64Mi", resource+"=1"))
		}
		var held []scripted.Holding
		Eventually(ctx, func() int {
			held = framework.Must(slots.Holdings(ctx))
			return len(held)
		}).WithPolling(200 * time.Millisecond).Should(BeNumerically(">=", 2))
		// The pod that was granted last never comes back, so its grants must be released.
		gone := pods[held[len(held)-1].Pod]
		delete(pods, gone.Name)
		Expect(n.PowerCut(ctx)).To(Succeed())
		Expect(checkpointedPods(n)(ctx)).To(ContainElement(gone.Name))
		n.DeletePods(ctx, gone)

		slots.SetFaults(ctx)
		slots.Launch(ctx)
		openGate(ctx)
		taken, holders := cpuset.New(), []string{}
		for name, pod := range pods {
			cpus, _ := expectPinned(ctx, pod, framework.Main, 1)
			taken, holders = taken.Union(cpus), append(holders, name+"/main")
		}
		Expect(taken.Size()).To(Equal(len(pods)))
		Eventually(ctx, slots.Holders).Should(ConsistOf(holders))
		for _, holding := range framework.Must(slots.Holdings(ctx)) {
			Expect(mainOf(ctx, n, pods[holding.Pod]).Env(ctx)).To(HaveKeyWithValue(scripted.GrantedEnv, strconv.Itoa(holding.IDs[0])))
		}
		Eventually(ctx, n.CPUs(n.CreatePod(ctx, framework.Pod("shared")), framework.Main)).Should(Equal(everyCPU.Difference(taken).String()))
		Expect(n.NodeEvents("ResourceCheckpointSetAside")(ctx)).To(BeEmpty())
	})
}

// gatedPluginPod runs the bundled plugins once pluginGate exists.
func gatedPluginPod(name, image string) *v1.Pod {
	pod := framework.PodOf(name, v1.Container{Name: "plugins", Image: image, ImagePullPolicy: v1.PullNever, Args: []string{"--verbose"}})
	pod.Namespace = metav1.NamespaceSystem
	pod.Spec.PriorityClassName = "system-node-critical"
	pod.Spec.InitContainers = []v1.Container{framework.Script("gate", "until [ -e "+pluginGate+" ]; do sleep 1; done")}
	mount := func(container *v1.Container, volume, dir string) {
		container.VolumeMounts = append(container.VolumeMounts, v1.VolumeMount{Name: volume, MountPath: dir})
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: volume, VolumeSource: v1.VolumeSource{
			HostPath: &v1.HostPathVolumeSource{Path: dir, Type: new(v1.HostPathDirectoryOrCreate)},
		}})
	}
	mount(&pod.Spec.InitContainers[0], "gate", path.Dir(pluginGate))
	mount(&pod.Spec.Containers[0], "registry", testbed.KubeletRoot+"/plugins_registry")
	mount(&pod.Spec.Containers[0], "state", testbed.KubeletRoot+"/plugins/numa-plugins")
	return pod
}
