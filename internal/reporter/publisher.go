package reporter

import (
	"context"
	"encoding/json"
	"errors"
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
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	fieldManager = "topology-reporter"

	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
	// lastRetryWithoutCRD is long because every node asks, and the CRD may never come.
	lastRetryWithoutCRD = 10 * time.Minute
	// repairDelay bounds the cost of a fight with another writer.
	repairDelay = 500 * time.Millisecond
)

var errNoCRD = errors.New("the kind is not served")

// publisher keeps one object as desired. Each kind has its own, so that a
// missing CRD holds up no other.
type publisher struct {
	kind Kind
	name string
	api  dynamic.Interface
	// queue holds the object's name when the object may differ from what is desired.
	queue                      workqueue.TypedDelayingInterface[string]
	backoff, backoffWithoutCRD workqueue.TypedRateLimiter[string]

	mutex   sync.Mutex
	desired fields
	// backingOff keeps a new report from hastening a retry, which will carry it.
	backingOff bool
}

func newPublisher(api dynamic.Interface, kind Kind, nodeName string) *publisher {
	return &publisher{
		kind:              kind,
		name:              nodeName,
		api:               api,
		queue:             workqueue.NewTypedDelayingQueue[string](),
		backoff:           workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry),
		backoffWithoutCRD: workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetryWithoutCRD),
	}
}

func (p *publisher) want(desired fields) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if equality.Semantic.DeepEqual(desired, p.desired) {
		return
	}
	p.desired = desired
	if !p.backingOff {
		p.queue.Add(p.name)
	}
}

// wanted returns nil until the kubelet has been read.
func (p *publisher) wanted() fields {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.desired
}

func (p *publisher) setBackingOff(backingOff bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.backingOff = backingOff
}

func (p *publisher) run(ctx context.Context) {
	logger := klog.FromContext(ctx).WithValues("kind", p.kind.name, "name", p.name)
	ctx = klog.NewContext(ctx, logger)
	context.AfterFunc(ctx, p.queue.ShutDown)
	// The watch runs only while the CRD is there, since an informer retries on its own.
	var stopWatch func()
	unwatch := func() {
		if stopWatch != nil {
			stopWatch()
			stopWatch = nil
		}
	}
	defer unwatch()

	for lastError := ""; ; {
		if _, shutdown := p.queue.Get(); shutdown {
			return
		}
		err := p.attempt(ctx)
		p.queue.Done(p.name)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil && lastError != "":
			lastError = ""
			logger.Info("Publishing works again")
		case err != nil && err.Error() != lastError && !apierrors.IsConflict(err):
			lastError = err.Error()
			logger.Error(err, "Cannot publish; retrying")
		}
		if errors.Is(err, errNoCRD) {
			unwatch()
		} else if err == nil && stopWatch == nil {
			stopWatch = p.watch(ctx)
		}
	}
}

// attempt publishes once, and queues a retry if that fails.
func (p *publisher) attempt(ctx context.Context) error {
	p.setBackingOff(false)
	err := p.publish(ctx)
	if err == nil {
		p.backoff.Forget(p.name)
		p.backoffWithoutCRD.Forget(p.name)
		return nil
	}
	backoff := p.backoff
	if errors.Is(err, errNoCRD) {
		backoff = p.backoffWithoutCRD
	}
	p.setBackingOff(true)
	p.queue.AddAfter(p.name, wait.Jitter(backoff.When(p.name), 0.2))
	return err
}

// watch notices others changing or deleting the object. Unlike polling, it
// costs the API server next to nothing while the node is quiet.
func (p *publisher) watch(ctx context.Context) (stop func()) {
	repair := func() { p.queue.AddAfter(p.name, repairDelay) }
	check := func(object any) {
		if live, ok := object.(*unstructured.Unstructured); !ok || p.kind.reconcile(live, p.wanted()) != nil {
			repair()
		}
	}
	logger := klog.FromContext(ctx)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		Logger:     &logger,
		ObjectType: &unstructured.Unstructured{},
		// The informer reports no deletion of an object that it never saw, so look
		// again once each watch is open. They last five to ten minutes.
		ListerWatcher: listWatch(p.api, p.kind.resource, "metadata.name="+p.name, repair),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    check,
			UpdateFunc: func(_, object any) { check(object) },
			DeleteFunc: func(any) { repair() },
		},
	})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// publish compares with the API server's copy, never a cached one, and writes
// only if that differs.
func (p *publisher) publish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	desired := p.wanted()
	live, err := p.api.Resource(p.kind.resource).Get(ctx, p.name, metav1.GetOptions{})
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
	_, err = p.api.Resource(p.kind.resource).Patch(ctx, p.name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager}, subresources...)
	if err == nil {
		klog.FromContext(ctx).V(2).Info("Updated the object")
	}
	return err
}

// create makes the Node the object's owner, so that it goes when the Node does.
func (p *publisher) create(ctx context.Context, desired fields) (*unstructured.Unstructured, error) {
	node, err := p.api.Resource(v1.SchemeGroupVersion.WithResource("nodes")).Get(ctx, p.name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	if !p.kind.inStatus {
		if object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(new(p.kind.reconcile(object, desired))); err != nil {
			return nil, err
		}
	}
	object.SetGroupVersionKind(p.kind.resource.GroupVersion().WithKind(p.kind.name))
	object.SetName(p.name)
	object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: p.name, UID: node.GetUID()}})
	created, err := p.api.Resource(p.kind.resource).Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: install the CRD %s, or leave %s out of --publish", errNoCRD, p.kind.resource.GroupResource(), p.kind.name)
	}
	if err == nil {
		klog.FromContext(ctx).Info("Created the object")
	}
	return created, err
}
