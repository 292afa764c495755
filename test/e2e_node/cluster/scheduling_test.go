//go:build e2e

package cluster

import (
	"context"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

func schedulingSpecs(s *site) {
	// submit leaves a pod to the scheduler, which may choose among these nodes.
	submit := func(ctx context.Context, pod *v1.Pod, nodeSelector map[string]string) *v1.Pod {
		GinkgoHelper()
		pod.Spec.NodeSelector = nodeSelector
		return framework.Must(s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}))
	}
	onlyWorker := map[string]string{v1.LabelHostname: testbed.WorkerNode}
	inPhase := func(phase v1.PodPhase) OmegaMatcher { return HaveField("Status.Phase", phase) }

	// The scheduler's cache remembers the pods of earlier specs until a node seems full.
	BeforeEach(func(ctx context.Context) {
		Eventually(ctx, func() (string, error) {
			return s.Shell(ctx, `kubectl get noderesourcetopology worker -o 'jsonpath={.zones[*].resources[?(@.name=="cpu")].available}'`)
		}).Should(Equal("7 8"))
		Expect(s.StartTopologyScheduler()).To(Succeed())
	})

	It("sends a pod that fits the worker's totals, but none of its NUMA nodes, to the other node", func(ctx context.Context) {
		large := func(name string) *v1.Pod { return framework.Pod(name, "cpu=1", "memory=3500Mi") }
		confined := submit(ctx, large("confined"), onlyWorker)
		Eventually(ctx, s.worker.PodEvents(confined, "FailedScheduling")).Should(ContainElement(ContainSubstring("cannot align")))

		free := s.worker.WaitRunning(ctx, submit(ctx, large("free"), nil))
		Expect(free.Spec.NodeName).To(Equal(testbed.LightNode))
		light := &framework.Node{Node: s.Light}
		Expect(light.Birth(ctx, free, framework.Main).CPUs).To(MatchRegexp(`^\d+$`))
	})

	It("finds the free CPUs of a node that has a finished Job", func(ctx context.Context) {
		template := v1.PodTemplateSpec{Spec: framework.PodOf("", framework.Script(framework.Main, "true")).Spec}
		template.Spec.RestartPolicy, template.Spec.NodeSelector = v1.RestartPolicyNever, onlyWorker
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "finished"}, Spec: batchv1.JobSpec{Template: template}}
		framework.Must(s.Client.BatchV1().Jobs(metav1.NamespaceDefault).Create(ctx, job, metav1.CreateOptions{}))
		Eventually(ctx, s.pods("job-name=finished")).Should(ConsistOf(inPhase(v1.PodSucceeded)))

		// The cache takes these CPUs off both NUMA nodes, until it accepts a new report.
		first := s.worker.WaitRunning(ctx, submit(ctx, pinnedPod("first", 5), onlyWorker))
		second := submit(ctx, pinnedPod("second", 5), onlyWorker)
		Eventually(ctx, s.worker.PodEvents(second, "FailedScheduling")).Should(ContainElement(ContainSubstring("cannot align")))
		// A quiet cluster retries a pod only every five minutes.
		Eventually(ctx, s.worker.Phase(second)).WithTimeout(8 * time.Minute).Should(Equal(v1.PodRunning))
		Expect(s.expectPinned(ctx, first, 5).Intersection(s.expectPinned(ctx, second, 5)).List()).To(BeEmpty())
	})

	It("fails few pods of a Deployment that fits no NUMA node, and starts one when room appears", func(ctx context.Context) {
		// These leave 2 and 3 CPUs.
		blocker := s.worker.RunPod(ctx, pinnedPod("first", 5))
		s.worker.RunPod(ctx, pinnedPod("second", 5))
		labels := map[string]string{"app": "too-wide"}
		template := v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pinnedPod("", 4).Spec}
		// As a scheduler that sees only totals would.
		template.Spec.NodeName = testbed.WorkerNode
		framework.Must(s.Client.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: "too-wide"},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template},
		}, metav1.CreateOptions{}))

		failed := func(ctx context.Context) ([]v1.Pod, error) {
			pods, err := s.pods("app=too-wide")(ctx)
			return slices.DeleteFunc(pods, func(pod v1.Pod) bool { return pod.Status.Phase != v1.PodFailed }), err
		}
		Eventually(ctx, failed).WithTimeout(time.Minute).Should(ContainElement(HaveField("Status.Reason", "TopologyAffinityError")))
		Consistently(ctx, failed, 10*time.Minute, 5*time.Second).Should(WithTransform(func(pods []v1.Pod) int { return len(pods) }, BeNumerically("<=", 15)))
		count := len(framework.Must(failed(ctx)))
		AddReportEntry("Failed pods in ten minutes", count)
		Expect(count).To(BeNumerically(">", 1), "later pods fail too, so that they can go elsewhere")

		s.worker.DeletePods(ctx, blocker)
		Eventually(ctx, s.pods("app=too-wide")).WithTimeout(time.Minute).Should(ContainElement(inPhase(v1.PodRunning)))
	})
}
