package resourceplugin_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const queues = "example.com/queues"

// queuePlugin has 4 queues on each of two NUMA nodes. Examples replace the functions that they are about.
func queuePlugin() rp.Plugin {
	return rp.Plugin{
		Resource: queues,
		Zones: func() []rp.Zone {
			return []rp.Zone{{Location: rp.Location{Node: 0}, Capacity: 4}, {Location: rp.Location{Node: 1}, Capacity: 4}}
		},
		Allocate: func(_ context.Context, request rp.Request, _ *rp.State) (rp.Allocation, error) {
			return rp.Allocation{Amounts: []rp.Amount{{Quantity: request.Quantity}}}, nil
		},
	}
}

// kubelet makes the calls that examples need. This module cannot import plugintest, which a real test would use.
type kubelet struct {
	server *rp.Server
	root   string
	conn   *grpc.ClientConn
	plugin api.ResourcePluginClient
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serve starts a plugin in a folder of its own.
func serve(options rp.Options, plugin rp.Plugin) *kubelet {
	k := &kubelet{root: must(os.MkdirTemp("", "rp"))}
	options.KubeletRootDir, options.Logger = k.root, slog.New(slog.DiscardHandler)
	k.server = must(rp.Start(context.Background(), options, plugin))
	k.conn = must(grpc.NewClient("unix://"+k.server.Socket(plugin.Resource), grpc.WithTransportCredentials(insecure.NewCredentials())))
	k.plugin = api.NewResourcePluginClient(k.conn)
	return k
}

func (k *kubelet) close() {
	_ = k.conn.Close()
	k.server.Stop()
	_ = os.RemoveAll(k.root)
}

// judge accepts the plugin, or refuses it if there is a reason.
func (k *kubelet) judge(reason string) {
	must(registration.NewRegistrationClient(k.conn).NotifyRegistrationStatus(context.Background(), &registration.RegistrationStatus{PluginRegistered: reason == "", Error: reason}))
}

func requestFor(pod string, quantity float64) *api.ResourceRequest {
	return &api.ResourceRequest{PodUid: pod, PodName: pod, ContainerName: "main", ResourceName: queues, ResourceRequests: map[string]float64{queues: quantity}}
}

// allocate prints an error, if there is one.
func (k *kubelet) allocate(pod string, quantity float64) {
	if _, err := k.plugin.Allocate(context.Background(), requestFor(pod, quantity)); err != nil {
		fmt.Printf("%v: %s\n", status.Code(err), status.Convert(err).Message())
	}
}

// chooseDevices offers devices of one resource, and prints those that the plugin chooses.
func (k *kubelet) chooseDevices(pod, resource string, count uint64, free ...string) {
	fmt.Println(must(k.plugin.AllocateAssociatedDevice(context.Background(), &api.AssociatedDeviceRequest{
		ResourceRequest: requestFor(pod, 0), DeviceName: resource,
		DeviceRequest: []*api.DeviceRequest{{DeviceName: resource, DeviceRequest: count, AvailableDevices: free}},
	})).AllocationResult.AllocatedDevices)
}

func (k *kubelet) remove(pod string) {
	must(k.plugin.RemovePod(context.Background(), &api.RemovePodRequest{PodUid: pod}))
}

// cgroup returns a pod's values, by property.
func (k *kubelet) cgroup(pod string) map[string]string {
	values := map[string]string{}
	report := must(k.plugin.GetResourcesAllocation(context.Background(), &api.GetResourcesAllocationRequest{}))
	for _, entry := range report.PodResources[pod].ContainerResources["main"].ResourceAllocation {
		if entry.OciPropertyName != "" {
			values[entry.OciPropertyName] = entry.AllocationResult
		}
	}
	return values
}
