//go:build e2e

package e2enode

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/numanode"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const reporterEnhancement = "katalyst.kubewharf.io/memory_enhancement"

// reporterView reads a node's published objects as a scheduler would.
type reporterView struct {
	published.API
	node string
}

// attributes returns those of the NodeResourceTopology.
func (r reporterView) attributes(ctx context.Context) (map[string]string, error) {
	object, err := r.NodeResourceTopology(ctx, r.node)
	if err != nil {
		return nil, err
	}
	attributes := map[string]string{}
	for _, attribute := range object.Attributes {
		attributes[attribute.Name] = attribute.Value
	}
	return attributes, nil
}

// taken sums allocatable less available over the NodeResourceTopology's NUMA zones.
func (r reporterView) taken(ctx context.Context) (map[string]int64, error) {
	object, err := r.NodeResourceTopology(ctx, r.node)
	if err != nil {
		return nil, err
	}
	taken := map[string]int64{}
	for _, zone := range object.Zones {
		if zone.Type != helper.ZoneTypeNUMANode {
			continue
		}
		if _, err := numanode.NameToID(zone.Name); err != nil {
			return nil, err
		}
		for _, info := range zone.Resources {
			taken[info.Name] += info.Allocatable.Value() - info.Available.Value()
		}
	}
	return taken, nil
}

// consumers lists the CustomNodeResource's allocations on NUMA nodes.
func (r reporterView) consumers(ctx context.Context) ([]string, error) {
	object, err := r.CustomNodeResource(ctx, r.node)
	if err != nil {
		return nil, err
	}
	if len(object.Status.TopologyZone) == 0 {
		return nil, fmt.Errorf("no zones in %v", object)
	}
	var consumers []string
	for _, socket := range object.Status.TopologyZone {
		for _, node := range socket.Children {
			for _, allocation := range node.Allocations {
				consumers = append(consumers, fmt.Sprintf("%s/%s %s cpu=%s memory=%s",
					socket.Type, node.Type, allocation.Consumer, allocation.Requests.Cpu(), allocation.Requests.Memory()))
			}
		}
	}
	return consumers, nil
}

// writes returns the API server's counts of writes to both kinds, which unlike
// a resource version include those that change nothing.
func (r reporterView) writes(ctx context.Context) ([]string, error) {
	metrics, err := r.Get().AbsPath("/metrics").DoRaw(ctx)
	var counts []string
	for line := range strings.Lines(string(metrics)) {
		has := func(text string) bool { return strings.Contains(line, text) }
		if strings.HasPrefix(line, "apiserver_request_total") &&
			slices.ContainsFunc([]string{"noderesourcetopologies", "customnoderesources"}, has) &&
			slices.ContainsFunc([]string{`"POST"`, `"PUT"`, `"PATCH"`, `"APPLY"`}, has) {
			counts = append(counts, line)
		}
	}
	return counts, err
}

func (r reporterView) patch(ctx context.Context, path, patch string) {
	GinkgoHelper()
	Expect(r.Patch(types.MergePatchType).AbsPath(path).Body([]byte(patch)).Do(ctx).Error()).To(Succeed())
}

func reporterFingerprint(pods ...*v1.Pod) OmegaMatcher {
	fingerprint := podfingerprint.NewFingerprint(len(pods))
	for _, pod := range pods {
		Expect(fingerprint.AddPod(pod)).To(Succeed())
	}
	return HaveKeyWithValue(podfingerprint.Attribute, fingerprint.Sign())
}

var _ = Describe("The topology reporter", framework.Shared, func() {
	var (
		n             *framework.Node
		view          reporterView
		reporter      *testbed.Process
		bound, shared *v1.Pod
		boundConsumer string
	)
	start := func(ctx context.Context, pollPeriod string) {
		reporter = framework.Must(n.StartProgram(ctx, "topology-reporter",
			"--node-name="+n.Name, "--kubeconfig="+testbed.KubeconfigPath, "--poll-period="+pollPeriod, "--restart-grace=2m", "-v=2"))
	}

	BeforeAll(func(ctx context.Context) {
		n = framework.StartNode(ctx, testbed.Options{Kubelet: testbed.Kubelet{Config: map[string]any{
			"topologyManagerPolicy": "restricted", "topologyManagerScope": "pod",
		}}})
		n.StartNUMAPlugins(ctx, `cpu: {reservedCPUs: "0"}`)
		view = reporterView{published.On(n.ControlPlane), n.Name}
	})

	It("publishes one kind while the other's CRD is missing, and the other once it is there", func(ctx context.Context) {
		Eventually(ctx, func(ctx context.Context) error {
			return view.Delete().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/customnoderesources.node.katalyst.kubewharf.io").Do(ctx).Error()
		}).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(view.Install(ctx, published.NRT)).To(Succeed())
		// Polling is all but off, so changes can only come from Watch.
		start(ctx, "1h")
		Eventually(ctx, view.attributes).Should(And(
			HaveKeyWithValue("topologyManagerPolicy", "restricted"),
			HaveKeyWithValue("topologyManagerScope", "pod"),
			reporterFingerprint()))
		Eventually(ctx, reporter.Log).Should(ContainSubstring("install the CRD customnoderesources.node.katalyst.kubewharf.io"))

		Expect(view.Install(ctx, published.CNR)).To(Succeed())
		Eventually(ctx, view.consumers).Should(BeEmpty())
		object := framework.Must(view.CustomNodeResource(ctx, n.Name))
		Expect(object.Status.TopologyPolicy).To(BeEquivalentTo("RestrictedPodLevel"))
		Expect(object.OwnerReferences).To(ConsistOf(HaveField("UID", framework.Must(n.Object(ctx)).UID)))
	})

	It("follows pods as they come, and reports the rest when one's data is bad", func(ctx context.Context) {
		shared = framework.Pod("shared", "cpu=100m", "memory=32Mi")
		shared.Annotations[reporterEnhancement] = "{not JSON"
		shared = n.RunPod(ctx, shared)
		// It is pinned for being Guaranteed, and has none of Katalyst's annotations.
		bound = n.RunPod(ctx, framework.Pod("bound", "cpu=1", "memory=64Mi"))
		boundConsumer = fmt.Sprintf("Socket/Numa %s/bound/%s cpu=1 memory=64Mi", n.Namespace, bound.UID)

		Eventually(ctx, view.consumers).Should(ConsistOf(boundConsumer))
		Eventually(ctx, view.attributes).Should(reporterFingerprint(shared, bound))
		Eventually(ctx, view.taken).Should(And(HaveKeyWithValue("cpu", int64(1)), HaveKeyWithValue("memory", int64(64<<20))))
		Expect(strings.Count(reporter.Log(), "/shared: annotation "+reporterEnhancement)).To(Equal(1))
	})

	It("signs the pods that the scheduler's cache signs: all but the Pending", func(ctx context.Context) {
		job := framework.PodOf("job", framework.Script(framework.Main, "true", "cpu=100m", "memory=32Mi"))
		job.Spec.RestartPolicy = v1.RestartPolicyNever
		job = n.WaitSucceeded(ctx, n.CreatePod(ctx, job))
		refused := n.CreatePod(ctx, framework.Pod("refused", "cpu=1000", "memory=32Mi"))
		n.WaitFailed(ctx, refused)
		pending := framework.Pod("pending")
		pending.Spec.Containers[0].Image = "localhost/missing"
		pending = n.CreatePod(ctx, pending)
		Eventually(ctx, n.PodEvents(pending, "ErrImageNeverPull")).ShouldNot(BeEmpty())

		By("adding a static pod with a mirror pod, and one that can have none")
		for _, namespace := range []string{n.Namespace, "missing"} {
			static := framework.Pod("static")
			static.Namespace = namespace
			Expect(n.WriteFile(ctx, testbed.StaticPodDir+"/"+namespace+".json", framework.Must(json.Marshal(static)))).To(Succeed())
		}
		Eventually(ctx, n.PodResources.List).Should(HaveLen(5))
		mirror := framework.Pod("static-" + n.Name)
		mirror.Namespace = n.Namespace
		n.WaitRunning(ctx, mirror)

		By("deleting a pod that is slow to stop")
		slow := n.RunPod(ctx, framework.PodOf("slow", framework.Script(framework.Main, "sleep 3600")))
		pods := n.Client.CoreV1().Pods(n.Namespace)
		Expect(pods.Delete(ctx, slow.Name, *metav1.NewDeleteOptions(3600))).To(Succeed())
		all := reporterFingerprint(shared, bound, job, refused, mirror, slow)
		Eventually(ctx, view.attributes).Should(all)
		Consistently(ctx, view.attributes).Should(all)

		By("removing only finished pods, of which the kubelet says nothing")
		n.DeletePods(ctx, job, refused)
		Eventually(ctx, view.attributes).Should(reporterFingerprint(shared, bound, mirror, slow))

		framework.Must(n.Run(ctx, "sh", "-c", "rm "+testbed.StaticPodDir+"/*.json"))
		Expect(mainOf(ctx, n, slow).Kill(ctx)).To(Succeed())
		n.DeletePods(ctx, pending, slow, mirror)
		Eventually(ctx, view.attributes).Should(reporterFingerprint(shared, bound))
	})

	It("repairs its own fields and leaves others' alone", func(ctx context.Context) {
		view.patch(ctx, published.NRT.Path+"/"+n.Name,
			`{"metadata": {"labels": {"theirs": "1"}}, "attributes": [{"name": "theirs", "value": "1"}], "zones": []}`)
		view.patch(ctx, published.CNR.Path+"/"+n.Name+"/status",
			`{"status": {"resources": {"capacity": {"theirs": "1"}}, "topologyZone": null}}`)

		Eventually(ctx, view.consumers).Should(ConsistOf(boundConsumer))
		Eventually(ctx, view.taken).Should(HaveKeyWithValue("cpu", int64(1)))
		Expect(view.attributes(ctx)).To(And(HaveKey("theirs"), reporterFingerprint(shared, bound)))
		Expect(framework.Must(view.NodeResourceTopology(ctx, n.Name)).Labels).To(HaveKey("theirs"))
		Expect(framework.Must(view.CustomNodeResource(ctx, n.Name)).Status.Resources.Capacity).To(HaveValue(HaveLen(1)))
	})

	It("brings back deleted objects", func(ctx context.Context) {
		for _, kind := range []published.Kind{published.NRT, published.CNR} {
			Expect(view.Delete().AbsPath(kind.Path, n.Name).Do(ctx).Error()).To(Succeed())
		}
		Eventually(ctx, view.consumers).Should(ConsistOf(boundConsumer))
		Eventually(ctx, view.taken).Should(HaveKeyWithValue("cpu", int64(1)))
	})

	It("writes nothing when it restarts, when it polls, or when the kubelet restarts", func(ctx context.Context) {
		Expect(reporter.Stop(ctx)).To(Succeed())
		Expect(reporter.Wait(ctx)).To(BeZero())
		before := framework.Must(view.writes(ctx))
		Expect(before).NotTo(BeEmpty())

		start(ctx, "1s")
		Eventually(ctx, reporter.Log).Should(ContainSubstring("/shared: annotation"))
		n.RestartKubelet(ctx)
		n.WaitForPlugins(ctx, "cpu", "memory")
		Consistently(ctx, view.writes).WithPolling(time.Second).Should(Equal(before))
	})

	It("outlives the API server, and follows a pod that goes", func(ctx context.Context) {
		n.StopAPIServer()
		Expect(n.StartAPIServer(ctx)).To(Succeed())
		n.DeletePods(ctx, bound)
		Eventually(ctx, view.consumers).Should(BeEmpty())
		Eventually(ctx, view.attributes).Should(reporterFingerprint(shared))
		Eventually(ctx, view.taken).Should(HaveKeyWithValue("cpu", int64(0)))
		Expect(reporter.Exited()).NotTo(BeClosed())
	})
})
