package endpoint

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Key names a container.
type Key struct {
	Pod       types.UID
	Container string
}

// Reported is what a plugin says that a container has now.
type Reported struct {
	Entries map[string]state.Entry
	// Placements is only set in pushed updates.
	Placements map[string]state.Placement
	// Err says why the above cannot be used. One bad container does not spoil the others.
	Err error
}

// Poll returns every allocation that the plugin holds.
func (e *Endpoint) Poll(ctx context.Context) (map[Key]Reported, error) {
	var reply *pluginapi.GetResourcesAllocationResponse
	if err := e.call(ctx, MethodPoll, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.GetResourcesAllocation(ctx, &pluginapi.GetResourcesAllocationRequest{})
		return err
	}); err != nil {
		return nil, err
	}
	report := make(map[Key]Reported, len(reply.PodResources))
	for uid, pod := range reply.PodResources {
		for container, allocation := range pod.GetContainerResources() {
			entries, err := e.checker.Entries(allocation)
			report[Key{types.UID(uid), container}] = Reported{Entries: entries, Err: e.Invalid(MethodPoll, err)}
		}
	}
	return report, nil
}

// Update is one pushed message. The first of a stream is the plugin's whole state.
type Update struct {
	Revision uint64
	Changed  map[Key]Reported
	Removed  []Key
	// HasSupplies says whether the next two mean anything.
	HasSupplies bool
	Supplies    map[string]state.Supply
	SuppliesErr error
	// Defaults is nil if they are unchanged.
	Defaults    *state.Cpusets
	DefaultsErr error
}

// Watch passes pushed updates to handle until the stream breaks.
func (e *Endpoint) Watch(ctx context.Context, handle func(Update)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		stream  extensionapi.Updates_WatchUpdatesClient
		message *extensionapi.Update
	)
	// Only the first message has a deadline.
	err := e.call(ctx, MethodWatch, CallTimeout, func(deadline context.Context) (err error) {
		stop := context.AfterFunc(deadline, cancel)
		if stream, err = extensionapi.NewUpdatesClient(e.conn).WatchUpdates(ctx, &extensionapi.WatchUpdatesRequest{}); err == nil {
			message, err = receive(stream)
		}
		if !stop() {
			return status.FromContextError(deadline.Err()).Err()
		}
		return err
	})
	for err == nil {
		handle(e.update(message))
		message, err = receive(stream)
		e.checker.Machine.Refresh()
		err = e.failed(MethodWatch, err)
	}
	return err
}

func receive(stream extensionapi.Updates_WatchUpdatesClient) (*extensionapi.Update, error) {
	message, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return nil, status.Error(codes.Unavailable, "the plugin closed the stream")
	}
	return message, err
}

func (e *Endpoint) update(message *extensionapi.Update) Update {
	key := func(c *extensionapi.ContainerReference) Key {
		return Key{types.UID(c.GetPodUid()), c.GetContainerName()}
	}
	update := Update{Revision: message.Revision, Changed: make(map[Key]Reported, len(message.Changed))}
	for _, changed := range message.Changed {
		entries, entriesErr := e.checker.Entries(changed.GetAllocation())
		placements, placementsErr := e.checker.Placements(changed.GetTopology())
		update.Changed[key(changed.GetContainer())] = Reported{Entries: entries, Placements: placements, Err: e.Invalid(MethodWatch, cmp.Or(entriesErr, placementsErr))}
	}
	for _, removed := range message.Removed {
		update.Removed = append(update.Removed, key(removed))
	}
	if message.Allocatable != nil {
		supplies, err := e.checker.Supplies(message.Allocatable)
		update.HasSupplies, update.Supplies, update.SuppliesErr = true, supplies, e.Invalid(MethodWatch, err)
	}
	if message.Defaults != nil {
		defaults, err := e.checker.Defaults(message.Defaults)
		update.Defaults, update.DefaultsErr = &defaults, e.Invalid(MethodWatch, err)
	}
	return update
}
