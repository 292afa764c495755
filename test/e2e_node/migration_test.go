//go:build e2e

package e2enode

import (
	"context"
	"encoding/json"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// foreignCheckpoint writes the envelope of the fork and of the out-of-band
// manager. Its checksum is wrong, as the fork's usually is, and so are its
// values, which nothing may believe.
func foreignCheckpoint(encode func(*pluginapi.ResourceAllocationInfo) ([]byte, error), held map[*v1.Pod][]string) []byte {
	GinkgoHelper()
	info := framework.Must(encode(&pluginapi.ResourceAllocationInfo{
		OciPropertyName: pluginapi.PropertyCpusetCpus, IsScalarResource: true, AllocatedQuantity: 1, AllocationResult: "0",
	}))
	var entries []map[string]any
	for pod, resources := range held {
		for _, resource := range resources {
			entries = append(entries, map[string]any{
				"PodUID": pod.UID, "ContainerName": framework.Main, "ResourceName": resource, "AllocationInfo": string(info),
			})
		}
	}
	return framework.Must(json.Marshal(map[string]any{"Data": map[string]any{"PodResourceEntries": entries}, "Checksum": 1234567890}))
}

var _ = Describe("A node that comes from the KubeWharf fork", func() {
	const main = framework.Main

	DescribeTable("keeps its pods and rebuilds their allocations",
		func(ctx context.Context, encode func(*pluginapi.ResourceAllocationInfo) ([]byte, error)) {
			node := framework.StartNode(ctx, testbed.Options{Kubelet: katalystKubelet("single-numa-node")})
			agent := katalyst.Start(ctx, node, katalyst.Oldest)
			bound := node.RunPod(ctx, katalyst.Bound(framework.Pod("bound", "cpu=1", "memory=32Mi", katalyst.Bandwidth+"=100")))
			gone := node.RunPod(ctx, framework.Pod("gone", "cpu=100m"))
			container := node.RunningContainer(ctx, bound, main)
			placement := node.Birth(ctx, bound, main)
			Expect(placement.CPUs).To(MatchRegexp(`^\d+$`))

			By("starting on the other manager's checkpoint, with the plugins down and a pod deleted")
			Expect(node.StopKubelet(ctx)).To(Succeed())
			Expect(agent.Stop(ctx)).To(Succeed())
			Expect(node.Client.CoreV1().Pods(gone.Namespace).Delete(ctx, gone.Name, *metav1.NewDeleteOptions(0))).To(Succeed())
			checkpoint := foreignCheckpoint(encode, map[*v1.Pod][]string{
				bound: {"cpu", "memory", katalyst.Bandwidth, "net_class"},
				gone:  {"cpu"},
			})
			Expect(node.WriteFile(ctx, testbed.CheckpointPath, checkpoint)).To(Succeed())
			Expect(node.StartKubelet(ctx)).To(Succeed())
			Eventually(ctx, node.NodeEvents("ResourceCheckpointMigrated")).Should(HaveLen(1))

			By("holding back a new pod, since the file says that a plugin owns cpu")
			waiting := node.CreatePod(ctx, framework.Pod("waiting", "cpu=100m"))
			Eventually(ctx, node.PodEvents(waiting, "WaitingForResourcePlugin")).ShouldNot(BeEmpty())
			Expect(container.CPUs(ctx)).To(Equal(placement.CPUs))

			agent = katalyst.Start(ctx, node, katalyst.Oldest)
			node.WaitRunning(ctx, waiting)
			Eventually(ctx, agent.Holdings(katalyst.ReporterSocket, bound)).Should(HaveKeyWithValue(main,
				map[string]float64{"cpu": 1, "memory": 32 << 20, katalyst.Bandwidth: 100}))
			Eventually(ctx, agent.History("cpu", gone)).Should(ContainElement("RemovePod"))
			Expect(agent.History("cpu", bound)(ctx)).NotTo(ContainElement("RemovePod"))
			Expect(node.RunningContainer(ctx, bound, main).ID).To(Equal(container.ID))
			Expect(container.CPUs(ctx)).To(Equal(placement.CPUs))
			Expect(node.Phase(bound)(ctx)).To(Equal(v1.PodRunning))
			Expect(node.Run(ctx, "sh", "-c", "cat "+testbed.CheckpointPath+".imported-*")).To(Equal(string(checkpoint)))

			By("restarting a container on its rebuilt allocation")
			Expect(restartedContainer(ctx, node, bound, main).Env(ctx)).To(HaveKey("NET_CLASS"))
			Expect(node.Birth(ctx, bound, main)).To(Equal(placement))

			By("not waiting for an accompanying resource, which has no plugin, to confirm a release")
			node.DeletePods(ctx, bound)
			Eventually(ctx, func() (string, error) {
				file, err := node.ReadFile(ctx, testbed.CheckpointPath)
				return string(file), err
			}).ShouldNot(ContainSubstring(string(bound.UID)))
		},
		Entry("from the fork's checkpoint", func(info *pluginapi.ResourceAllocationInfo) ([]byte, error) { return proto.Marshal(info) }),
		Entry("from the out-of-band manager's", func(info *pluginapi.ResourceAllocationInfo) ([]byte, error) { return json.Marshal(info) }),
	)

	DescribeTable("starts with the fork's settings, and shows them in /configz",
		func(ctx context.Context, kubelet testbed.Kubelet) {
			node := framework.StartNode(ctx, testbed.Options{Kubelet: kubelet})
			Expect(node.Configz(ctx)).To(SatisfyAll(
				HaveKeyWithValue("featureGates", HaveKeyWithValue(testbed.FeatureGate, true)),
				HaveKeyWithValue("topologyManagerPolicy", "numeric"),
				HaveKeyWithValue("qosResourceManagerReconcilePeriod", "1s"),
				HaveKeyWithValue("qosResourceManagerResourceNamesMap", map[string]any{katalyst.ReclaimedCPU: "cpu", katalyst.ReclaimedMemory: "memory"}),
				HaveKeyWithValue("numericTopologyAlignResources", []any{"cpu", "memory", katalyst.Bandwidth}),
				// Katalyst up to v0.5.9 can't read the default, which is a string.
				HaveKeyWithValue("logging", HaveKeyWithValue("flushFrequency", BeNumerically("==", 5e9))),
			))

			agent := katalyst.Start(ctx, node, katalyst.Newest)
			pod := node.RunPod(ctx, katalyst.AtLevel(pluginapi.QoSLevelReclaimed, framework.Pod("reclaimed", katalyst.ReclaimedCPU+"=500")))
			Expect(node.Birth(ctx, pod, main).CPUs).To(Equal(agent.LastAllocate(ctx, "cpu", pod, main).CPUs()))
		},
		Entry("in a file", testbed.Kubelet{Config: map[string]any{
			"topologyManagerPolicy":              "numeric",
			"qosResourceManagerReconcilePeriod":  "1s",
			"qosResourceManagerResourceNamesMap": map[string]string{katalyst.ReclaimedCPU: "cpu", katalyst.ReclaimedMemory: "memory"},
			"numericTopologyAlignResources":      []string{"cpu", "memory", katalyst.Bandwidth},
			"logging":                            map[string]any{"flushFrequency": 5_000_000_000},
			// This one is for another feature of the fork, and only earns a warning.
			"hostPortRange": map[string]int{"Base": 9200, "Size": 300},
		}}),
		Entry("as flags", testbed.Kubelet{
			Config:       map[string]any{"logging": map[string]any{"flushFrequency": 5_000_000_000}},
			FeatureGates: map[string]bool{testbed.FeatureGate: false},
			Flags: strings.Fields(`--feature-gates=QoSResourceManager=true --topology-manager-policy=numeric
				--qos-resource-manager-reconcile-period=1s
				--qos-resource-manager-resource-names-map=` + katalyst.ReclaimedCPU + `=cpu,` + katalyst.ReclaimedMemory + `=memory
				--numeric-topology-align-resources=cpu,memory,` + katalyst.Bandwidth),
		}),
	)

	It("has the fork's defaults, and takes plugins that call Registration.Register, also after a restart", func(ctx context.Context) {
		node := framework.StartNode(ctx, testbed.Options{Kubelet: testbed.Kubelet{Config: map[string]any{"topologyManagerPolicy": "restricted"}}})
		Expect(node.Configz(ctx)).To(SatisfyAll(
			HaveKeyWithValue("qosResourceManagerReconcilePeriod", "3s"),
			HaveKeyWithValue("numericTopologyAlignResources", []any{"cpu", "memory"})))
		agent := katalyst.Start(ctx, node, katalyst.Oldest, "--register")
		Expect(node.ServingSocket("cpu")(ctx)).To(Equal(testbed.KubeletRoot + "/resource-plugins/qrm_cpu_plugin.sock"))
		first := node.RunPod(ctx, katalyst.Bound(framework.Pod("first", "cpu=1", "memory=32Mi")))
		Expect(node.Birth(ctx, first, main).CPUs).To(Equal(agent.LastAllocate(ctx, "cpu", first, main).CPUs()))

		node.RestartKubelet(ctx)
		second := node.RunPod(ctx, katalyst.Bound(framework.Pod("second", "cpu=500m", "memory=32Mi")))
		Expect(node.Birth(ctx, second, main).CPUs).To(SatisfyAll(
			Equal(agent.LastAllocate(ctx, "cpu", second, main).CPUs()), Not(Equal(node.Birth(ctx, first, main).CPUs))))
		Expect(agent.Exited()).NotTo(BeClosed(), agent.Log)
	})
})
