package resourceplugin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// A program starts its plugins, and waits until a signal ends the context or the server fails.
func ExampleStart() {
	root := must(os.MkdirTemp("", "rp")) // On a node, leave KubeletRootDir empty.
	defer func() { _ = os.RemoveAll(root) }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	server, err := rp.Start(ctx, rp.Options{KubeletRootDir: root, Logger: slog.New(slog.DiscardHandler)}, queuePlugin())
	if err != nil {
		panic(err)
	}
	fmt.Println(filepath.Base(filepath.Dir(server.Socket(queues))))
	stop()
	server.Wait()
	fmt.Println(server.Err())
	// Output:
	// plugins_registry
	// <nil>
}

// In these examples, serve calls Start, and returns something that makes the kubelet's calls.
func ExamplePlugin() {
	kubelet := serve(rp.Options{}, rp.Plugin{
		Resource: "example.com/queues",
		Zones:    func() []rp.Zone { return []rp.Zone{{Location: rp.Location{Node: 0}, Capacity: 5, Reserved: 1}} },
		Allocate: func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
			free := state.Free("example.com/queues", request)[0]
			if free.Quantity < request.Quantity {
				return rp.Allocation{}, fmt.Errorf("%v requested, and %v free", request.Quantity, free.Quantity)
			}
			return rp.Allocation{Amounts: []rp.Amount{{Location: free.Location, Quantity: request.Quantity}}, Cgroup: rp.Cgroup{Mems: "0"}}, nil
		},
	})
	defer kubelet.close()
	kubelet.allocate("a", 3)
	fmt.Println(kubelet.cgroup("a"))
	kubelet.allocate("b", 3)
	// Output:
	// map[CpusetMems:0]
	// Unknown: 3 requested, and 1 free
}

func ExampleErrUnavailable() {
	plugin := queuePlugin()
	plugin.Allocate = func(context.Context, rp.Request, *rp.State) (rp.Allocation, error) {
		return rp.Allocation{}, fmt.Errorf("the card is resetting: %w", rp.ErrUnavailable)
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	// With this code the pod waits instead of failing.
	kubelet.allocate("a", 1)
	// Output: Unavailable: the card is resetting: temporarily unavailable
}

// Release gets each grant that a container has had.
func ExampleGrant() {
	plugin := queuePlugin()
	plugin.Release = func(_ context.Context, grant rp.Grant) error {
		fmt.Println(grant.Container.PodName, grant.Requested, grant.Replaced)
		return nil
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.allocate("a", 1)
	kubelet.allocate("a", 2)
	kubelet.remove("a")
	// Output:
	// a 1 true
	// a 2 false
}

func ExampleAllocation() {
	kubelet := serve(rp.Options{}, rp.Plugin{Resource: queues, Zones: queuePlugin().Zones,
		Allocate: func(context.Context, rp.Request, *rp.State) (rp.Allocation, error) {
			return rp.Allocation{
				Cgroup:        rp.Cgroup{CPUs: "2-3", CPUQuota: -1},
				ExclusiveCPUs: "2-3",
				Envs:          map[string]string{"QUEUE": "/dev/queue"},
				Devices:       []rp.Device{{HostPath: "/dev/queue7", ContainerPath: "/dev/queue", Permissions: "rw"}},
				Mounts:        []rp.Mount{{HostPath: "/opt/queues/lib", ContainerPath: "/opt/lib", ReadOnly: true}},
			}, nil
		},
	})
	defer kubelet.close()
	kubelet.allocate("a", 1)
	fmt.Println(kubelet.cgroup("a"))
	// Output: map[CpuQuota:-1 CpusetCpus:2-3]
}

func ExampleAllocation_Nodes() {
	allocation := rp.Allocation{Amounts: []rp.Amount{
		{Location: rp.Location{Node: 1, Type: "NIC", Name: "eth1"}, Quantity: 100},
		{Location: rp.Location{Node: rp.AnyNode}, Quantity: 100},
	}}
	fmt.Println(allocation.Nodes())
	// Output: [1]
}

func ExampleNodeHints() {
	// 3 would fit one node of an idle machine, but now need both.
	holds := func(room map[int]float64) func([]int) bool {
		return func(nodes []int) bool {
			total := 0.0
			for _, node := range nodes {
				total += room[node]
			}
			return total >= 3
		}
	}
	fmt.Printf("%+v\n", rp.NodeHints([]int{0, 1}, holds(map[int]float64{0: 2, 1: 2}), holds(map[int]float64{0: 4, 1: 4})))
	// Output: [{Nodes:[0 1] Preferred:false}]
}

func ExampleRequest_Allows() {
	fmt.Println(rp.Request{Nodes: []int{1}}.Allows(0), rp.Request{Nodes: []int{1}}.Allows(1), rp.Request{}.Allows(0))
	// Output: false true true
}

func ExampleRequest_Current() {
	request := rp.Request{Container: rp.Container{Name: "db"}, Pod: []rp.ContainerRequests{
		{Name: "db", Type: rp.Main, Current: rp.Cpusets{CPUs: "2-3", Mems: "0"}},
		{Name: "proxy", Type: rp.Sidecar},
	}}
	fmt.Println(request.Current().CPUs)
	// Output: 2-3
}

func ExampleRequest_Replaces() {
	grant := rp.Grant{Container: rp.Container{PodUID: "a", Name: "proxy"}}
	request := rp.Request{Container: rp.Container{PodUID: "a", Name: "db"}}
	fmt.Println(request.Replaces(grant))
	request.WholePod = true
	fmt.Println(request.Replaces(grant))
	// Output:
	// false
	// true
}

func ExampleState_Free() {
	plugin := queuePlugin()
	takeFromNode0 := plugin.Allocate
	plugin.Allocate = func(ctx context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		fmt.Println(request.Container.PodName, "could have", state.Free(queues, request)[0].Quantity)
		return takeFromNode0(ctx, request, state)
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.allocate("a", 1)
	kubelet.allocate("b", 2)
	// In a resize, what a container holds counts as free.
	kubelet.allocate("a", 2)
	// Output:
	// a could have 4
	// b could have 3
	// a could have 2
}

func ExampleState_Grant() {
	plugin := queuePlugin()
	plugin.Allocate = func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		if old, found := state.Grant(queues, request.Container); found && request.Quantity < old.Requested {
			return rp.Allocation{}, fmt.Errorf("%v queues are in use, and none can be given back", old.Requested)
		}
		return rp.Allocation{}, nil
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.allocate("a", 2)
	kubelet.allocate("a", 1)
	// Output: Unknown: 2 queues are in use, and none can be given back
}

func ExampleState_Grants() {
	plugin := queuePlugin()
	plugin.Allocate = func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		if others := slices.DeleteFunc(state.Grants(queues), request.Replaces); len(others) > 0 {
			return rp.Allocation{}, fmt.Errorf("pod %s has the card", others[0].Container.PodName)
		}
		return rp.Allocation{}, nil
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.allocate("a", 1)
	kubelet.allocate("b", 1)
	// Output: Unknown: pod a has the card
}

func ExampleState_Revise() {
	plugin := queuePlugin()
	plugin.Adjust = func(state *rp.State) {
		grants := state.Grants(queues)
		for _, grant := range grants {
			grant.Cgroup.CPUShares = int64(1024 / len(grants))
			state.Revise(grant)
		}
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.allocate("a", 1)
	fmt.Println(kubelet.cgroup("a"))
	kubelet.allocate("b", 1)
	fmt.Println(kubelet.cgroup("a"))
	// Output:
	// map[CpuShares:1024]
	// map[CpuShares:512]
}

// lastGPUs chooses the GPUs with the highest IDs.
type lastGPUs struct{}

func (lastGPUs) DeviceResources() []string { return []string{"example.com/gpu"} }

func (lastGPUs) ChooseDevices(_ context.Context, request rp.DeviceRequest, _ *rp.State) (map[string][]string, error) {
	ids := append(request.IDs("example.com/gpu", rp.DeviceFree), request.IDs("example.com/gpu", rp.DeviceReusable)...)
	return map[string][]string{"example.com/gpu": ids[len(ids)-request.Counts["example.com/gpu"]:]}, nil
}

func ExampleDeviceChooser() {
	kubelet := serve(rp.Options{}, rp.Plugin{Resource: "example.com/chooser", Devices: lastGPUs{}})
	defer kubelet.close()
	kubelet.chooseDevices("a", "example.com/gpu", 2, "gpu0", "gpu1", "gpu2")
	// Output: [gpu1 gpu2]
}

func ExampleDeviceRequest_IDs() {
	request := rp.DeviceRequest{Devices: map[string][]rp.AssociatedDevice{
		"example.com/gpu": {{ID: "gpu0", Status: rp.DeviceUnavailable}, {ID: "gpu1", Status: rp.DeviceFree}},
	}}
	fmt.Println(request.IDs("example.com/gpu", rp.DeviceFree))
	// Output: [gpu1]
}

func ExampleState_Devices() {
	plugin := queuePlugin()
	plugin.Devices = lastGPUs{}
	plugin.Allocate = func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		fmt.Println("queues on", state.Devices(queues, request.Container))
		return rp.Allocation{}, nil
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	kubelet.chooseDevices("a", "example.com/gpu", 1, "gpu0", "gpu1")
	kubelet.allocate("a", 1)
	// Output:
	// [gpu1]
	// queues on map[example.com/gpu:[gpu1]]
}

func ExampleServer_Refresh() {
	plugin, read := queuePlugin(), make(chan string, 2)
	plugin.Zones = func() []rp.Zone {
		read <- "reading the hardware"
		return nil
	}
	kubelet := serve(rp.Options{}, plugin)
	defer kubelet.close()
	fmt.Println(<-read)
	// Call it when the hardware has changed.
	kubelet.server.Refresh()
	fmt.Println(<-read)
	// Output:
	// reading the hardware
	// reading the hardware
}

func ExampleServer_WaitReady() {
	kubelet := serve(rp.Options{}, queuePlugin())
	defer kubelet.close()
	kubelet.judge("a device plugin offers that resource")
	if refusal, refused := errors.AsType[*rp.RegistrationError](kubelet.server.WaitReady(context.Background())); refused {
		fmt.Println(refusal)
	}
	// Output: the kubelet refused the plugin for example.com/queues: a device plugin offers that resource
}

func ExampleServer_Ready() {
	kubelet := serve(rp.Options{}, queuePlugin())
	defer kubelet.close()
	fmt.Println(kubelet.server.Ready() == nil)
	kubelet.judge("")
	fmt.Println(kubelet.server.Ready() == nil)
	// Output:
	// false
	// true
}

func ExampleServer_Live() {
	kubelet := serve(rp.Options{}, queuePlugin())
	defer kubelet.close()
	fmt.Println(kubelet.server.Live())
	kubelet.server.Stop()
	fmt.Println(kubelet.server.Live())
	// Output:
	// <nil>
	// the server has stopped
}

func ExampleServer_Metrics() {
	kubelet := serve(rp.Options{}, queuePlugin())
	defer kubelet.close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(kubelet.server.Metrics())
	kubelet.allocate("a", 3)
	for _, family := range must(registry.Gather()) {
		if family.GetName() == "resource_plugin_zone_used" {
			fmt.Println(family.Metric[0].Gauge.GetValue(), family.Metric[1].Gauge.GetValue())
		}
	}
	// Output: 3 0
}

func ExampleOptions() {
	dir := must(os.MkdirTemp("", "rp"))
	defer func() { _ = os.RemoveAll(dir) }()
	// On the pod network, use a port such as ":8081" and the kubelet's HTTP probes.
	socket := filepath.Join(dir, "health.sock")
	kubelet := serve(rp.Options{HealthAddress: socket}, queuePlugin())
	defer kubelet.close()

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	for _, page := range []string{"/healthz", "/readyz"} {
		reply := must(client.Get("http://plugin" + page))
		must(io.Copy(io.Discard, reply.Body))
		_ = reply.Body.Close()
		fmt.Println(page, reply.Status)
	}
	// Output:
	// /healthz 200 OK
	// /readyz 503 Service Unavailable
}

func ExampleInterceptors() {
	logCalls := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		fmt.Println(path.Base(info.FullMethod))
		return handler(ctx, request)
	}
	kubelet := serve(rp.Options{Interceptors: &rp.Interceptors{Unary: []grpc.UnaryServerInterceptor{logCalls}}}, queuePlugin())
	defer kubelet.close()
	kubelet.allocate("a", 1)
	kubelet.remove("a")
	// Output:
	// Allocate
	// RemovePod
}
