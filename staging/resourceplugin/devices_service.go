package resourceplugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// healthy is the device plugin API's word.
const healthy = "Healthy"

// inventory is the devices that the kubelet has listed. It lists them again on each
// connection, so they are not stored.
type inventory struct {
	mutex      sync.Mutex
	byResource map[string][]*api.AssociatedDevice
}

func (i *inventory) set(resource string, devices []*api.AssociatedDevice) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if i.byResource == nil {
		i.byResource = map[string][]*api.AssociatedDevice{}
	}
	i.byResource[resource] = devices
}

// list returns a resource's devices as an offer shows them. With a nil offer, all healthy ones are free.
func (i *inventory) list(resource string, offer *api.DeviceRequest) []AssociatedDevice {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	byID := map[string]AssociatedDevice{}
	for _, listed := range i.byResource[resource] {
		device := AssociatedDevice{Status: DeviceUnavailable}
		if offer == nil && listed.GetHealth() == healthy {
			device.Status = DeviceFree
		}
		for _, node := range listed.GetTopology().GetNodes() {
			// Some device plugins pass on sysfs's -1.
			if node.GetID() >= 0 {
				device.Nodes = append(device.Nodes, int(node.GetID()))
			}
		}
		byID[listed.GetID()] = device
	}
	mark := func(ids []string, as DeviceStatus) {
		for _, id := range ids {
			byID[id] = AssociatedDevice{Nodes: byID[id].Nodes, Status: as}
		}
	}
	mark(offer.GetAvailableDevices(), DeviceFree)
	mark(offer.GetReusableDevices(), DeviceReusable)
	var devices []AssociatedDevice
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		devices = append(devices, AssociatedDevice{ID: id, Nodes: byID[id].Nodes, Status: byID[id].Status})
	}
	return devices
}

func (s *service) checkChooses(resource string) error {
	if !slices.Contains(s.plugin.deviceResources(), resource) {
		return fmt.Errorf("the plugin for %s does not choose devices of %.317q", s.plugin.Resource, resource)
	}
	return nil
}

func (s *service) decodeDeviceRequest(ctx context.Context, in *api.AssociatedDeviceRequest) (DeviceRequest, error) {
	offers, counts := map[string]*api.DeviceRequest{}, map[string]int{}
	for _, offer := range in.DeviceRequest {
		if err := s.checkChooses(offer.DeviceName); err != nil {
			return DeviceRequest{}, err
		}
		// A chooser sees each ID once, and counts on there being enough.
		if available := len(slices.Compact(slices.Sorted(slices.Values(offer.AvailableDevices)))); offer.DeviceRequest > uint64(available) {
			return DeviceRequest{}, fmt.Errorf("%d of %s are requested, and %d are on offer", offer.DeviceRequest, offer.DeviceName, available)
		}
		if offer.DeviceRequest > 0 {
			offers[offer.DeviceName], counts[offer.DeviceName] = offer, int(offer.DeviceRequest)
		}
	}
	if in.ResourceRequest == nil || counts[in.DeviceName] == 0 {
		return DeviceRequest{}, fmt.Errorf("the request lacks a container, or a count of %.317q", in.DeviceName)
	}
	request, err := decodeRequest(ctx, in.ResourceRequest)
	devices := map[string][]AssociatedDevice{}
	for _, resource := range s.plugin.deviceResources() {
		devices[resource] = s.inventory.list(resource, offers[resource])
	}
	return DeviceRequest{Request: request, Counts: counts, Devices: devices}, err
}

func (s *service) UpdateAllocatableAssociatedDevices(_ context.Context, in *api.UpdateAllocatableAssociatedDevicesRequest) (*api.UpdateAllocatableAssociatedDevicesResponse, error) {
	if err := s.checkChooses(in.DeviceName); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	s.inventory.set(in.DeviceName, in.Devices)
	return &api.UpdateAllocatableAssociatedDevicesResponse{}, nil
}

func (s *service) GetAssociatedDeviceTopologyHints(ctx context.Context, in *api.AssociatedDeviceRequest) (*api.AssociatedDeviceHintsResponse, error) {
	request, err := s.decodeDeviceRequest(ctx, in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	request.Nodes = nil
	container := in.ResourceRequest
	hints, err := s.ledger.deviceHints(ctx, s.plugin, request)
	if err != nil {
		s.logger.Info("Gave no hints for devices", "pod", container.PodNamespace+"/"+container.PodName, "container", container.ContainerName, "err", err)
		return nil, toStatus(err)
	}
	return &api.AssociatedDeviceHintsResponse{
		PodUid: container.PodUid, PodNamespace: container.PodNamespace, PodName: container.PodName, PodRole: container.PodRole, PodType: container.PodType,
		ContainerName: container.ContainerName, ContainerType: container.ContainerType, ContainerIndex: container.ContainerIndex,
		DeviceName: in.DeviceName, DeviceHints: encodeHints(hints),
	}, nil
}

func (s *service) AllocateAssociatedDevice(ctx context.Context, in *api.AssociatedDeviceRequest) (*api.AssociatedDeviceAllocationResponse, error) {
	request, err := s.decodeDeviceRequest(ctx, in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	request.WholePod = false
	logger := s.logger.With("pod", request.Container.PodNamespace+"/"+request.Container.PodName, "container", request.Container.Name, "deviceResource", in.DeviceName)
	chosen, err := s.ledger.chooseDevices(ctx, s.plugin, request)
	if err != nil {
		logger.Info("Did not choose devices", "err", err)
		return nil, toStatus(err)
	}
	logger.Debug("Chose devices", "ids", chosen[in.DeviceName])
	return &api.AssociatedDeviceAllocationResponse{AllocationResult: &api.AssociatedDeviceAllocation{AllocatedDevices: chosen[in.DeviceName]}}, nil
}
