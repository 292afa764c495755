package podresources

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// minEventInterval bounds the work that a watcher costs while a plugin floods.
const minEventInterval = 20 * time.Millisecond

type watcher struct {
	podresourcesapi.UnimplementedWatcherServer
	manager *resourcemanager.Manager
}

// Watch compares views rather than queueing events. A slow client therefore
// blocks only its own goroutine, and costs one old view.
func (w *watcher) Watch(_ *podresourcesapi.WatchRequest, stream podresourcesapi.Watcher_WatchServer) error {
	if w.manager == nil {
		return errGateOff
	}
	sent := &resourcemanager.View{}
	for snapshot := true; ; snapshot = false {
		view := w.manager.View()
		event := difference(sent, view)
		if event.Snapshot = snapshot; proto.Size(event) > 0 {
			if err := stream.Send(event); err != nil {
				return err
			}
		}
		sent = view
		time.Sleep(minEventInterval)
		select {
		case <-view.Outdated():
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

func difference(old, view *resourcemanager.View) *podresourcesapi.WatchEvent {
	event := &podresourcesapi.WatchEvent{}
	for uid, pod := range view.Pods {
		if old.Pods[uid] != pod {
			event.Changed = append(event.Changed, pod)
		}
	}
	for uid := range old.Pods {
		if view.Pods[uid] == nil {
			event.RemovedPodUids = append(event.RemovedPodUids, string(uid))
		}
	}
	if old.Allocatable != view.Allocatable {
		event.Allocatable = view.Allocatable
	}
	slices.SortFunc(event.Changed, func(a, b *podresourcesapi.PodAllocations) int { return cmp.Compare(a.Uid, b.Uid) })
	slices.Sort(event.RemovedPodUids)
	return event
}
