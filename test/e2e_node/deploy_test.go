//go:build e2e

package e2enode

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// deployFile reads a file of the deploy folder.
func deployFile(name string) []byte {
	GinkgoHelper()
	return framework.Must(os.ReadFile(filepath.Join(framework.Must(testbed.OutputDir()), "../deploy", name)))
}

// deployManifests creates the rendered objects, until the container's specs have run.
func deployManifests(ctx context.Context, n *framework.Node) {
	GinkgoHelper()
	api := framework.Must(dynamic.NewForConfig(n.RESTConfig))
	for _, document := range strings.Split(string(deployFile("manifests.yaml")), "\n---\n")[1:] {
		object := &unstructured.Unstructured{}
		Expect(yaml.UnmarshalStrict([]byte(document), &object.Object)).To(Succeed())
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		objects := api.Resource(resource).Namespace(object.GetNamespace())
		framework.Must(objects.Create(ctx, object, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}))
		DeferCleanup(func(ctx context.Context) error { return objects.Delete(ctx, object.GetName(), metav1.DeleteOptions{}) })
	}
}

// deployDaemon does the DaemonSet controller's part, since a testbed has none.
func deployDaemon(ctx context.Context, n *framework.Node, program string) *v1.Pod {
	GinkgoHelper()
	set := framework.Must(n.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, "resource-plugins-"+program, metav1.GetOptions{}))
	pod := &v1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
	pod.Namespace, pod.GenerateName = set.Namespace, set.Name+"-"
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	return pod
}

func deployExample(name string) *v1.Pod {
	GinkgoHelper()
	pod := &v1.Pod{}
	Expect(yaml.UnmarshalStrict(deployFile("examples/"+name), pod)).To(Succeed())
	pod.Spec.Containers[0].Image = testbed.BusyboxImage
	return pod
}

var _ = Describe("The manifests and examples", framework.Shared, func() {
	const bandwidth = "resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth"
	var (
		n                         *framework.Node
		view                      reporterView
		plugins, reporter, shared *v1.Pod
	)
	cpusOf := func(ctx context.Context, pod *v1.Pod) cpuset.CPUSet {
		GinkgoHelper()
		return framework.Must(cpuset.Parse(framework.Must(n.RunningContainer(ctx, pod, "main").CPUs(ctx))))
	}
	isReady := func(pod *v1.Pod) func(context.Context) (bool, error) {
		return func(ctx context.Context) (bool, error) {
			current, err := n.GetPod(ctx, pod)
			return err == nil && len(current.Status.ContainerStatuses) == 1 && current.Status.ContainerStatuses[0].Ready, err
		}
	}
	// expectPinned waits until the pod has one CPU that the shared pod has left.
	expectPinned := func(ctx context.Context, pod *v1.Pod) {
		GinkgoHelper()
		own := cpusOf(ctx, pod)
		Expect(own.Size()).To(Equal(1))
		Eventually(ctx, func(ctx context.Context) []int { return cpusOf(ctx, shared).Intersection(own).List() }).Should(BeEmpty())
	}

	BeforeAll(func(ctx context.Context) {
		var config map[string]any
		Expect(yaml.UnmarshalStrict(deployFile("examples/kubelet-config.yaml"), &config)).To(Succeed())
		n = framework.StartNode(ctx, testbed.Options{Kubelet: testbed.Kubelet{Config: config}})
		view = reporterView{published.On(n.ControlPlane), n.Name}
		for _, program := range []string{"numa-plugins", "topology-reporter"} {
			archive := filepath.Join(framework.Must(testbed.OutputDir()), "images", program+"-"+runtime.GOARCH+".tar")
			Expect(n.ImportImage(ctx, framework.Must(os.ReadFile(archive)))).To(Succeed())
		}
		Expect(n.CreateNamespace(ctx, metav1.NamespaceSystem)).To(Succeed())
		Expect(view.Install(ctx, published.NRT, published.CNR)).To(Succeed())
		deployManifests(ctx, n)
		DeferCleanup(func(ctx context.Context) error {
			onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name}
			if CurrentSpecReport().Failed() {
				GinkgoWriter.Println(n.Run(ctx, "sh", "-c", "tail -n 50 /var/log/pods/kube-system_*/*/*.log"))
			}
			return n.Client.CoreV1().Pods(metav1.NamespaceSystem).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), onNode)
		})
	})

	It("holds the example pods until the plugins' own pod runs, and then pins them", func(ctx context.Context) {
		shared = n.CreatePod(ctx, deployExample("pod-shared.yaml"))
		guaranteed := n.CreatePod(ctx, deployExample("pod-guaranteed.yaml"))
		Eventually(ctx, n.PodEvents(guaranteed, "WaitingForResourcePlugin")).ShouldNot(BeEmpty())

		plugins = n.RunPod(ctx, deployDaemon(ctx, n, "numa-plugins"))
		expectPinned(ctx, guaranteed)
		n.DeletePods(ctx, guaranteed)
	})

	It("publishes both objects with the chart's permissions, and has resourcectl in the image", func(ctx context.Context) {
		reporter = n.RunPod(ctx, deployDaemon(ctx, n, "topology-reporter"))
		dedicated := n.RunPod(ctx, deployExample("pod-dedicated.yaml"))
		expectPinned(ctx, dedicated)
		Eventually(ctx, view.consumers).Should(ConsistOf(ContainSubstring("/dedicated/")))
		Eventually(ctx, view.taken).Should(HaveKeyWithValue("cpu", int64(1)))
		Expect(n.RunningContainer(ctx, reporter, "topology-reporter").Exec(ctx, "resourcectl", "topology")).To(ContainSubstring("/dedicated"))

		By("deleting an object, which takes the permission to watch to notice")
		Expect(view.Delete().AbsPath(published.NRT.Path, n.Name).Do(ctx).Error()).To(Succeed())
		Eventually(ctx, view.taken).Should(HaveKeyWithValue("cpu", int64(1)))
		n.DeletePods(ctx, dedicated)
	})

	It("lets a reporter write only its own node's objects", func(ctx context.Context) {
		token := framework.Must(n.Client.CoreV1().ServiceAccounts(reporter.Namespace).CreateToken(ctx, reporter.Spec.ServiceAccountName,
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
				BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: reporter.Name, UID: reporter.UID},
			}}, metav1.CreateOptions{}))
		config := rest.AnonymousClientConfig(n.RESTConfig)
		config.BearerToken = token.Status.Token
		asReporter := framework.Must(kubernetes.NewForConfig(config))
		api := asReporter.Discovery().RESTClient()

		Eventually(ctx, func(ctx context.Context) error {
			return api.Post().AbsPath(published.NRT.Path).Param("dryRun", metav1.DryRunAll).Body([]byte(
				`{"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "metadata": {"name": "another"}, "zones": []}`,
			)).Do(ctx).Error()
		}).Should(MatchError(ContainSubstring("only the objects of its own node")))
		err := api.Patch(types.MergePatchType).AbsPath(published.CNR.Path, n.Name).Body([]byte(`{"spec": {}}`)).Do(ctx).Error()
		Expect(err).To(MatchError(ContainSubstring("cannot patch")))
		_, err = asReporter.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
		Expect(err).To(MatchError(ContainSubstring("cannot list")))
	})

	It("keeps a pod from being ready while the kubelet refuses its plugins, beside one that is", func(ctx context.Context) {
		Eventually(ctx, isReady(plugins)).Should(BeTrue())
		// The names map sends this resource to another plugin.
		refused := deployDaemon(ctx, n, "numa-plugins")
		refused.Spec.Containers[0].Args[0] = "--plugins=nic"
		n.Kubelet.Config["qosResourceManagerResourceNamesMap"] = map[string]string{bandwidth: "example.com/other"}
		n.RestartKubelet(ctx)
		refused = n.RunPod(ctx, refused)
		Eventually(ctx, n.PodEvents(refused, "Unhealthy")).Should(ContainElement(And(ContainSubstring("Readiness"), ContainSubstring("names map"))))
		Expect(isReady(refused)(ctx)).To(BeFalse())
		container := n.RunningContainer(ctx, refused, "numa-plugins")
		framework.Must(container.Exec(ctx, refused.Spec.Containers[0].LivenessProbe.Exec.Command...))

		n.DeletePods(ctx, refused)
		delete(n.Kubelet.Config, "qosResourceManagerResourceNamesMap")
		n.RestartKubelet(ctx)
		n.WaitForPlugins(ctx, "cpu", "memory")
	})

	It("rolls the plugins to a new configuration beside the old pod, and runs the NIC example", func(ctx context.Context) {
		oldSocket := framework.Must(n.ServingSocket("cpu")(ctx))
		next := deployDaemon(ctx, n, "numa-plugins")
		next.Spec.Containers[0].Args[0] += ",nic"
		next.Annotations["resource-plugins.kubeletresourceplugins.github.io/config"] = `{"nic": {"interfaces": [{"name": "uplink", "speedMbps": 1000}]}}`
		next = n.RunPod(ctx, next)
		Eventually(ctx, isReady(next)).Should(BeTrue())
		Expect(n.ServingSocket("cpu")(ctx)).NotTo(Equal(oldSocket))
		n.DeletePods(ctx, plugins)

		Eventually(ctx, n.Allocatable(bandwidth)).Should(BeEquivalentTo(1000))
		expectPinned(ctx, n.RunPod(ctx, deployExample("pod-nic.yaml")))
		Eventually(ctx, view.taken).Should(HaveKeyWithValue(bandwidth, int64(100)))
	})
})
