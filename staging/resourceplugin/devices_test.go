package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const gpus, nics = "example.com/gpu", "example.com/nic"

// rotatingChooser never makes the same choice twice running.
type rotatingChooser struct {
	resources []string
	// requests gets each request. answer and err replace the choice.
	requests chan DeviceRequest
	calls    int
	answer   map[string][]string
	err      error
}

func newChooser(resources ...string) *rotatingChooser {
	return &rotatingChooser{resources: resources, requests: make(chan DeviceRequest, 100)}
}

func (c *rotatingChooser) DeviceResources() []string { return c.resources }

func (c *rotatingChooser) ChooseDevices(_ context.Context, request DeviceRequest, _ *State) (map[string][]string, error) {
	c.requests <- request
	if c.answer != nil || c.err != nil {
		return c.answer, c.err
	}
	chosen := map[string][]string{}
	for resource, count := range request.Counts {
		free := request.IDs(resource, DeviceFree)
		first := c.calls % len(free)
		chosen[resource] = slices.Concat(request.IDs(resource, DeviceReusable), free[first:], free[:first])[:count]
	}
	c.calls++
	return chosen, nil
}

type hintingChooser struct{ *rotatingChooser }

func (hintingChooser) DeviceHints(context.Context, DeviceRequest, *State) ([]Hint, error) {
	return []Hint{{Nodes: []int{1}, Preferred: true}}, nil
}

// startChooser tells the plugin of g0-g3 and n0-n3, two of each to a node. n3 is unhealthy.
func startChooser(t *testing.T, options Options, plugin Plugin) *instance {
	i := start(t, options, plugin)
	for resource, prefix := range map[string]string{gpus: "g", nics: "n"} {
		update := &api.UpdateAllocatableAssociatedDevicesRequest{DeviceName: resource}
		for n := range 4 {
			device := &api.AssociatedDevice{ID: fmt.Sprint(prefix, n), Health: "Healthy", Topology: &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(n / 2)}}}}
			if device.ID == "n3" {
				device.Health = "Unhealthy"
			}
			update.Devices = append(update.Devices, device)
		}
		_, err := i.UpdateAllocatableAssociatedDevices(t.Context(), update)
		require.NoError(t, err)
	}
	return i
}

// offerOf takes IDs between spaces, with a * before a reusable one.
func offerOf(resource string, count uint64, ids string) *api.DeviceRequest {
	offer := &api.DeviceRequest{DeviceName: resource, DeviceRequest: count}
	for _, id := range strings.Fields(ids) {
		id, reusable := strings.CutPrefix(id, "*")
		if offer.AvailableDevices = append(offer.AvailableDevices, id); reusable {
			offer.ReusableDevices = append(offer.ReusableDevices, id)
		}
	}
	return offer
}

// askFor takes a container as "pod/name".
func askFor(container string, offers ...*api.DeviceRequest) *api.AssociatedDeviceRequest {
	pod, name, _ := strings.Cut(container, "/")
	request := &api.AssociatedDeviceRequest{ResourceRequest: wireRequest(pod, 0), DeviceRequest: offers, DeviceName: offers[0].DeviceName}
	request.ResourceRequest.ContainerName = name
	return request
}

// choose makes the kubelet's call for each resource in turn.
func (i *instance) choose(request *api.AssociatedDeviceRequest) (ids []string) {
	for _, offer := range request.DeviceRequest {
		request.DeviceName = offer.DeviceName
		reply, err := i.AllocateAssociatedDevice(i.t.Context(), request)
		require.NoError(i.t, err)
		ids = append(ids, reply.AllocationResult.AllocatedDevices...)
	}
	return ids
}

func TestOneChoiceAnswersForAllResources(t *testing.T) {
	chooser := newChooser(gpus, nics)
	i := startChooser(t, newOptions(t), Plugin{Resource: slots, Devices: chooser})
	options, err := i.GetResourcePluginOptions(t.Context(), &api.Empty{})
	require.NoError(t, err)
	require.Equal(t, []string{gpus, nics}, options.AssociatedDevices)
	require.False(t, options.WithTopologyAlignment)

	request := askFor("a/main", offerOf(gpus, 1, "g0 g1 g2"), offerOf(nics, 1, "n0 n1 n2"))
	require.Equal(t, []string{"g0", "n0"}, i.choose(request))
	require.Equal(t, []string{"g0", "n0"}, i.choose(request))
	require.Len(t, chooser.requests, 1)
	require.Empty(t, i.held(), "a choice is no grant")

	request.ResourceRequest.Hint.Nodes = []uint64{0}
	require.Equal(t, []string{"g1", "n1"}, i.choose(request), "for other nodes")
	request.DeviceRequest[1] = offerOf(nics, 1, "n2")
	require.Equal(t, []string{"g2", "n2"}, i.choose(request), "once a chosen device has gone")
}

func TestAChooserSeesWhoHasEachDevice(t *testing.T) {
	options, chooser := newOptions(t), newChooser(gpus, nics)
	plugin := Plugin{Resource: slots, Devices: chooser}
	i := startChooser(t, options, plugin)
	// These containers got their devices while the plugin was down.
	require.Equal(t, []string{"g0", "n0"}, i.choose(askFor("a/main", offerOf(gpus, 1, "*g0"), offerOf(nics, 1, "*n0"))))
	require.Equal(t, []string{"g1", "n1"}, i.choose(askFor("b/first", offerOf(gpus, 1, "*g1"), offerOf(nics, 1, "*n1"))))
	require.Empty(t, chooser.requests)
	i.Stop()
	i = startChooser(t, options, plugin)

	i.choose(askFor("b/main", offerOf(gpus, 2, "*g2 g3")))
	require.Equal(t, map[string][]AssociatedDevice{
		gpus: {{"g0", []int{0}, DeviceUnavailable}, {"g1", []int{0}, DeviceInPod}, {"g2", []int{1}, DeviceReusable}, {"g3", []int{1}, DeviceFree}},
		nics: {{"n0", []int{0}, DeviceUnavailable}, {"n1", []int{0}, DeviceInPod}, {"n2", []int{1}, DeviceFree}, {"n3", []int{1}, DeviceUnavailable}},
	}, (<-chooser.requests).Devices)

	require.NoError(t, i.remove("b"))
	i.choose(askFor("c/main", offerOf(gpus, 1, "g1")))
	require.Equal(t, []string{"n1", "n2"}, (<-chooser.requests).IDs(nics, DeviceFree))

	// The first pod is never removed, but its GPU is offered again.
	i.choose(askFor("d/main", offerOf(gpus, 1, "g0")))
	require.Equal(t, []string{"n0", "n1", "n2"}, (<-chooser.requests).IDs(nics, DeviceFree))
	require.NoError(t, errors.Join(i.remove("c"), i.remove("d")))
	require.NoError(t, i.ledger.locked(t.Context(), func(state *State) error {
		require.Empty(t, state.Grants(choicesOf(slots)))
		return nil
	}))
}

func TestAllocateSeesTheChosenDevices(t *testing.T) {
	plugin := slotPlugin()
	plugin.Devices = newChooser(gpus, nics)
	plugin.Allocate = func(_ context.Context, request Request, state *State) (Allocation, error) {
		return Allocation{Envs: map[string]string{"ON": fmt.Sprint(state.Devices(slots, request.Container))}}, nil
	}
	i := startChooser(t, newOptions(t), plugin)
	i.choose(askFor("a/main", offerOf(gpus, 2, "g2 g3")))
	reply, err := i.Allocate(t.Context(), wireRequest("a", 0))
	require.NoError(t, err)
	require.Equal(t, "map[example.com/gpu:[g2 g3]]", reply.AllocationResult.ResourceAllocation[slots].Envs["ON"])
}

func TestDeviceHints(t *testing.T) {
	i := startChooser(t, newOptions(t), Plugin{Resource: slots, Devices: hintingChooser{newChooser(gpus, nics)}})
	options, err := i.GetResourcePluginOptions(t.Context(), &api.Empty{})
	require.NoError(t, err)
	require.True(t, options.WithTopologyAlignment)
	reply, err := i.GetAssociatedDeviceTopologyHints(t.Context(), askFor("a/main", offerOf(gpus, 1, "g0 g2")))
	require.NoError(t, err)
	require.Equal(t, []uint64{1}, reply.DeviceHints.Hints[0].Nodes)
	reply, err = i.GetAssociatedDeviceTopologyHints(t.Context(), askFor("a/main", offerOf(gpus, 1, "*g0")))
	require.NoError(t, err)
	require.Nil(t, reply.DeviceHints, "a container that has its devices must be allowed to keep them")
}

func TestBadChoicesAreNamed(t *testing.T) {
	for want, answer := range map[string]map[string][]string{
		"chose 1 of example.com/gpu, 1 of them different, and 2 are": {gpus: {"g0"}},
		"chose 2 of example.com/gpu, 1 of them different":            {gpus: {"g0", "g0"}},
		`"g3", which is not on offer`:                                {gpus: {"g0", "g3"}},
		"before the pod's reusable ones":                             {gpus: {"g1", "g2"}},
		"example.com/nic, which the container does not request":      {gpus: {"g0", "g1"}, nics: {"n0"}},
	} {
		chooser := newChooser(gpus, nics)
		chooser.answer = answer
		_, err := startChooser(t, newOptions(t), Plugin{Resource: slots, Devices: chooser}).AllocateAssociatedDevice(t.Context(), askFor("a/main", offerOf(gpus, 2, "*g0 g1 g2")))
		require.ErrorContains(t, err, want)
	}
	chooser := newChooser(gpus, nics)
	chooser.err = ErrUnavailable
	_, err := startChooser(t, newOptions(t), Plugin{Resource: slots, Devices: chooser}).AllocateAssociatedDevice(t.Context(), askFor("a/main", offerOf(gpus, 1, "g0")))
	require.Equal(t, codes.Unavailable, status.Code(err))
}

func TestBadDeviceRequestsAreRefused(t *testing.T) {
	i := startChooser(t, newOptions(t), Plugin{Resource: slots, Devices: newChooser(gpus, nics)})
	for _, request := range []*api.AssociatedDeviceRequest{
		{},
		askFor("a/", offerOf(gpus, 1, "g0")),
		askFor("a/main", offerOf(gpus, 0, "g0")),
		askFor("a/main", offerOf(gpus, 1<<63, "g0")),
		askFor("a/main", offerOf(gpus, 2, "g0 g0")),
		askFor("a/main", offerOf("example.com/other", 1, "x")),
	} {
		_, err := i.AllocateAssociatedDevice(t.Context(), request)
		require.Equal(t, codes.InvalidArgument, status.Code(err), request)
	}
}

func TestBadChoosersDoNotStart(t *testing.T) {
	for want, plugins := range map[string][]Plugin{
		"names no resource":                     {{Resource: slots, Devices: newChooser()}},
		`"gpu", which is not a device plugin's`: {{Resource: slots, Devices: newChooser("gpu")}},
		"the plugin for example.com/slots has":  {{Resource: slots, Devices: newChooser(slots)}},
		"the plugin for example.com/first has":  {{Resource: "example.com/first", Devices: newChooser(gpus)}, {Resource: slots, Devices: newChooser(gpus)}},
		"needs both Zones and Allocate":         {{Resource: slots, Devices: newChooser(gpus), Zones: slotPlugin().Zones}},
	} {
		_, err := Start(t.Context(), newOptions(t), plugins...)
		require.ErrorContains(t, err, want)
	}
}
