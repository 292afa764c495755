package reporter

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

const podSyncTimeout = 10 * time.Second

// podPhases is the API server's view of a node's pods. It is nil if that is unknown.
type podPhases map[zones.PodName]v1.PodPhase

// podWatcher follows the pods that are bound to the node. The kubelet's list is
// no substitute: it lacks finished pods, and says nothing of phases or mirror pods.
type podWatcher struct {
	store    cache.Store
	informer cache.Controller
}

// newPodWatcher calls changed when a pod comes, goes or enters another phase.
func newPodWatcher(api dynamic.Interface, nodeName string, changed func()) *podWatcher {
	w := &podWatcher{}
	w.store, w.informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    &unstructured.Unstructured{},
		ListerWatcher: listWatch(api, v1.SchemeGroupVersion.WithResource("pods"), "spec.nodeName="+nodeName, func() {}),
		Transform:     keepNameAndPhase,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { changed() },
			UpdateFunc: func(old, updated any) {
				if old.(*v1.Pod).Status.Phase != updated.(*v1.Pod).Status.Phase {
					changed()
				}
			},
			DeleteFunc: func(any) { changed() },
		},
	})
	return w
}

func keepNameAndPhase(object any) (any, error) {
	whole, ok := object.(*unstructured.Unstructured)
	if !ok {
		// An informer may transform an object twice.
		return object, nil
	}
	phase, _, err := unstructured.NestedString(whole.Object, "status", "phase")
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: whole.GetNamespace(), Name: whole.GetName(), ResourceVersion: whole.GetResourceVersion()},
		Status:     v1.PodStatus{Phase: v1.PodPhase(phase)},
	}, err
}

// awaitSync keeps a reporter that has just started from publishing one
// fingerprint and then another. It gives up, because the zones matter more.
func (w *podWatcher) awaitSync(ctx context.Context) {
	waitCtx, cancel := context.WithTimeout(ctx, podSyncTimeout)
	defer cancel()
	if !cache.WaitForCacheSync(waitCtx.Done(), w.informer.HasSynced) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(nil, "Cannot list the node's pods yet, so the scheduler's cache may reject the fingerprint; allow list and watch on pods, or set --watch-pods=false")
	}
}

func (w *podWatcher) phases() podPhases {
	if !w.informer.HasSynced() {
		return nil
	}
	phases := podPhases{}
	for _, object := range w.store.List() {
		pod := object.(*v1.Pod)
		phases[zones.PodName{Namespace: pod.Namespace, Name: pod.Name}] = pod.Status.Phase
	}
	return phases
}
