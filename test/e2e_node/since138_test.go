//go:build e2e

package e2enode

import (
	"context"
	"encoding/json"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// since138 marks the specs of what Kubernetes 1.38 has added.
var since138 = Label("1.38")

func skipBefore138(ctx context.Context, n *framework.Node) {
	GinkgoHelper()
	if !n.KubeletAtLeast(ctx, "1.38") {
		Skip("Kubernetes has this only from 1.38")
	}
}

// patchPod sends a strategic merge patch, which can hold fields that our client's types lack.
func patchPod(ctx context.Context, n *framework.Node, pod *v1.Pod, subresource string, patch map[string]any) error {
	_, err := n.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, framework.Must(json.Marshal(patch)), metav1.PatchOptions{}, subresource)
	return err
}

var _ = Describe("From Kubernetes 1.38 on,", since138, func() {
	const main = framework.Main
	var n *framework.Node
	BeforeEach(func(ctx context.Context) {
		n = framework.StartNode(ctx, testbed.Options{DeferKubelet: true, Kubelet: testbed.Kubelet{Config: quickConfig(topologyPolicy("restricted"))}})
		skipBefore138(ctx, n)
	})

	It("a container joins a running pod on a CPU of its own, which comes back when it has left", func(ctx context.Context) {
		n.Kubelet.FeatureGates = map[string]bool{"DynamicContainers": true}
		Expect(n.StartKubelet(ctx)).To(Succeed())
		n.StartNUMAPlugins(ctx, reserveCPU0)
		pod := n.RunPod(ctx, framework.Pod("growing", "cpu=100m", "memory=32Mi"))
		first := mainOf(ctx, n, pod)
		containers := func(change any) map[string]any {
			return map[string]any{"spec": map[string]any{"containers": []any{change}}}
		}

		// The patch names the order, or the new container would become the first, and so the main one.
		adding := containers(framework.Container("extra", "cpu=1", "memory=32Mi"))
		adding["spec"].(map[string]any)["$setElementOrder/containers"] = []map[string]string{{"name": main}, {"name": "extra"}}
		Eventually(ctx, func() error { return patchPod(ctx, n, pod, "dynamic", adding) }).Should(Succeed())
		own := n.Birth(ctx, pod, "extra").CPUs
		Expect(own).To(MatchRegexp(`^\d+$`))
		holdsOwn := WithTransform(func(cpus string) bool { return cpusetOf(own).IsSubsetOf(cpusetOf(cpus)) }, BeTrue())
		Eventually(ctx, first.CPUs).ShouldNot(holdsOwn)

		Eventually(ctx, func() error {
			return patchPod(ctx, n, pod, "dynamic", containers(map[string]string{"name": "extra", "$patch": "delete"}))
		}).Should(Succeed())
		Eventually(ctx, first.CPUs).Should(holdsOwn)
		Expect(n.Container(ctx, pod.UID, "extra")).Error().To(MatchError(ContainSubstring("0 running containers")))
		Expect(n.Birth(ctx, n.RunPod(ctx, framework.Pod("next", "cpu=1", "memory=32Mi")), main).CPUs).To(Equal(own))
		Expect(mainOf(ctx, n, pod).ID).To(Equal(first.ID))
	})

	It("a plugin is asked for the memory that a claim adds to a container's limit", func(ctx context.Context) {
		n.Kubelet.FeatureGates = map[string]bool{"DRANodeAllocatableResources": true}
		Expect(n.StartKubelet(ctx)).To(Succeed())
		framework.Must(n.StartProgram(ctx, "device-drivers", "dra", "--kubeconfig="+testbed.KubeconfigPath, "--node-name="+n.Name))
		plugin := n.StartPlugin(ctx, scripted.Script{Resource: "memory"})
		pod, _ := createPodWithClaim(ctx, n, framework.Pod("claiming", "memory=64Mi"), "unit-0", func(pod *v1.Pod) {
			extra := func(container string) map[string]any {
				return map[string]any{"containerName": container, "requests": map[string]string{"memory": "32Mi"}, "limits": map[string]string{"memory": "32Mi"}}
			}
			Expect(patchPod(ctx, n, pod, "status", map[string]any{"status": map[string]any{"extraNodeAllocatableResources": []any{extra(""), extra(main)}}})).To(Succeed())
		})
		Expect(mainOf(ctx, n, pod).Limits(ctx)).To(HaveField("Memory", BeEquivalentTo(96<<20)))
		Expect(plugin.Holdings(ctx)).To(ConsistOf(HaveField("Request", BeEquivalentTo(96<<20))))
	})

	It("the numeric policy refuses a NUMA allocation strategy", func(ctx context.Context) {
		n.Kubelet = testbed.Kubelet{Config: quickConfig(topologyPolicy("numeric"), allocationStrategy("most-allocated"))}
		Expect(n.StartKubelet(ctx)).To(MatchError(ContainSubstring("the numeric policy has no numa-allocation-strategy")))
	})
})

func allocationStrategy(strategy string) kubeletConfig {
	return kubeletConfig{
		"featureGates":                 map[string]bool{testbed.FeatureGate: true, "TopologyManagerPolicyAlphaOptions": true},
		"topologyManagerPolicyOptions": map[string]string{"numa-allocation-strategy": strategy},
	}
}

// since138GuestSpecs runs after the bundled plugins have once registered.
func since138GuestSpecs(node **framework.Node) {
	var n *framework.Node
	BeforeAll(func(ctx context.Context) {
		n = *node
		skipBefore138(ctx, n)
		DeferCleanup(n.StartNUMAPlugins(ctx, "{}").Stop)
	})

	DescribeTable("plugins' hints are scored", func(ctx context.Context, strategy, wantedNode string, busyNode uint64) {
		reconfigureGuest(ctx, n, topologyPolicy("single-numa-node"), allocationStrategy(strategy))
		// Without scores, the topology manager would choose node 0.
		widgets := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Hints: []*api.TopologyHint{preferredHint(busyNode)}})
		DeferCleanup(widgets.Stop)
		n.WaitForPlugins(ctx, "cpu", "memory")
		busy := n.RunPod(ctx, framework.Pod("busy", "cpu=2", "memory=256Mi", oneWidget))
		Expect(n.Birth(ctx, busy, framework.Main).MemoryNodes).To(Equal(fmt.Sprint(busyNode)))
		next := n.RunPod(ctx, framework.Pod("next", "cpu=1", "memory=64Mi"))
		Expect(n.Birth(ctx, next, framework.Main).MemoryNodes).To(Equal(wantedNode))
		n.DeleteAllPods(ctx)
	},
		Entry("for most-allocated", "most-allocated", "1", uint64(1)),
		Entry("for least-allocated", "least-allocated", "1", uint64(0)),
	)

	It("the static CPU manager's resize goes through beside the plugins", func(ctx context.Context) {
		switchManagers(ctx, n, staticCPUManager, kubeletConfig{"featureGates": map[string]bool{testbed.FeatureGate: true, "InPlacePodVerticalScalingExclusiveCPUs": true}})
		DeferCleanup(func(ctx context.Context) { switchManagers(ctx, n) })
		pod := n.RunPod(ctx, framework.Pod("static", "cpu=1", "memory=64Mi"))
		n.Resize(ctx, pod, "cpu=2", "memory=96Mi")
		Eventually(ctx, n.CPUs(pod, framework.Main)).Should(WithTransform(func(cpus string) int { return cpusetOf(cpus).Size() }, Equal(2)))
		Eventually(ctx, listed(n, "memory")).Should(HaveKeyWithValue("static/main", float64(96<<20)))
		n.DeleteAllPods(ctx)
	})

	It("a plugin's swap limit replaces the pod's own", func(ctx context.Context) {
		framework.Must(n.Run(ctx, "sh", "-c", "dd if=/dev/zero of=/swap bs=1M count=64 && mkswap /swap && swapon /swap"))
		DeferCleanup(func(ctx context.Context) { framework.Must(n.Run(ctx, "swapoff", "/swap")) })
		reconfigureGuest(ctx, n, kubeletConfig{
			"featureGates": map[string]bool{testbed.FeatureGate: true, "WorkloadControlledSwap": true},
			"memorySwap":   map[string]string{"swapBehavior": "WorkloadControlledSwap"},
		})
		plugin := n.StartPlugin(ctx, setting(widgetResource, api.PropertyMemorySwapLimitInBytes, fmt.Sprint(72<<20)))
		DeferCleanup(plugin.Stop)
		swapping := func(name string, resources ...string) *testbed.Container {
			pod := framework.Pod(name, append(resources, "memory=64Mi")...)
			pod.Spec.Containers[0].Resources.Limits["swap"] = framework.Resources("swap=32Mi").Limits["swap"]
			return mainOf(ctx, n, n.RunPod(ctx, pod))
		}
		Expect(swapping("own").Limits(ctx)).To(HaveField("MemoryAndSwap", BeEquivalentTo(96<<20)))
		Expect(swapping("shaped", oneWidget).Limits(ctx)).To(HaveField("MemoryAndSwap", BeEquivalentTo(72<<20)))
		n.DeleteAllPods(ctx)
	})
}
