// Package enforcer keeps running containers' cgroup values equal to their plugins'.
package enforcer

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	// workers bounds the load that a change of the shared pool puts on the runtime.
	workers       = 4
	retryDelay    = 100 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// Runtime is the part of the kubelet's CRI client that the Enforcer uses.
type Runtime interface {
	ContainerStatus(ctx context.Context, containerID string, verbose bool) (*runtimeapi.ContainerStatusResponse, error)
	UpdateContainerResources(ctx context.Context, containerID string, resources *runtimeapi.ContainerResources) error
}

// Key names a container across its restarts.
type Key struct {
	Pod       types.UID
	Container string
}

// Hooks are how the Enforcer reaches its owner. None is called with its lock held.
type Hooks struct {
	// Wanted returns the values that a container should have now.
	Wanted func(Key) cgroup.Values
	// PodCgroupDir returns the folder of a pod's cpuset cgroup, or "" if it is unknown.
	PodCgroupDir func(types.UID) string
	// SyncPodQuota runs before a container's CFS quota is lifted or restored.
	SyncPodQuota func(types.UID) error
	// Failed reports the first of a run of failed updates.
	Failed func(Key, error)
	// Drifted reports that something has overwritten these values, which are about to be repaired.
	Drifted func(key Key, wanted, found cgroup.Values)
	// Contested reports, once, that something keeps overwriting these values.
	Contested func(key Key, wanted, found cgroup.Values)
	// UnitCorrected reports, once for each property, that the runtime gave systemd a wrong value.
	UnitCorrected func(systemd.Correction)
}

// container is the latest instance of a container. A restart replaces it whole,
// so that a late result for the old ID cannot touch the new one.
type container struct {
	id string

	// These are guarded by Enforcer.mu.
	started bool
	reread  bool
	audit   bool

	// updating keeps the Enforcer's updates apart from the kubelet's, since each
	// carries values that the other may be changing. It is taken before Enforcer.mu.
	updating sync.Mutex

	// These belong to the one worker that the queue lets handle the key.
	actual     cgroup.Values
	failing    bool
	drifts     int
	skipAudits int
}

// Enforcer sends the runtime what changed, and retries what failed.
type Enforcer struct {
	runtime Runtime
	mounts  cgroup.Mounts
	units   *systemd.Units
	hooks   Hooks
	queue   workqueue.TypedRateLimitingInterface[Key]

	mu         sync.Mutex
	containers map[types.UID]map[string]*container
	keys       map[string]Key
	// corrected holds the unit properties that have been reported.
	corrected sets.Set[string]
}

// New returns an Enforcer, which must be Run.
func New(runtime Runtime, mounts cgroup.Mounts, hooks Hooks) *Enforcer {
	return &Enforcer{
		runtime:    runtime,
		mounts:     mounts,
		units:      systemd.NewUnits(systemd.Connect),
		hooks:      hooks,
		corrected:  sets.New[string](),
		queue:      workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](retryDelay, maxRetryDelay)),
		containers: map[types.UID]map[string]*container{},
		keys:       map[string]Key{},
	}
}

// Run works until ctx ends.
func (e *Enforcer) Run(ctx context.Context) {
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for e.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	e.queue.ShutDown()
	running.Wait()
}

// Created records a container's new ID. It is not updated until Started, because
// containerd loses an update that arrives while a container is starting.
func (e *Enforcer) Created(key Key, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.track(key, &container{id: id})
}

// Found records a container from before the kubelet started, unless it has a newer one.
func (e *Enforcer) Found(key Key, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.containers[key.Pod][key.Container] == nil {
		e.track(key, &container{id: id, started: true})
		e.queue.Add(key)
	}
}

func (e *Enforcer) track(key Key, c *container) {
	if old := e.containers[key.Pod][key.Container]; old != nil {
		delete(e.keys, old.id)
	}
	if e.containers[key.Pod] == nil {
		e.containers[key.Pod] = map[string]*container{}
	}
	e.containers[key.Pod][key.Container], e.keys[c.id] = c, key
}

// Started lets a container be updated, and catches up on changes since its creation.
func (e *Enforcer) Started(id string) { e.mark(id, func(c *container) { c.started = true }) }

// Overwrite runs send, the kubelet's own update of a container, and then checks what it left.
func (e *Enforcer) Overwrite(id string, send func() error) error {
	e.mu.Lock()
	key := e.keys[id]
	c := e.containers[key.Pod][key.Container]
	e.mu.Unlock()
	if c != nil {
		c.updating.Lock()
		defer c.updating.Unlock()
	}
	defer e.mark(id, func(c *container) { c.reread = true })
	return send()
}

func (e *Enforcer) mark(id string, change func(*container)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if key, found := e.keys[id]; found {
		change(e.containers[key.Pod][key.Container])
		e.queue.Add(key)
	}
}

// Lookup returns the container that has an ID.
func (e *Enforcer) Lookup(id string) (Key, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	key, found := e.keys[id]
	return key, found
}

// Changed says that the wanted values of a pod's containers may have changed.
func (e *Enforcer) Changed(pod types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for name := range e.containers[pod] {
		e.queue.Add(Key{pod, name})
	}
}

// Audit has every container checked for values that something else has changed.
func (e *Enforcer) Audit() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, key := range e.keys {
		e.containers[key.Pod][key.Container].audit = true
		e.queue.Add(key)
	}
}

// Forget drops a pod's containers.
func (e *Enforcer) Forget(pod types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers[pod] {
		delete(e.keys, c.id)
	}
	delete(e.containers, pod)
}

func (e *Enforcer) untrack(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if key, found := e.keys[id]; found {
		delete(e.containers[key.Pod], key.Container)
		delete(e.keys, id)
	}
}

// wanted leaves out the one value that CRI cannot update.
func (e *Enforcer) wanted(key Key) cgroup.Values {
	return e.hooks.Wanted(key).Select(func(property string) bool { return property != pluginapi.PropertyOomScoreAdj })
}
