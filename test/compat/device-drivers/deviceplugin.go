package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"
)

// devicePlugin offers devices, and names a container's in a variable.
type devicePlugin struct {
	deviceapi.UnimplementedDevicePluginServer
	resource string
	devices  []*deviceapi.Device
	variable string
}

func runDevicePlugin(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("device-plugin", flag.ExitOnError)
	resource := flags.String("resource", "example.com/device", "the resource to offer")
	nodeList := flags.String("numa-nodes", "0", "the NUMA nodes that have a device")
	perNode := flags.Int("per-node", 1, "how many devices each has; they are numbered from the node's number times this")
	unhealthy := flags.String("unhealthy", "", "the ID of a device that has failed")
	listed := flags.String("devices", "", "the devices to offer instead, between commas, each as ID or ID@NUMA-NODE")
	variable := flags.String("variable", "DEVICES", "the variable that names a container's devices")
	if err := flags.Parse(args); err != nil {
		return err
	}
	nodes, err := cpuset.Parse(*nodeList)
	if err != nil {
		return fmt.Errorf("--numa-nodes: %w", err)
	}
	var entries []string
	for _, node := range nodes.List() {
		for i := range *perNode {
			entries = append(entries, fmt.Sprintf("device-%d@%d", node**perNode+i, node))
		}
	}
	if *listed != "" {
		entries = strings.Split(*listed, ",")
	}
	plugin := &devicePlugin{resource: *resource, variable: *variable}
	for _, entry := range entries {
		device, err := parsePluginDevice(entry, *unhealthy)
		if err != nil {
			return fmt.Errorf("--devices: %w", err)
		}
		plugin.devices = append(plugin.devices, device)
	}
	for ctx.Err() == nil {
		if err := plugin.serve(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

func parsePluginDevice(entry, unhealthy string) (*deviceapi.Device, error) {
	id, nodeText, placed := strings.Cut(entry, "@")
	device := &deviceapi.Device{ID: id, Health: deviceapi.Healthy}
	if id == unhealthy {
		device.Health = deviceapi.Unhealthy
	}
	if !placed {
		return device, nil
	}
	node, err := strconv.ParseInt(nodeText, 10, 64)
	device.Topology = &deviceapi.TopologyInfo{Nodes: []*deviceapi.NUMANode{{ID: node}}}
	return device, err
}

// serve registers, and returns when a kubelet that starts has deleted the socket.
func (p *devicePlugin) serve(ctx context.Context) error {
	socket := filepath.Join(deviceapi.DevicePluginPath, fmt.Sprintf("device-%d.sock", os.Getpid()))
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	deviceapi.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient("unix://"+deviceapi.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	request := &deviceapi.RegisterRequest{Version: deviceapi.Version, Endpoint: filepath.Base(socket), ResourceName: p.resource}
	if _, err := deviceapi.NewRegistrationClient(conn).Register(ctx, request, grpc.WaitForReady(true)); err != nil {
		return fmt.Errorf("register %s: %w", p.resource, err)
	}
	return wait.PollUntilContextCancel(ctx, 200*time.Millisecond, false, func(context.Context) (bool, error) {
		_, err := os.Stat(socket)
		return err != nil, nil
	})
}

func (*devicePlugin) GetDevicePluginOptions(context.Context, *deviceapi.Empty) (*deviceapi.DevicePluginOptions, error) {
	return &deviceapi.DevicePluginOptions{}, nil
}

func (p *devicePlugin) ListAndWatch(_ *deviceapi.Empty, stream deviceapi.DevicePlugin_ListAndWatchServer) error {
	if err := stream.Send(&deviceapi.ListAndWatchResponse{Devices: p.devices}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (p *devicePlugin) Allocate(_ context.Context, request *deviceapi.AllocateRequest) (*deviceapi.AllocateResponse, error) {
	response := &deviceapi.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses, &deviceapi.ContainerAllocateResponse{
			Envs: map[string]string{p.variable: strings.Join(slices.Sorted(slices.Values(container.GetDevicesIds())), ",")},
		})
	}
	return response, nil
}
