package reporter

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	fieldManager = "topology-reporter"

	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
	// writeInterval also bounds the cost of a fight with another writer.
	writeInterval = 500 * time.Millisecond
)

// publisher keeps one object as desired. Each kind has its own, so that a
// missing CRD holds up no other.
type publisher struct {
	kind           Kind
	name           string
	objects, nodes dynamic.ResourceInterface
	// stale is raised when the object may differ from what is desired.
	stale signal

	mutex   sync.Mutex
	desired fields
}

func newPublisher(api dynamic.Interface, kind Kind, nodeName string) *publisher {
	return &publisher{
		kind:    kind,
		name:    nodeName,
		objects: api.Resource(kind.resource),
		nodes:   api.Resource(v1.SchemeGroupVersion.WithResource("nodes")),
		stale:   newSignal(),
	}
}

func (p *publisher) want(desired fields) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !equality.Semantic.DeepEqual(desired, p.desired) {
		p.desired = desired
		p.stale.raise()
	}
}

// wanted returns nil until the kubelet has been read.
func (p *publisher) wanted() fields {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.desired
}

func (p *publisher) run(ctx context.Context) {
	logger := klog.FromContext(ctx).WithValues("kind", p.kind.name, "name", p.name)
	ctx = klog.NewContext(ctx, logger)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	// Watching starts with the first success, or a missing CRD would be logged for ever.
	startWatching := sync.OnceFunc(func() { watcher.Go(func() { p.watch(ctx) }) })

	retry, lastError := firstRetry, ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.stale:
		}
		switch err := p.publish(ctx); {
		case ctx.Err() != nil:
			return
		case err == nil:
			if lastError != "" {
				logger.Info("Publishing works again")
			}
			retry, lastError = firstRetry, ""
			startWatching()
			sleep(ctx, writeInterval)
		default:
			if err.Error() != lastError && !apierrors.IsConflict(err) {
				lastError = err.Error()
				logger.Error(err, "Cannot publish; retrying")
			}
			p.stale.raise()
			sleep(ctx, wait.Jitter(retry, 0.2))
			retry = min(2*retry, lastRetry)
		}
	}
}

// watch notices others changing or deleting the object. Unlike polling, it
// costs the API server next to nothing while the node is quiet.
func (p *publisher) watch(ctx context.Context) {
	selector := "metadata.name=" + p.name
	check := func(object any) {
		if live, ok := object.(*unstructured.Unstructured); !ok || p.kind.reconcile(live, p.wanted()) != nil {
			p.stale.raise()
		}
	}
	logger := klog.FromContext(ctx)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		Logger:     &logger,
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.FieldSelector = selector
				return p.objects.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = selector
				// The informer reports no deletion of an object that it never saw, so
				// look again once each watch is open. They last five to ten minutes.
				events, err := p.objects.Watch(ctx, options)
				if err == nil {
					p.stale.raise()
				}
				return events, err
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    check,
			UpdateFunc: func(_, object any) { check(object) },
			DeleteFunc: func(any) { p.stale.raise() },
		},
	})
	informer.RunWithContext(ctx)
}

// publish compares with the API server's copy, never a cached one, and writes
// only if that differs.
func (p *publisher) publish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	desired := p.wanted()
	live, err := p.objects.Get(ctx, p.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		live, err = p.create(ctx, desired)
	}
	if err != nil {
		return err
	}
	patch := p.kind.reconcile(live, desired)
	if patch == nil {
		return nil
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	var subresources []string
	if p.kind.inStatus {
		subresources = []string{"status"}
	}
	_, err = p.objects.Patch(ctx, p.name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager}, subresources...)
	if err == nil {
		klog.FromContext(ctx).V(2).Info("Updated the object")
	}
	return err
}

// create makes the Node the object's owner, so that it goes when the Node does.
func (p *publisher) create(ctx context.Context, desired fields) (*unstructured.Unstructured, error) {
	node, err := p.nodes.Get(ctx, p.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	if !p.kind.inStatus {
		object.Object = p.kind.reconcile(object, desired)
	}
	object.SetGroupVersionKind(p.kind.resource.GroupVersion().WithKind(p.kind.name))
	object.SetName(p.name)
	object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: p.name, UID: node.GetUID()}})
	created, err := p.objects.Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("install the CRD %s, or leave %s out of --publish: %w", p.kind.resource.GroupResource(), p.kind.name, err)
	}
	if err == nil {
		klog.FromContext(ctx).Info("Created the object")
	}
	return created, err
}
