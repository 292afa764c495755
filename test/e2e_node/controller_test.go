//go:build e2e

package e2enode

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

var _ = DescribeTable("A controller's pods wait longer and longer before they fail with", func(ctx context.Context, reason string, noRoom func(*scripted.Script)) {
	n := startQuickNode(ctx, topologyPolicy("restricted"))
	script := pinning(1)
	noRoom(&script)
	plugin := n.StartPlugin(ctx, script)
	replica := func(name string) *v1.Pod {
		pod := framework.Pod(name, oneCore)
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
		return n.CreatePod(ctx, pod)
	}
	first := replica("first")
	expectFailure(ctx, n, first, reason, coreResource)
	Expect(n.PodEvents(first, "WaitingForResourcePlugin")(ctx)).To(BeEmpty())

	created, second := time.Now(), replica("second")
	expectFailure(ctx, n, second, reason, coreResource)
	Expect(time.Since(created)).To(BeNumerically(">=", 5*time.Second))
	Eventually(ctx, n.PodEvents(second, "WaitingForResourcePlugin")).Should(ContainElement(MatchRegexp(`ReplicaSet "web" .* at least 5s`)))

	third := replica("third")
	Eventually(ctx, n.PodEvents(third, "WaitingForResourcePlugin")).Should(ContainElement(ContainSubstring("at least 10s")))
	Expect(plugin.Holders(ctx)).To(BeEmpty())
	plugin.Change(ctx, func(s *scripted.Script) { *s = pinning(1) })
	Expect(n.Birth(ctx, n.WaitRunning(ctx, third), framework.Main).CPUs).To(Equal("1"))
},
	EntryDescription("%[1]s"),
	Entry(nil, "TopologyAffinityError", func(s *scripted.Script) { s.Hints = []*api.TopologyHint{} }),
	Entry(nil, "ResourcePluginRefused", func(s *scripted.Script) { s.Faults = []scripted.Fault{{Method: scripted.Allocate, Refuse: "full"}} }),
)
