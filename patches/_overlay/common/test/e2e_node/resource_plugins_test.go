//go:build linux

/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package e2enode

import (
	"context"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"google.golang.org/grpc"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/kubernetes/pkg/features"
	pluginapi "k8s.io/kubernetes/pkg/kubelet/apis/resourceplugin/v1alpha1"
	"k8s.io/kubernetes/test/e2e/framework"
	e2epod "k8s.io/kubernetes/test/e2e/framework/pod"
	e2eskipper "k8s.io/kubernetes/test/e2e/framework/skipper"
	"k8s.io/kubernetes/test/e2e_node/services"
	imageutils "k8s.io/kubernetes/test/utils/image"
	admissionapi "k8s.io/pod-security-admission/api"
	"k8s.io/utils/cpuset"
	"k8s.io/utils/ptr"
)

const pinningPluginResource = "example.com/pinned"

var _ = SIGDescribe("Resource plugins", framework.WithSerial(), framework.WithFeatureGate(features.QoSResourceManager), func() {
	f := framework.NewDefaultFramework("resource-plugins")
	f.NamespacePodSecurityLevel = admissionapi.LevelBaseline

	ginkgo.It("should pin, move and release a container", func(ctx context.Context) {
		e2eskipper.SkipUnlessFeatureGateEnabled(features.QoSResourceManager)
		podClient := e2epod.NewPodClient(f)
		allowedCPUs := func(pod *v1.Pod) string {
			return e2epod.ExecShellInPod(ctx, f, pod.Name, "grep Cpus_allowed_list /proc/1/status | cut -f2")
		}

		ginkgo.By("finding two CPUs that pods may use")
		available, err := cpuset.Parse(allowedCPUs(podClient.CreateSync(ctx, makeResourcePluginPod("unpinned", nil))))
		framework.ExpectNoError(err)
		if available.Size() < 2 {
			e2eskipper.Skipf("pods need two CPUs to move between, and have only %q", available)
		}
		first, second := strconv.Itoa(available.List()[0]), strconv.Itoa(available.List()[1])

		ginkgo.By("registering a plugin")
		plugin := startPinningPlugin(first)
		gomega.Eventually(ctx, func(ctx context.Context) v1.ResourceList {
			return getLocalNode(ctx, f).Status.Allocatable
		}).Should(gomega.HaveKeyWithValue(v1.ResourceName(pinningPluginResource), gomega.Satisfy(func(q resource.Quantity) bool { return q.Value() == 1 })))

		ginkgo.By("checking the CPUs that the container started on")
		pod := podClient.CreateSync(ctx, makeResourcePluginPod("pinned", v1.ResourceList{pinningPluginResource: resource.MustParse("1")}))
		gomega.Eventually(ctx, func(ctx context.Context) (string, error) {
			logs, err := e2epod.GetPodLogs(ctx, f.ClientSet, pod.Namespace, pod.Name, pod.Spec.Containers[0].Name)
			return strings.TrimSpace(logs), err
		}).Should(gomega.Equal(first))

		ginkgo.By("moving the running container")
		plugin.moveTo(second)
		gomega.Eventually(ctx, allowedCPUs).WithArguments(pod).Should(gomega.Equal(second))

		ginkgo.By("deleting the pod")
		gomega.Expect(plugin.holders()).To(gomega.HaveKey(string(pod.UID)))
		podClient.DeleteSync(ctx, pod.Name, metav1.DeleteOptions{}, f.Timeouts.PodDelete)
		gomega.Eventually(ctx, plugin.holders).Should(gomega.BeEmpty())
	})
})

// makeResourcePluginPod returns a pod that logs the CPUs that it starts on.
func makeResourcePluginPod(name string, limits v1.ResourceList) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PodSpec{
			TerminationGracePeriodSeconds: ptr.To[int64](1),
			Containers: []v1.Container{{
				Name:      "main",
				Image:     imageutils.GetE2EImage(imageutils.BusyBox),
				Command:   []string{"sh", "-c", "grep Cpus_allowed_list /proc/self/status | cut -f2; exec sleep 3600"},
				Resources: v1.ResourceRequirements{Limits: limits},
			}},
		},
	}
}

// pinningPlugin puts every container that it is asked about on the same CPUs.
type pinningPlugin struct {
	registerapi.UnimplementedRegistrationServer
	pluginapi.UnimplementedResourcePluginServer

	mutex sync.Mutex
	cpus  string
	// containers has the name of each pod's one container, by pod UID.
	containers map[string]string
}

// startPinningPlugin serves a plugin until the spec ends.
func startPinningPlugin(cpus string) *pinningPlugin {
	plugin := &pinningPlugin{cpus: cpus, containers: map[string]string{}}
	listener, err := net.Listen("unix", filepath.Join(services.KubeletRootDirectory, "plugins_registry", "e2e-pinning.sock"))
	framework.ExpectNoError(err)
	server := grpc.NewServer()
	registerapi.RegisterRegistrationServer(server, plugin)
	pluginapi.RegisterResourcePluginServer(server, plugin)
	go func() {
		defer ginkgo.GinkgoRecover()
		framework.ExpectNoError(server.Serve(listener))
	}()
	ginkgo.DeferCleanup(server.Stop)
	return plugin
}

func (p *pinningPlugin) moveTo(cpus string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.cpus = cpus
}

func (p *pinningPlugin) holders() map[string]*pluginapi.ContainerResources {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	pods := map[string]*pluginapi.ContainerResources{}
	for uid, container := range p.containers {
		pods[uid] = &pluginapi.ContainerResources{ContainerResources: map[string]*pluginapi.ResourceAllocation{container: p.allocationLocked()}}
	}
	return pods
}

func (p *pinningPlugin) allocationLocked() *pluginapi.ResourceAllocation {
	return &pluginapi.ResourceAllocation{ResourceAllocation: map[string]*pluginapi.ResourceAllocationInfo{pinningPluginResource: {
		OciPropertyName: pluginapi.PropertyCpusetCpus, AllocationResult: p.cpus,
		IsNodeResource: true, IsScalarResource: true, AllocatedQuantity: 1,
	}}}
}

func (p *pinningPlugin) GetInfo(context.Context, *registerapi.InfoRequest) (*registerapi.PluginInfo, error) {
	return &registerapi.PluginInfo{Type: pluginapi.PluginType, Name: pinningPluginResource, SupportedVersions: []string{pluginapi.Version}}, nil
}

func (p *pinningPlugin) NotifyRegistrationStatus(_ context.Context, status *registerapi.RegistrationStatus) (*registerapi.RegistrationStatusResponse, error) {
	framework.Logf("Registration status of the resource plugin: %v", status)
	return &registerapi.RegistrationStatusResponse{}, nil
}

func (p *pinningPlugin) GetResourcePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.ResourcePluginOptions, error) {
	return &pluginapi.ResourcePluginOptions{NeedReconcile: true}, nil
}

func (p *pinningPlugin) Allocate(_ context.Context, request *pluginapi.ResourceRequest) (*pluginapi.ResourceAllocationResponse, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.containers[request.PodUid] = request.ContainerName
	return &pluginapi.ResourceAllocationResponse{AllocationResult: p.allocationLocked()}, nil
}

func (p *pinningPlugin) RemovePod(_ context.Context, request *pluginapi.RemovePodRequest) (*pluginapi.RemovePodResponse, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.containers, request.PodUid)
	return &pluginapi.RemovePodResponse{}, nil
}

func (p *pinningPlugin) GetResourcesAllocation(context.Context, *pluginapi.GetResourcesAllocationRequest) (*pluginapi.GetResourcesAllocationResponse, error) {
	return &pluginapi.GetResourcesAllocationResponse{PodResources: p.holders()}, nil
}

func (p *pinningPlugin) GetTopologyAwareAllocatableResources(context.Context, *pluginapi.GetTopologyAwareAllocatableResourcesRequest) (*pluginapi.GetTopologyAwareAllocatableResourcesResponse, error) {
	return &pluginapi.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: map[string]*pluginapi.AllocatableTopologyAwareResource{pinningPluginResource: {
		IsNodeResource: true, IsScalarResource: true, AggregatedAllocatableQuantity: 1, AggregatedCapacityQuantity: 1,
	}}}, nil
}
