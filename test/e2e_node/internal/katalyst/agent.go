// Package katalyst drives Katalyst's agent on a test node: the real one, or the stand-in from test/compat.
package katalyst

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/onsi/ginkgo/v2"
	v1 "k8s.io/api/core/v1"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// The versions of Katalyst's types that the agent is built with.
const (
	Oldest = "kubewharf.8"
	Newest = "kubewharf-pre.2"
)

// Katalyst's own resources.
const (
	ReclaimedCPU    = "resource.katalyst.kubewharf.io/reclaimed_millicpu"
	ReclaimedMemory = "resource.katalyst.kubewharf.io/reclaimed_memory"
	Bandwidth       = "resource.katalyst.kubewharf.io/net_bandwidth"
)

// ReporterSocket is where Katalyst's reporter looks for pod-resources.
const ReporterSocket = testbed.KubeletRoot + "/resource-plugins/kubelet.sock"

// Agent runs the cpu, memory and network plugins. Their state outlasts it.
type Agent struct {
	*testbed.Process
	node    *framework.Node
	program string
}

// Start starts an agent and waits until the kubelet uses its plugins.
func Start(ctx context.Context, node *framework.Node, version string, flags ...string) *Agent {
	ginkgo.GinkgoHelper()
	a := &Agent{node: node, program: "katalyst-" + version}
	args := append([]string{"plugins", "--plugins=cpu,memory,network", "--ramp-up=2s"}, flags...)
	a.Process = framework.Must(node.StartProgram(ctx, a.program, args...))
	node.WaitForPlugins(ctx, "cpu", "memory", Bandwidth)
	return a
}

// Call is a call as a plugin received and answered it, decoded with Katalyst's types.
type Call struct {
	Method  string
	Request *pluginapi.ResourceRequest
	Reply   struct {
		Allocation *pluginapi.ResourceAllocation            `json:"allocation_result"`
		Poll       map[string]*pluginapi.ContainerResources `json:"pod_resources"`
	}
	Error string
}

// String is the method, and the container if there is one.
func (c Call) String() string {
	if name := c.Request.GetContainerName(); name != "" {
		return c.Method + " " + name
	}
	return c.Method
}

func (a *Agent) allCalls(ctx context.Context, plugin string) ([]Call, error) {
	record, err := a.node.ReadFile(ctx, "/var/lib/katalyst/"+plugin+".calls")
	if err != nil {
		return nil, err
	}
	var calls []Call
	// The last line may still be being written.
	for line := range bytes.Lines(record[:bytes.LastIndexByte(record, '\n')+1]) {
		var call Call
		if err := json.Unmarshal(line, &call); err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, nil
}

// Calls returns, for Eventually, the calls that a plugin has had about a pod.
func (a *Agent) Calls(plugin string, pod *v1.Pod) func(context.Context) ([]Call, error) {
	return func(ctx context.Context) ([]Call, error) {
		all, err := a.allCalls(ctx, plugin)
		var calls []Call
		for _, call := range all {
			if call.Request.GetPodUid() == string(pod.UID) {
				calls = append(calls, call)
			}
		}
		return calls, err
	}
}

// History is Calls, as strings.
func (a *Agent) History(plugin string, pod *v1.Pod) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		calls, err := a.Calls(plugin, pod)(ctx)
		history := make([]string, len(calls))
		for i, call := range calls {
			history[i] = call.String()
		}
		return history, err
	}
}

// LastAllocate returns the latest Allocate that a plugin has had for a container.
func (a *Agent) LastAllocate(ctx context.Context, plugin string, pod *v1.Pod, container string) Call {
	ginkgo.GinkgoHelper()
	var last Call
	for _, call := range framework.Must(a.Calls(plugin, pod)(ctx)) {
		if call.String() == "Allocate "+container {
			last = call
		}
	}
	if last.Request == nil {
		ginkgo.Fail(fmt.Sprintf("the %s plugin has had no Allocate for container %s of pod %s", plugin, container, pod.Name))
	}
	return last
}

// CPUs is the cpuset that this call gave.
func (c Call) CPUs() string {
	return c.Reply.Allocation.GetResourceAllocation()["cpu"].GetAllocationResult()
}

// PolledCPUs returns, for Eventually, a container's cpuset in each poll that has listed it.
func (a *Agent) PolledCPUs(pod *v1.Pod, container string) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		calls, err := a.allCalls(ctx, "cpu")
		var cpusets []string
		for _, call := range calls {
			if held := call.Reply.Poll[string(pod.UID)].GetContainerResources()[container]; held != nil {
				cpusets = append(cpusets, held.GetResourceAllocation()["cpu"].GetAllocationResult())
			}
		}
		return cpusets, err
	}
}

// Report is what Katalyst's pod-resources client decoded.
type Report struct {
	Pods        []ReportedPod
	Allocatable []*podresourcesapi.AllocatableTopologyAwareResource
}

// ReportedPod is a pod in a Report.
type ReportedPod struct {
	Name                string
	Role                string `json:"pod_role"`
	Type                string `json:"pod_type"`
	Labels, Annotations map[string]string
	Containers          []struct {
		Name      string
		Resources []*podresourcesapi.TopologyAwareResource
	}
}

// Report runs Katalyst's pod-resources client against a socket.
func (a *Agent) Report(ctx context.Context, socket string) (Report, error) {
	var report Report
	output, err := a.node.Run(ctx, a.program, "pod-resources", "--socket="+socket)
	if err == nil {
		err = json.Unmarshal([]byte(output), &report)
	}
	return report, err
}

// Pod returns the pod of that name, or an empty one.
func (r Report) Pod(name string) ReportedPod {
	for _, pod := range r.Pods {
		if pod.Name == name {
			return pod
		}
	}
	return ReportedPod{}
}

// Holdings returns, for Eventually, the original quantities that Katalyst's
// client finds on a socket for a pod, by container and resource.
func (a *Agent) Holdings(socket string, pod *v1.Pod) func(context.Context) (map[string]map[string]float64, error) {
	return func(ctx context.Context) (map[string]map[string]float64, error) {
		report, err := a.Report(ctx, socket)
		holdings := map[string]map[string]float64{}
		for _, container := range report.Pod(pod.Name).Containers {
			holdings[container.Name] = map[string]float64{}
			for _, resource := range container.Resources {
				for _, quantity := range resource.GetOriginalTopologyAwareQuantityList() {
					holdings[container.Name][resource.GetResourceName()] += quantity.GetResourceValue()
				}
			}
		}
		return holdings, err
	}
}
