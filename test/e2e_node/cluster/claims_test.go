//go:build e2e

package cluster

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/dra"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

// claimSpecs have the scheduler allocate claims, and the kubelet read them past the node
// authorizer. Left to themselves, all of these pods' CPUs would go to NUMA node 0.
func claimSpecs(s *site) {
	const class, extended = "devices", "example.com/gpu"
	named := func(device string) []resourceapi.DeviceSelector {
		return []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf("device.attributes[%q].name == %q", dra.Driver, device)}}}
	}
	specOf := func(devices ...string) (spec resourceapi.ResourceClaimSpec) {
		for _, device := range devices {
			spec.Devices.Requests = append(spec.Devices.Requests,
				resourceapi.DeviceRequest{Name: device, Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: class, Selectors: named(device)}})
		}
		return spec
	}
	submit := func(ctx context.Context, pod *v1.Pod, claim v1.PodResourceClaim) *v1.Pod {
		GinkgoHelper()
		if claim.Name = "devices"; claim.ResourceClaimName != nil || claim.ResourceClaimTemplateName != nil {
			pod.Spec.ResourceClaims, pod.Spec.Containers[0].Resources.Claims = []v1.PodResourceClaim{claim}, []v1.ResourceClaim{{Name: claim.Name}}
		}
		return framework.Must(s.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}))
	}
	template := func(ctx context.Context, devices ...string) v1.PodResourceClaim {
		GinkgoHelper()
		created := framework.Must(s.Client.ResourceV1().ResourceClaimTemplates(metav1.NamespaceDefault).Create(ctx, &resourceapi.ResourceClaimTemplate{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "template-"}, Spec: resourceapi.ResourceClaimTemplateSpec{Spec: specOf(devices...)},
		}, metav1.CreateOptions{}))
		return v1.PodResourceClaim{ResourceClaimTemplateName: &created.Name}
	}
	expectOn := func(ctx context.Context, pod *v1.Pod, node string) {
		GinkgoHelper()
		s.expectPinned(ctx, pod, 1)
		Expect(s.worker.Birth(ctx, pod, framework.Main).MemoryNodes).To(Equal(node))
	}

	BeforeAll(func(ctx context.Context) {
		driver := framework.Must(dra.Start(ctx, s.Worker, "/etc/kubernetes/kubelet.conf"))
		DeferCleanup(driver.Stop)
		for name, spec := range map[string]resourceapi.DeviceClassSpec{class: {}, "gpu": {Selectors: named("numbered-1"), ExtendedResourceName: new(extended)}} {
			framework.Must(s.Client.ResourceV1().DeviceClasses().Create(ctx, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{}))
		}
		// NodeResourceTopologyMatch finds an extended resource that DRA backs in no zone, and refuses the pod.
		Expect(s.StartScheduler([]byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration"))).To(Succeed())
		DeferCleanup(s.StartTopologyScheduler)
	})

	It("puts CPUs and memory beside a template's device, and keeps them through a restart", short, func(ctx context.Context) {
		pod := submit(ctx, pinnedPod("trainer", 1), template(ctx, "gpu-1"))
		expectOn(ctx, pod, "1")
		Expect(s.Worker.Run(ctx, "resourcectl", "explain", pod.Name)).To(ContainSubstring("beside its claimed devices on NUMA node 1"))
		unchanged := s.remember(ctx, pod)
		s.onWorker(ctx, "systemctl restart kubelet")
		Expect(s.AwaitKubelet(ctx)).To(Succeed())
		Eventually(ctx, func() (string, error) { return s.Worker.Run(ctx, "resourcectl", "explain", pod.Name) }).Should(And(
			ContainSubstring("stays on NUMA node 1"), MatchRegexp(`/gpu-1 +1 +main`)))
		Consistently(ctx, unchanged).Should(Succeed())
	})

	It("follows a claim that two pods share, and an extended resource", func(ctx context.Context) {
		claim := framework.Must(s.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).Create(ctx,
			&resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "shared"}, Spec: specOf("nic-1")}, metav1.CreateOptions{}))
		shared := v1.PodResourceClaim{ResourceClaimName: &claim.Name}
		for _, pod := range []*v1.Pod{
			submit(ctx, pinnedPod("first", 1), shared), submit(ctx, pinnedPod("second", 1), shared),
			submit(ctx, framework.Pod("extended", "cpu=1", "memory=64Mi", extended+"=1"), v1.PodResourceClaim{}),
		} {
			expectOn(ctx, pod, "1")
		}
	})

	It("admits devices on two nodes or on none, unless the pod asks for a single node", func(ctx context.Context) {
		expectOn(ctx, submit(ctx, pinnedPod("remote", 1), template(ctx, "remote")), "0")
		both := template(ctx, "gpu-0", "gpu-1")
		lenient := submit(ctx, pinnedPod("lenient", 1), both)
		s.expectPinned(ctx, lenient, 1)
		s.worker.DeletePods(ctx, lenient)

		strict := pinnedPod("strict", 1)
		strict.Annotations = map[string]string{extensionapi.AnnotationTopologyPolicy: "single-numa-node"}
		Expect(s.worker.WaitFailed(ctx, submit(ctx, strict, both))).To(And(
			HaveField("Reason", "TopologyAffinityError"), HaveField("Message", ContainSubstring("claimed devices are on NUMA nodes {0-1}"))))
	})
}
