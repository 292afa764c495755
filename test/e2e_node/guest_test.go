//go:build e2e

package e2enode

import (
	"context"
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
	Describe("two plugins' hints", func() { topologyPolicySpecs(&n) })
	Describe("the bundled plugins, run as a pod,", func() { bundledGuestSpecs(&n) })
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
	// The plugins agree on node 1 for the pod "agreed", both need both nodes for
	// "wide", and want different ones for "apart". Memory follows the merged hint.
	DescribeTable("are merged under the policy", func(ctx context.Context, policy string, memoryNodes map[string]string) {
		reconfigureGuest(ctx, n, topologyPolicy(policy))
		n.WaitForPlugins(ctx, coreResource, widgetResource)
		var pods []*v1.Pod
		for name := range memoryNodes {
			pods = append(pods, n.CreatePod(ctx, framework.Pod(name, oneCore, oneWidget)))
		}
		for _, pod := range pods {
			if memoryNodes[pod.Name] == refused {
				expectFailure(ctx, n, pod, "TopologyAffinityError", widgetResource)
				Expect(cores.Calls(scripted.Allocate, pod)(ctx)).To(BeEmpty())
				continue
			}
			Expect(n.Birth(ctx, pod, framework.Main).MemoryNodes).To(Equal(memoryNodes[pod.Name]), pod.Name)
			if policy == "none" {
				Expect(cores.Calls(scripted.GetHints, pod)(ctx)).To(BeEmpty())
			}
		}
	},
		EntryDescription("%[1]s"),
		Entry(nil, "none", map[string]string{"apart": "0-1"}),
		Entry(nil, "best-effort", map[string]string{"agreed": "1", "apart": "0-1"}),
		Entry(nil, "restricted", map[string]string{"agreed": "1", "wide": "0-1", "apart": refused}),
		Entry(nil, "single-numa-node", map[string]string{"agreed": "1", "wide": refused, "apart": refused}),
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
