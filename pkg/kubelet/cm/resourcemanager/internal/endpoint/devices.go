package endpoint

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	devicepluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/offer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// The names of the methods for associated devices.
const (
	MethodUpdateDevices  = "UpdateAllocatableAssociatedDevices"
	MethodDeviceHints    = "GetAssociatedDeviceTopologyHints"
	MethodAllocateDevice = "AllocateAssociatedDevice"
)

// UpdateDevices tells the plugin of a resource's devices if they have changed, and reports whether it did.
func (e *Endpoint) UpdateDevices(ctx context.Context, resource string, devices []device.Device) (bool, error) {
	update := &pluginapi.UpdateAllocatableAssociatedDevicesRequest{DeviceName: resource}
	for _, d := range devices {
		update.Devices = append(update.Devices, deviceMessage(d))
	}
	e.mu.Lock()
	last := e.toldDevices[resource]
	e.mu.Unlock()
	if len(devices) == 0 {
		// Katalyst refuses an empty list, so the devices that are gone are called unhealthy.
		for _, d := range last.GetDevices() {
			update.Devices = append(update.Devices, &pluginapi.AssociatedDevice{ID: d.ID, Health: devicepluginapi.Unhealthy, Topology: d.Topology})
		}
	}
	if len(update.Devices) == 0 || proto.Equal(update, last) {
		return false, nil
	}
	err := e.call(ctx, MethodUpdateDevices, CallTimeout, func(ctx context.Context) error {
		// Two updates at once could be applied in one order and noted in the other.
		select {
		case e.updatingDevices <- struct{}{}:
			defer func() { <-e.updatingDevices }()
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
		_, err := e.client.UpdateAllocatableAssociatedDevices(ctx, update)
		if err == nil || status.Code(err) == codes.Unimplemented {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.toldDevices[resource] = update
			return nil
		}
		return err
	})
	return err == nil, err
}

func deviceMessage(d device.Device) *pluginapi.AssociatedDevice {
	message := &pluginapi.AssociatedDevice{ID: d.ID, Health: devicepluginapi.Unhealthy}
	if d.Healthy {
		message.Health = devicepluginapi.Healthy
	}
	if len(d.NUMANodes) > 0 {
		message.Topology = &pluginapi.TopologyInfo{}
	}
	for _, node := range d.NUMANodes {
		message.Topology.Nodes = append(message.Topology.Nodes, &pluginapi.NUMANode{ID: node})
	}
	return message
}

// DeviceHints asks where the devices of one of the offers should be: nil means anywhere, empty means nowhere.
func (e *Endpoint) DeviceHints(ctx context.Context, r request.Request, offers []offer.Offer, resource string) ([]numa.Hint, error) {
	var reply *pluginapi.AssociatedDeviceHintsResponse
	if err := e.call(e.withPodRequests(ctx, r), MethodDeviceHints, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.GetAssociatedDeviceTopologyHints(ctx, deviceRequest(r, r.HintsMessage(), offers, resource))
		return err
	}); err != nil && !IsUnimplemented(err) {
		return nil, err
	}
	lists := &pluginapi.ResourceHintsResponse{ResourceHints: []*pluginapi.ResourceHintsEntry{{Key: resource, Value: reply.GetDeviceHints()}}}
	hints, err := e.checker.Hints(lists, resource)
	return hints, e.Invalid(MethodDeviceHints, err)
}

// AllocateDevice has the plugin choose from one of the offers.
func (e *Endpoint) AllocateDevice(ctx context.Context, r request.Request, hint numa.Hint, offers []offer.Offer, target offer.Offer) ([]string, error) {
	var reply *pluginapi.AssociatedDeviceAllocationResponse
	if err := e.call(e.withPodRequests(ctx, r), MethodAllocateDevice, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.AllocateAssociatedDevice(ctx, deviceRequest(r, r.AllocateMessage(hint), offers, target.Resource))
		return err
	}); err != nil {
		return nil, err
	}
	ids := slices.Sorted(slices.Values(reply.GetAllocationResult().GetAllocatedDevices()))
	return ids, e.Invalid(MethodAllocateDevice, target.Check(ids))
}

func deviceRequest(r request.Request, resourceRequest *pluginapi.ResourceRequest, offers []offer.Offer, resource string) *pluginapi.AssociatedDeviceRequest {
	message := &pluginapi.AssociatedDeviceRequest{ResourceRequest: resourceRequest, DeviceName: resource}
	if r.Need.Requested {
		message.AccompanyResourceName = r.Need.Name
	}
	for _, o := range offers {
		message.DeviceRequest = append(message.DeviceRequest, &pluginapi.DeviceRequest{
			DeviceName: o.Resource, Hint: resourceRequest.Hint, AvailableDevices: o.Available, ReusableDevices: o.Reusable, DeviceRequest: uint64(o.Count),
		})
	}
	return message
}
