//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"reflect"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// A boot takes half a minute without KVM, so these specs share one guest.
var _ = Describe("On two sockets", framework.Guest, func() {
	var n *framework.Node
	BeforeAll(func(ctx context.Context) {
		n = framework.StartNode(ctx, testbed.Options{Kind: testbed.Guest, Kubelet: testbed.Kubelet{Config: guestConfig(topologyPolicy("none"))}})
	})
	AfterEach(func(ctx context.Context) { n.DeleteAllPods(ctx) })

	It("a plugin sets every property of a v2 cgroup", func(ctx context.Context) {
		expectEveryCgroupProperty(ctx, n, "1")
	})
	Describe("cgroup v2 files", func() { cgroupFileSpecs(&n) })
	Describe("the bundled disk plugin", func() { diskSpecs(&n) })
	It("a node in namespaces gets a v2 cgroup of its own, and removes it", func(ctx context.Context) {
		expectNamespacesOnCgroupV2(ctx, n)
	})
	It("a plugin gives a CPU that has come online under the kubelet, and none that has gone", func(ctx context.Context) {
		setOnline := func(state string) {
			framework.Must(n.Run(ctx, "sh", "-c", "echo "+state+" >/sys/devices/system/cpu/cpu7/online"))
		}
		setOnline("0")
		DeferCleanup(func(ctx context.Context) {
			framework.Must(n.Run(ctx, "sh", "-c", "echo 1 >/sys/devices/system/cpu/cpu7/online"))
		})
		if n.KubeletAtLeast(ctx, "1.38") {
			n.Kubelet.Config["featureGates"] = map[string]bool{testbed.FeatureGate: true, "InPlaceNodeResourceResize": true}
		}
		n.RestartKubelet(ctx)
		plugin := n.StartPlugin(ctx, pinning(7))
		setOnline("1")
		pod := n.RunPod(ctx, framework.Pod("late", oneCore))
		Expect(n.Birth(ctx, pod, framework.Main).CPUs).To(Equal("7"))

		n.DeletePods(ctx, pod)
		setOnline("0")
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("gone", oneCore)), "ResourcePluginInvalidAnswer", "none of 7 is online")
		Eventually(ctx, plugin.Holders).Should(BeEmpty())
		plugin.Stop(ctx)
	})
	Describe("two plugins' hints", func() { topologyPolicySpecs(&n) })
	Describe("the bundled plugins, run as a pod,", func() { bundledGuestSpecs(&n) })
	Describe("from Kubernetes 1.38 on,", since138, func() { since138GuestSpecs(&n) })
	It("pinned pods keep their CPUs and memory nodes from the static managers on, and through a loss of state", func(ctx context.Context) { keepThroughMigration(ctx, n) })
	Describe("the bundled NIC and huge page plugins", func() { nicAndHugePageSpecs(&n) })
	Describe("the bundled PCIe plugin", func() { pcieSpecs(&n) })
})

// guestConfig leaves the periods at their defaults, since emulated work is dear.
func guestConfig(settings ...kubeletConfig) kubeletConfig {
	return quickConfig(append(settings, kubeletConfig{"qosResourceManagerReconcilePeriod": "3s", "nodeStatusUpdateFrequency": "10s"})...)
}

// reconfigureGuest restarts the kubelet if the settings are new.
func reconfigureGuest(ctx context.Context, n *framework.Node, settings ...kubeletConfig) {
	GinkgoHelper()
	if config := guestConfig(settings...); !reflect.DeepEqual(config, n.Kubelet.Config) {
		n.Kubelet.Config = config
		n.RestartKubelet(ctx)
	}
}

// switchManagers restarts the kubelet without the state of its CPU and memory managers, with which it would refuse other policies.
func switchManagers(ctx context.Context, n *framework.Node, settings ...kubeletConfig) {
	GinkgoHelper()
	Expect(n.KillKubelet(ctx)).To(Succeed())
	framework.Must(n.Run(ctx, "rm", "-f", testbed.KubeletRoot+"/cpu_manager_state", testbed.KubeletRoot+"/memory_manager_state"))
	n.Kubelet.Config = guestConfig(settings...)
	Expect(n.StartKubelet(ctx)).To(Succeed())
}

func topologyPolicySpecs(node **framework.Node) {
	var (
		n              *framework.Node
		cores, widgets *framework.Plugin
	)
	BeforeAll(func(ctx context.Context) {
		n = *node
		wide := []*api.TopologyHint{preferredHint(0, 1)}
		cores = n.StartPlugin(ctx, scripted.Script{Resource: coreResource, Poll: true, BindMemory: true,
			Hints:    []*api.TopologyHint{preferredHint(0), preferredHint(1)},
			PodHints: map[string][]*api.TopologyHint{"wide": wide, "apart": {preferredHint(0)}},
		})
		widgets = n.StartPlugin(ctx, scripted.Script{Resource: widgetResource,
			Hints:    []*api.TopologyHint{preferredHint(1)},
			PodHints: map[string][]*api.TopologyHint{"wide": wide},
		})
	})
	AfterAll(func(ctx context.Context) {
		n.DeleteAllPods(ctx)
		cores.Stop(ctx)
		widgets.Stop(ctx)
	})

	const refused = "refused"
	// The plugins agree on node 1 for the pod "agreed", whose memory then shows the
	// merged hint. Both need both nodes for "wide", and want different ones for "apart".
	DescribeTable("are merged under the policy", func(ctx context.Context, policy, agreedMemory, wide, apart string) {
		reconfigureGuest(ctx, n, topologyPolicy(policy))
		n.WaitForPlugins(ctx, coreResource, widgetResource)
		agreed := n.CreatePod(ctx, framework.Pod("agreed", oneCore, oneWidget))
		for name, want := range map[string]string{"wide": wide, "apart": apart} {
			pod := framework.Pod(name, oneCore, oneWidget)
			if want == refused {
				pod = n.CreatePod(ctx, pod)
				expectFailure(ctx, n, pod, "TopologyAffinityError", widgetResource)
				Expect(cores.Calls(scripted.Allocate, pod)(ctx)).To(BeEmpty())
				continue
			}
			// Only the grant matters, and a missing volume saves starting the pod. A refused
			// pod gets none, since a refusal after admission shows only once that wait ends.
			pod.Spec.Volumes = []v1.Volume{{Name: "absent", VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "absent"}}}}
			pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "absent", MountPath: "/absent"}}
			pod = n.CreatePod(ctx, pod)
			Eventually(ctx, cores.Calls(scripted.Allocate, pod)).ShouldNot(BeEmpty(), name)
			hint := framework.Must(cores.Calls(scripted.Allocate, pod)(ctx))[0].Request.GetHint()
			Expect(fmt.Sprint(hint.GetNodes())).To(Equal(want), name)
		}
		Expect(n.Birth(ctx, agreed, framework.Main).MemoryNodes).To(Equal(agreedMemory))
		if policy == "none" {
			Expect(cores.Calls(scripted.GetHints, agreed)(ctx)).To(BeEmpty())
		}
	},
		func(policy, _, _, _ string) string { return policy },
		Entry(nil, "none", "0-1", "[]", "[]"),
		Entry(nil, "best-effort", "1", "[0 1]", "[0 1]"),
		Entry(nil, "restricted", "1", "[0 1]", refused),
		Entry(nil, "single-numa-node", "1", refused, refused),
	)

	It("are not needed again to place a container that one plugin forgot", func(ctx context.Context) {
		reconfigureGuest(ctx, n, topologyPolicy("single-numa-node"))
		n.WaitForPlugins(ctx, coreResource, widgetResource)
		container := mainOf(ctx, n, n.CreatePod(ctx, framework.Pod("agreed", oneCore, oneWidget)))
		cores.Kill(ctx)
		cores.Forget(ctx)
		cores.Start(ctx)
		// On its own, this plugin would be given node 0.
		Eventually(ctx, cores.Holdings).Should(ConsistOf(HaveField("Nodes", []uint64{1})))
		Expect(container.MemoryNodes(ctx)).To(Equal("1"))
	})
}
