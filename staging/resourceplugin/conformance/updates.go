package conformance

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"google.golang.org/grpc"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// follower holds what a stream has said so far.
type follower struct {
	kubelet  *kubelet
	stream   grpc.ServerStreamingClient[extension.Update]
	revision uint64
	pods     map[string]map[string]*api.ResourceAllocationInfo
}

// follow opens a stream and reads its first update.
func (k *kubelet) follow(ctx context.Context) (*follower, error) {
	stream, err := extension.NewUpdatesClient(k.conn).WatchUpdates(ctx, &extension.WatchUpdatesRequest{})
	if err != nil {
		return nil, err
	}
	f := &follower{kubelet: k, stream: stream, pods: map[string]map[string]*api.ResourceAllocationInfo{}}
	return f, f.until("a first update", func() bool { return f.revision > 0 })
}

func (f *follower) until(what string, done func() bool) error {
	for !done() {
		update, err := f.stream.Recv()
		f.kubelet.inspect("WatchUpdates", update, err)
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if update.Revision <= f.revision {
			return fmt.Errorf("revision %d follows %d: they must be positive and grow", update.Revision, f.revision)
		}
		if f.revision == 0 && update.Allocatable == nil {
			return errors.New("the first update lacks the allocatable quantities")
		}
		f.revision = update.Revision
		for _, container := range update.Changed {
			f.pods[container.GetContainer().GetPodUid()] = container.GetAllocation().GetResourceAllocation()
		}
		for _, container := range update.Removed {
			delete(f.pods, container.GetPodUid())
		}
	}
	return nil
}

func (k *kubelet) checkUpdates(ctx context.Context) error {
	if !k.features.GetPushesUpdates() {
		return notApplicable("the plugin does not push updates")
	}
	ctx, cancel := context.WithTimeout(ctx, 3*validation.CallTimeout)
	defer cancel()
	early, err := k.follow(ctx)
	if err != nil {
		return err
	}
	g, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	trailer := g.trailer.Get(extension.RevisionTrailer)
	if len(trailer) != 1 {
		return fmt.Errorf("the reply to Allocate lacks the trailer %s", extension.RevisionTrailer)
	}
	revision, err := strconv.ParseUint(trailer[0], 10, 64)
	if err != nil {
		return fmt.Errorf("the trailer %s is %q, not a decimal number", extension.RevisionTrailer, trailer[0])
	}
	if err := early.until("the revision of the grant", func() bool { return early.revision >= revision }); err != nil {
		return err
	}
	if err := k.compare(g, early.pods[g.pod]); err != nil {
		return fmt.Errorf("at revision %d, when Allocate had said %d: %w", early.revision, revision, err)
	}
	late, err := k.follow(ctx)
	if err != nil {
		return err
	}
	if err := k.compare(g, late.pods[g.pod]); err != nil {
		return fmt.Errorf("in the first update of a new stream: %w", err)
	}
	if err := k.remove(ctx, g.pod); err != nil {
		return err
	}
	return early.until("the removal of a pod", func() bool { return early.pods[g.pod] == nil })
}
