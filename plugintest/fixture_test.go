package plugintest_test

import (
	"context"
	"fmt"
	"slices"

	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const queues = "example.com/queues"

// queuePlugin has 4 queues on each of two NUMA nodes, and takes a container's memory from the node of its queues.
func queuePlugin() rp.Plugin { return counting(queues, 4, 4) }

// counting returns a plugin with these capacities on NUMA nodes 0, 1 and so on. It never splits a request.
func counting(resource string, capacities ...float64) rp.Plugin {
	return rp.Plugin{
		Resource: resource,
		Zones: func() (zones []rp.Zone) {
			for node, capacity := range capacities {
				zones = append(zones, rp.Zone{Location: rp.Location{Node: node}, Capacity: capacity})
			}
			return zones
		},
		Hints: func(_ context.Context, request rp.Request, state *rp.State) ([]rp.Hint, error) {
			hints := []rp.Hint{}
			for _, free := range state.Free(resource, request) {
				if free.Quantity >= request.Quantity {
					hints = append(hints, rp.Hint{Nodes: []int{free.Node}, Preferred: true})
				}
			}
			return hints, nil
		},
		Allocate: func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
			for _, free := range state.Free(resource, request) {
				if free.Quantity >= request.Quantity && request.Allows(free.Node) {
					return rp.Allocation{
						Amounts: []rp.Amount{{Location: free.Location, Quantity: request.Quantity}},
						Cgroup:  rp.Cgroup{Mems: fmt.Sprint(free.Node)},
						Envs:    map[string]string{"QUEUES": fmt.Sprint(request.Quantity)},
					}, nil
				}
			}
			return rp.Allocation{}, fmt.Errorf("no NUMA node has %v free", request.Quantity)
		},
	}
}

// exampleT stands in for the *testing.T that an example lacks.
type exampleT struct{ cleanups []func() }

func (*exampleT) Helper()                           {}
func (*exampleT) Logf(string, ...any)               {}
func (*exampleT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (t *exampleT) Cleanup(cleanup func())          { t.cleanups = append(t.cleanups, cleanup) }

func (t *exampleT) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}
