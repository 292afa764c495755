package plugintest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// kubelet is one process of the kubelet. It makes the calls that the patches make, and decides nothing itself.
type kubelet struct {
	ctx          context.Context
	cancel       context.CancelFunc
	config       resourcemanager.Config
	manager      *resourcemanager.Manager
	sourcesReady atomic.Bool

	// resizing is held while the manager is asked about resize.
	resizing sync.Mutex
	resize   *resize
}

// resize is one that the manager has yet to answer.
type resize struct {
	spec   *v1.Pod
	answer chan error
}

func startKubelet(n *Node) (*kubelet, error) {
	config, err := n.options.config()
	if err != nil {
		return nil, err
	}
	config.Dir, config.BootID = filepath.Join(n.root, "resource-plugins"), fmt.Sprint("boot-", n.boots)
	config.Node, config.Recorder = &v1.ObjectReference{Kind: "Node"}, &n.events
	devices := deviceManager{&n.devices, n.options.Devices}
	config.Devices = devices
	if config.Merge, err = newMerge(config); err != nil {
		return nil, err
	}
	config.MergeUnder = func(policy string) (merge, error) {
		under := config
		under.TopologyPolicy = policy
		return newMerge(under)
	}
	k := &kubelet{config: config}
	if k.manager, err = resourcemanager.New(logr.FromSlogHandler(n.options.Logger.Handler()), config); err != nil {
		return nil, err
	}
	k.ctx, k.cancel = context.WithCancel(context.Background())
	k.manager.Start(k.ctx, resourcemanager.Kubelet{
		Runtime:         &n.runtime,
		ActivePods:      n.pods.activeSpecs,
		SourcesReady:    k.sourcesReady.Load,
		RetryResizes:    func(context.Context) { k.askAboutResize() },
		SyncPods:        func(context.Context, []types.UID) {},
		SyncPodQuota:    func(*v1.Pod) error { return nil },
		PodCgroupDir:    func(*v1.Pod) string { return "" },
		DeviceResources: func() sets.Set[string] { return sets.KeySet(devices.offered) },
	})
	return k, nil
}

func (k *kubelet) running() bool { return k != nil && k.ctx.Err() == nil }

func (k *kubelet) stop() {
	k.cancel()
	k.manager.Wait()
}

func (k *kubelet) admit(spec *v1.Pod) *resourcemanager.Rejection {
	rejection := k.manager.Admit(k.ctx, spec, func() *resourcemanager.Rejection { return k.align(spec) })
	if rejection != nil {
		k.manager.Withdraw(spec.UID)
	}
	return rejection
}

// align is the topology manager's admission, with the plugins as its only source of hints.
func (k *kubelet) align(spec *v1.Pod) *resourcemanager.Rejection {
	affinity, admit := numa.Hint{}, true
	for i, container := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		switch {
		case !k.manager.Aligns(spec.UID):
		case k.config.TopologyScope == "container":
			affinity, admit = k.merge(k.manager.Hints(spec.UID, container.Name))
		case i == 0:
			affinity, admit = k.merge(k.manager.Hints(spec.UID, ""))
		}
		if !admit {
			return &resourcemanager.Rejection{Reason: resourcemanager.ReasonUnaligned, Message: "the topology policy accepts none of the hints"}
		}
		k.manager.Aligned(spec.UID, container.Name, affinity)
	}
	return nil
}

// merge has the manager choose the policy. No pod here has claims, for which it would leave hints out.
func (k *kubelet) merge(hints map[string][]numa.Hint) (numa.Hint, bool) {
	return k.manager.Merge(nil, func(policy string, _ func(numa.Mask) bool) (numa.Hint, bool) {
		merge := k.config.Merge
		if policy != k.config.TopologyPolicy {
			// The manager has seen it succeed.
			merge, _ = k.config.MergeUnder(policy)
		}
		return merge(hints)
	})
}

// beginResize returns a channel that gets the manager's first answer other than "not yet".
func (k *kubelet) beginResize(spec *v1.Pod) <-chan error {
	r := &resize{spec: spec, answer: make(chan error, 1)}
	k.resizing.Lock()
	k.resize = r
	k.resizing.Unlock()
	k.askAboutResize()
	return r.answer
}

func (k *kubelet) askAboutResize() {
	k.resizing.Lock()
	defer k.resizing.Unlock()
	if k.resize == nil {
		return
	}
	err := k.manager.CheckResizable(k.resize.spec)
	if err == nil {
		err = k.manager.Resize(k.ctx, k.resize.spec)
	}
	if !errors.Is(err, resourcemanager.ErrResizeUnderWay) {
		k.resize.answer <- err
		k.resize = nil
	}
}
