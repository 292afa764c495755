package plugintest_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const gpu = "example.com/gpu"

// lastFirst chooses the free GPUs with the highest IDs.
type lastFirst struct{}

func (lastFirst) DeviceResources() []string { return []string{gpu} }

func (lastFirst) ChooseDevices(_ context.Context, request rp.DeviceRequest, _ *rp.State) (map[string][]string, error) {
	ids := request.IDs(gpu, rp.DeviceReusable)
	for _, device := range slices.Backward(request.Devices[gpu]) {
		if device.Status == rp.DeviceFree && slices.ContainsFunc(device.Nodes, request.Allows) {
			ids = append(ids, device.ID)
		}
	}
	return map[string][]string{gpu: ids[:min(len(ids), request.Counts[gpu])]}, nil
}

func ExampleDevice() {
	t := &exampleT{} // In a test, use its *testing.T.
	defer t.end()
	node := plugintest.New(t, plugintest.Options{Devices: map[string][]plugintest.Device{gpu: {
		{ID: "gpu0", Nodes: []int{0}}, {ID: "gpu1", Nodes: []int{0}}, {ID: "gpu2", Nodes: []int{1}}, {ID: "gpu3", Nodes: []int{1}, Unhealthy: true},
	}}}, rp.Plugin{Resource: "example.com/chooser", Devices: lastFirst{}})
	run := func(name string) {
		err := node.Run(plugintest.Pod(name, gpu+"=2"))
		fmt.Println(err == nil, node.Container(name, plugintest.Main).DeviceIDs[gpu])
	}
	run("a")
	node.Reboot()
	fmt.Println(node.Err("a"), node.Container("a", plugintest.Main).DeviceIDs[gpu])
	run("b")
	node.Delete("a")
	run("b")
	// Output:
	// true [gpu1 gpu2]
	// <nil> [gpu1 gpu2]
	// false []
	// true [gpu1 gpu2]
}
