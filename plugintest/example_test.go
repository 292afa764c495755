package plugintest_test

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// The plugin in these examples has 4 of example.com/queues on each of two NUMA nodes.
func Example() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{TopologyPolicy: "single-numa-node"}, queuePlugin())
	for _, name := range []string{"a", "b", "c"} {
		err := node.Run(plugintest.Pod(name, "example.com/queues=3"))
		fmt.Println(name, node.Container(name, plugintest.Main).Nodes, err)
	}
	// Output:
	// a [0] <nil>
	// b [1] <nil>
	// c [] TopologyAffinityError: no NUMA placement for container "main" satisfies topology policy single-numa-node: resource plugin "example.com/queues" has room on no NUMA node
}

func ExampleOptions() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{
		NamesMap:        map[string]string{"example.com/legacy-queues": "example.com/queues"},
		FailurePolicies: map[string]string{"example.com/queues": "Reject"},
	}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/legacy-queues=1")))
	node.StopPlugins()
	fmt.Println(node.Run(plugintest.Pod("b", "example.com/legacy-queues=1")))
	// Output:
	// <nil>
	// ResourcePluginUnavailable: resource plugin "example.com/queues" is not connected
}

func ExampleResources() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	pod := plugintest.Pod("a", "example.com/queues=4")
	pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "proxy", Resources: plugintest.Resources("example.com/queues=1")})
	fmt.Println(node.Run(pod))
	fmt.Println(node.Container("a", plugintest.Main).Cgroup.Mems, node.Container("a", "proxy").Cgroup.Mems)
	// Output:
	// <nil>
	// 0 1
}

func ExampleFailure() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	err := node.Run(plugintest.Pod("a", "example.com/queues=5"))
	if failure, failed := errors.AsType[*plugintest.Failure](err); failed {
		fmt.Println(failure.Reason)
		fmt.Println(failure.Message)
	}
	// Output:
	// ResourcePluginRefused
	// resource plugin "example.com/queues" refused Allocate: no NUMA node has 5 free
}

func ExampleNode_Container() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=2")))
	container := node.Container("a", plugintest.Main)
	fmt.Println(container.Running, container.Cgroup.Mems, container.Envs)
	// Output:
	// <nil>
	// true 0 map[QUEUES:2]
}

func ExampleNode_Resize() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{TopologyPolicy: "restricted"}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")), node.Run(plugintest.Pod("b", "example.com/queues=2")))
	fmt.Println(node.Resize(plugintest.Pod("a", "example.com/queues=2")))
	// Node 1 has room for 3, but a running container keeps its NUMA nodes.
	fmt.Println(node.Resize(plugintest.Pod("a", "example.com/queues=3")) != nil)
	// Output:
	// <nil> <nil>
	// <nil>
	// true
}

func ExampleNode_Delete() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=4")))
	node.Delete("a")
	fmt.Println(node.Run(plugintest.Pod("b", "example.com/queues=4")), node.Container("b", plugintest.Main).Cgroup.Mems)
	// Output:
	// <nil>
	// <nil> 0
}

func ExampleNode_RestartContainer() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")), node.Resize(plugintest.Pod("a", "example.com/queues=2")))
	fmt.Println(node.Container("a", plugintest.Main).Envs)
	fmt.Println(node.RestartContainer("a", plugintest.Main))
	fmt.Println(node.Container("a", plugintest.Main).Envs)
	// Output:
	// <nil> <nil>
	// map[QUEUES:1]
	// <nil>
	// map[QUEUES:2]
}

func ExampleNode_StopPlugins() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	node.StopPlugins()
	fmt.Println(errors.Is(node.Run(plugintest.Pod("a", "example.com/queues=1")), plugintest.ErrWaiting))
	node.StartPlugins()
	fmt.Println(node.Err("a"))
	// Output:
	// true
	// <nil>
}

func ExampleNode_RestartPlugins() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Allocatable("example.com/queues"))
	node.RestartPlugins(counting("example.com/queues", 8, 8))
	fmt.Println(node.Allocatable("example.com/queues"))
	// Output:
	// 8
	// 16
}

func ExampleNode_RestartKubelet() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")))
	node.RestartKubelet()
	fmt.Println(node.Container("a", plugintest.Main).Starts)
	// Output:
	// <nil>
	// 1
}

func ExampleNode_Reboot() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")))
	node.Reboot()
	fmt.Println(node.Err("a"), node.Container("a", plugintest.Main).Starts)
	// Output:
	// <nil>
	// <nil> 2
}

// A machine may come back with less than it had.
func ExampleNode_PowerOff() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")))
	node.PowerOff()
	node.Configure(plugintest.Options{NUMANodes: map[int]string{0: "0-3"}})
	node.StartKubelet()
	fmt.Println(node.Err("a"))
	node.StartPlugins(counting("example.com/queues", 4))
	fmt.Println(node.Err("a"))
	// Output:
	// <nil>
	// the pod waits: waiting for a grant: resource plugin "example.com/queues" is not connected
	// <nil>
}

func ExampleNode_LoseState() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{TopologyPolicy: "restricted"}, queuePlugin())
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=4")), node.Run(plugintest.Pod("b", "example.com/queues=4")))
	node.Delete("a")
	node.LoseState()
	// The kubelet has reminded the plugin of b, on the NUMA node that it had.
	fmt.Println(node.Container("b", plugintest.Main).Cgroup.Mems)
	// Output:
	// <nil> <nil>
	// 1
}

func ExampleNode_Server() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{}, queuePlugin())
	fmt.Println(node.Server().Ready())
	// Output:
	// <nil>
}

func ExampleNode_Refresh() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	capacities := []float64{4, 4}
	node := plugintest.New(t, plugintest.Options{}, counting("example.com/queues", capacities...))
	capacities[1] = 0
	node.Refresh()
	fmt.Println(node.Allocatable("example.com/queues"))
	// Output:
	// 4
}

func ExampleNode_Warnings() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	plugin, mems := queuePlugin(), "0-1"
	plugin.Adjust = func(state *rp.State) {
		for _, grant := range state.Grants(plugin.Resource) {
			grant.Cgroup.Mems = mems
			state.Revise(grant)
		}
	}
	node := plugintest.New(t, plugintest.Options{}, plugin)
	fmt.Println(node.Run(plugintest.Pod("a", "example.com/queues=1")))
	mems = "7"
	node.Refresh()
	fmt.Println(node.Container("a", plugintest.Main).Cgroup.Mems, node.Warnings()[0].Reason)
	// Output:
	// <nil>
	// 0-1 ResourcePluginInvalidAnswer
}
