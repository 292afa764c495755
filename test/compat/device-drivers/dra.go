package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

const (
	driverName = "dra.example.com"
	cdiKind    = driverName + "/device"
	cdiDir     = "/var/run/cdi"
)

// draDriver prepares a claim by writing a CDI file, named after its UID, that sets $CLAIMED_DEVICE.
type draDriver struct{}

func runDRADriver(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("dra", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "how to reach the API server")
	nodeName := flags.String("node-name", "", "the name of this node")
	var devices []resourceapi.Device
	flags.Func("device", "publish a device, as NAME or NAME,ATTRIBUTE=VALUE", func(text string) error {
		devices = append(devices, parseDevice(text))
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	for _, dir := range []string{cdiDir, filepath.Join(kubeletplugin.KubeletPluginsDir, driverName)} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	helper, err := kubeletplugin.Start(ctx, draDriver{},
		kubeletplugin.DriverName(driverName),
		kubeletplugin.KubeClient(client),
		kubeletplugin.NodeName(*nodeName),
		kubeletplugin.HealthService(false),
	)
	if err != nil {
		return err
	}
	defer helper.Stop()
	if len(devices) > 0 {
		pools := map[string]resourceslice.Pool{*nodeName: {Slices: []resourceslice.Slice{{Devices: devices}}}}
		if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// parseDevice also gives a device its name as an attribute, for claims to select it by.
func parseDevice(text string) resourceapi.Device {
	name, pair, _ := strings.Cut(text, ",")
	device := resourceapi.Device{Name: name, Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"name": {StringValue: &name}}}
	if key, value, found := strings.Cut(pair, "="); found {
		attribute := resourceapi.DeviceAttribute{StringValue: &value}
		if number, err := strconv.ParseInt(value, 10, 64); err == nil {
			attribute = resourceapi.DeviceAttribute{IntValue: &number}
		}
		device.Attributes[resourceapi.QualifiedName(key)] = attribute
	}
	return device
}

func cdiFile(claim types.UID) string { return filepath.Join(cdiDir, string(claim)+".json") }

func (draDriver) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		devices, err := prepare(claim)
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

func prepare(claim *resourceapi.ResourceClaim) ([]kubeletplugin.Device, error) {
	spec := cdi.Spec{Version: "0.5.0", Kind: cdiKind}
	var devices []kubeletplugin.Device
	for _, result := range claim.Status.Allocation.Devices.Results {
		spec.Devices = append(spec.Devices, cdi.Device{
			Name:           result.Device,
			ContainerEdits: cdi.ContainerEdits{Env: []string{"CLAIMED_DEVICE=" + result.Device}},
		})
		devices = append(devices, kubeletplugin.Device{
			Requests:     []string{result.Request},
			PoolName:     result.Pool,
			DeviceName:   result.Device,
			CDIDeviceIDs: []string{cdiKind + "=" + result.Device},
		})
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	return devices, os.WriteFile(cdiFile(claim.UID), data, 0o600)
}

func (draDriver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		results[claim.UID] = nil
		if err := os.Remove(cdiFile(claim.UID)); !errors.Is(err, os.ErrNotExist) {
			results[claim.UID] = err
		}
	}
	return results, nil
}

func (draDriver) HandleError(ctx context.Context, err error, message string) {
	klog.FromContext(ctx).Error(err, message)
}

// WatchHealthStatus is never called, since the health service is off.
func (draDriver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}
