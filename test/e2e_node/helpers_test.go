//go:build e2e

package e2enode

import (
	"context"
	"maps"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const (
	// Two resources for scripted plugins. Specs pin containers by the first.
	coreResource   = "example.com/core"
	widgetResource = "example.com/widget"
	oneCore        = coreResource + "=1"
	oneWidget      = widgetResource + "=1"

	// reconcilePeriod is shorter than the default, so that specs wait less.
	reconcilePeriod = 500 * time.Millisecond

	// reserveCPU0 configures the bundled plugins so that a two-CPU host has one to give.
	reserveCPU0 = `cpu: {reservedCPUs: "0"}`
)

// kubeletConfig holds KubeletConfiguration fields.
type kubeletConfig = map[string]any

// quickConfig has the short reconcile period, then the given settings.
func quickConfig(settings ...kubeletConfig) kubeletConfig {
	config := kubeletConfig{"qosResourceManagerReconcilePeriod": reconcilePeriod.String()}
	for _, more := range settings {
		maps.Copy(config, more)
	}
	return config
}

// startQuickNode starts a node in namespaces.
func startQuickNode(ctx context.Context, settings ...kubeletConfig) *framework.Node {
	GinkgoHelper()
	return framework.StartNode(ctx, testbed.Options{Kubelet: testbed.Kubelet{Config: quickConfig(settings...)}})
}

func topologyPolicy(policy string) kubeletConfig {
	return kubeletConfig{"topologyManagerPolicy": policy}
}

func topologyScope(scope string) kubeletConfig { return kubeletConfig{"topologyManagerScope": scope} }

func failurePolicy(resource, policy string) kubeletConfig {
	return kubeletConfig{"qosResourceManagerFailurePolicies": map[string]string{resource: policy}}
}

// pinning is a polled plugin that gives out these CPUs, in this order, one to a container.
func pinning(cpus ...int) scripted.Script {
	return scripted.Script{Resource: coreResource, Poll: true, Pool: cpus, Pin: true}
}

// setting is a polled plugin that gives every container the same cgroup values,
// which come as pairs of a property and a value.
func setting(resource string, pairs ...string) scripted.Script {
	return scripted.Script{Resource: resource, Poll: true, Entries: cgroupEntries(pairs...)}
}

func cgroupEntries(pairs ...string) map[string]*api.ResourceAllocationInfo {
	entries := map[string]*api.ResourceAllocationInfo{}
	for i := 0; i < len(pairs); i += 2 {
		entries["example.com/"+pairs[i]] = &api.ResourceAllocationInfo{OciPropertyName: pairs[i], AllocationResult: pairs[i+1]}
	}
	return entries
}

func setCgroupValues(ctx context.Context, plugin *framework.Plugin, pairs ...string) {
	GinkgoHelper()
	plugin.Change(ctx, func(s *scripted.Script) { s.Entries = cgroupEntries(pairs...) })
}

func preferredHint(nodes ...uint64) *api.TopologyHint {
	return &api.TopologyHint{Nodes: nodes, Preferred: true}
}

func cpusetOf(list string) cpuset.CPUSet {
	GinkgoHelper()
	return framework.Must(cpuset.Parse(list))
}

func mainOf(ctx context.Context, n *framework.Node, pod *v1.Pod) *testbed.Container {
	GinkgoHelper()
	return n.RunningContainer(ctx, pod, framework.Main)
}

// crashMain kills a pod's main container and waits for its successor.
func crashMain(ctx context.Context, n *framework.Node, pod *v1.Pod) {
	GinkgoHelper()
	old := mainOf(ctx, n, pod)
	Expect(old.Kill(ctx)).To(Succeed())
	Eventually(ctx, func() string { return mainOf(ctx, n, pod).ID }).ShouldNot(Equal(old.ID))
}

// rememberMain returns a check that a pod's main container is still the same
// process, on the same CPUs, in a pod that runs.
func rememberMain(ctx context.Context, n *framework.Node, pod *v1.Pod) func(Gomega, context.Context) {
	GinkgoHelper()
	before := mainOf(ctx, n, pod)
	cpus := framework.Must(before.CPUs(ctx))
	return func(g Gomega, ctx context.Context) {
		g.Expect(n.Container(ctx, pod.UID, framework.Main)).To(HaveField("ID", before.ID))
		g.Expect(before.CPUs(ctx)).To(Equal(cpus))
		g.Expect(n.Phase(pod)(ctx)).To(Equal(v1.PodRunning))
	}
}

// expectWaiting waits for the event that says that a pod waits for a resource,
// and checks that it has not started.
func expectWaiting(ctx context.Context, n *framework.Node, pod *v1.Pod, resource string) {
	GinkgoHelper()
	Eventually(ctx, n.PodEvents(pod, "WaitingForResourcePlugin")).Should(ContainElement(ContainSubstring(resource)))
	Expect(n.Phase(pod)(ctx)).To(Equal(v1.PodPending))
	Expect(n.Container(ctx, pod.UID, framework.Main)).Error().To(MatchError(ContainSubstring("0 running containers")))
	Expect(n.Sandboxes(ctx, pod.UID)).To(BeEmpty())
}

// expectFailure waits until a pod has failed for this reason, with this in its message.
func expectFailure(ctx context.Context, n *framework.Node, pod *v1.Pod, reason, message string) {
	GinkgoHelper()
	status := n.WaitFailed(ctx, pod)
	Expect(status.Reason).To(Equal(reason), status.Message)
	Expect(status.Message).To(ContainSubstring(message))
}

// checkpointedPods returns, for Eventually, the names of the pods in the checkpoint on disk.
func checkpointedPods(n *framework.Node) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		data, err := n.ReadFile(ctx, testbed.CheckpointPath)
		if err != nil {
			return nil, err
		}
		checkpoint, err := state.Decode(data)
		if err != nil {
			return nil, err
		}
		var names []string
		for _, pod := range checkpoint.Pods {
			names = append(names, pod.Name)
		}
		return names, nil
	}
}

// listed returns, for Eventually, the quantities of a resource that
// pod-resources shows, by "pod/container".
func listed(n *framework.Node, resource string) func(context.Context) (map[string]float64, error) {
	return func(ctx context.Context) (map[string]float64, error) {
		pods, err := n.PodResources.List(ctx)
		return quantitiesOf(resource, pods...), err
	}
}

func quantitiesOf(resource string, pods ...client.Pod) map[string]float64 {
	quantities := map[string]float64{}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			for _, held := range container.Resources {
				if held.GetResourceName() == resource {
					quantities[pod.GetName()+"/"+container.GetName()] = held.GetAggregatedQuantity()
				}
			}
		}
	}
	return quantities
}
