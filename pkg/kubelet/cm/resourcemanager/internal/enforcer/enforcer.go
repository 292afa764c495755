// Package enforcer keeps running containers' cgroup values equal to their plugins'.
package enforcer

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	// workers bounds the load that a change of the shared pool puts on the runtime.
	workers = 4
	// stuckAfter is when an update no longer counts against that bound, so that it holds up no other.
	stuckAfter    = time.Second
	retryDelay    = 100 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// Runtime is the part of the kubelet's CRI client that the Enforcer uses.
type Runtime interface {
	ContainerStatus(ctx context.Context, containerID string, verbose bool) (*runtimeapi.ContainerStatusResponse, error)
	UpdateContainerResources(ctx context.Context, containerID string, resources *runtimeapi.ContainerResources) error
}

// Key names a container across its restarts.
type Key = fence.Key

// Hooks are how the Enforcer reaches its owner. None is called with its lock held.
type Hooks struct {
	// Wanted returns the values that a container should have now, and CPURule what decides its CPUs.
	Wanted  func(Key) cgroup.Values
	CPURule func(Key) exclusive.Rule
	// Crowded reports that a container has waited for its exclusive CPUs for as long as it may.
	Crowded func(Key, fence.Crowd)
	// PodCgroupDir returns the folder of a pod's cpuset cgroup, or "" if it is unknown.
	PodCgroupDir func(types.UID) string
	// SyncPodQuota runs before a container's CFS quota is lifted, and after it is restored.
	SyncPodQuota func(types.UID) error
	// Shares returns the CPU shares that the kubelet itself gives a container.
	Shares func(Key) int64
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
	key    Key
	id     string
	fenced *fence.Container
	born   cgroup.Values
	// bornFiles are the cgroup v2 files that it is to start with, of which the runtime may be given only a part.
	bornFiles cgroup.Values
	// predates means that an earlier kubelet may have ended between the kernel and the runtime.
	predates bool

	// These are guarded by Enforcer.mu.
	started bool
	reread  bool
	audit   bool

	// updating keeps the Enforcer's updates apart from the kubelet's, since each
	// carries values that the other may be changing. It is taken before Enforcer.mu.
	updating sync.Mutex

	// These are guarded by updating.
	actual     cgroup.Values
	spellings  map[string]spelling
	failing    bool
	drifts     int
	skipAudits int
	// podQuotaDue means that the pod's quota has yet to be restored after the container's.
	podQuotaDue bool
}

// Enforcer sends the runtime what changed, and retries what failed.
type Enforcer struct {
	runtime    Runtime
	mounts     cgroup.Mounts
	unified    bool
	units      *systemd.Units
	fence      *fence.Fence
	hooks      Hooks
	queue      workqueue.TypedRateLimitingInterface[Key]
	headStarts *headStarts

	mu         sync.Mutex
	containers map[types.UID]map[string]*container
	// ids holds the same containers by ID.
	ids map[string]*container
	// births holds the containers that are being created.
	births map[Key]birth
	// corrected holds the unit properties that have been reported.
	corrected sets.Set[string]
}

// New returns an Enforcer, which must be Run.
func New(runtime Runtime, mounts cgroup.Mounts, hooks Hooks) *Enforcer {
	e := &Enforcer{
		runtime:    runtime,
		mounts:     mounts,
		unified:    !mounts.Cgroups().V1,
		units:      systemd.NewUnits(systemd.Connect),
		hooks:      hooks,
		corrected:  sets.New[string](),
		queue:      workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](retryDelay, maxRetryDelay)),
		containers: map[types.UID]map[string]*container{},
		ids:        map[string]*container{},
		births:     map[Key]birth{},
	}
	e.headStarts = newHeadStarts(e.queue)
	e.fence = fence.New(fence.Hooks{Rule: hooks.CPURule, Find: e.cgroupOf, Tell: e.tell, Crowded: hooks.Crowded})
	return e
}

func (e *Enforcer) cgroupOf(key Key, id string) *cgroup.Container {
	return e.mounts.Find(e.hooks.PodCgroupDir(key.Pod), id)
}

// tell leaves an update that keeps failing to its backoff.
func (e *Enforcer) tell(key Key) {
	if e.queue.NumRequeues(key) == 0 {
		e.queue.Add(key)
	}
}

// Run works until ctx ends.
func (e *Enforcer) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { e.fence.Run(ctx) })
	context.AfterFunc(ctx, e.queue.ShutDown)
	busy := make(chan struct{}, workers)
	for key, shutdown := e.queue.Get(); !shutdown; key, shutdown = e.queue.Get() {
		busy <- struct{}{}
		running.Go(func() {
			free := sync.OnceFunc(func() { <-busy })
			defer free()
			defer time.AfterFunc(stuckAfter, free).Stop()
			defer e.queue.Done(key)
			e.handle(ctx, key)
		})
	}
}

// Found records a container from before the kubelet started, unless it has a newer one.
func (e *Enforcer) Found(key Key, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.containers[key.Pod][key.Container] == nil {
		e.track(&container{key: key, id: id, started: true, predates: true, fenced: e.fence.Found(key, id)})
		e.queue.Add(key)
	}
}

func (e *Enforcer) track(c *container) {
	key := c.key
	if old := e.containers[key.Pod][key.Container]; old != nil {
		e.drop(old)
	}
	if e.containers[key.Pod] == nil {
		e.containers[key.Pod] = map[string]*container{}
	}
	e.containers[key.Pod][key.Container], e.ids[c.id] = c, c
}

func (e *Enforcer) drop(c *container) {
	delete(e.ids, c.id)
	e.fence.Remove(c.fenced)
}

// byID returns nil for a container that is not tracked.
func (e *Enforcer) byID(id string) *container {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ids[id]
}

// Overwrite runs send, the kubelet's own update of a container, and then checks what it left.
func (e *Enforcer) Overwrite(ctx context.Context, id string, resources *runtimeapi.LinuxContainerResources, send func() error) error {
	c := e.byID(id)
	if c == nil {
		return send()
	}
	c.updating.Lock()
	defer c.updating.Unlock()
	defer e.mark(id, func(c *container) { c.reread = true })
	return e.send(ctx, c, resources, send)
}

// send runs an update with the container's present CPUs in it, since the runtime would otherwise write its stored ones.
func (e *Enforcer) send(ctx context.Context, c *container, resources *runtimeapi.LinuxContainerResources, send func() error) error {
	return e.makingWay(ctx, c, resources, func() error {
		return e.fence.Send(c.fenced, func(cpus string) error {
			if resources != nil && cpus != "" {
				resources.CpusetCpus = cpus
			}
			return send()
		})
	})
}

func (e *Enforcer) mark(id string, change func(*container)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c := e.ids[id]; c != nil {
		change(c)
		e.queue.Add(c.key)
	}
}

// Lookup returns the container that has an ID.
func (e *Enforcer) Lookup(id string) (Key, bool) {
	if c := e.byID(id); c != nil {
		return c.key, true
	}
	return Key{}, false
}

// Changed says that the wanted values of a pod's containers may have changed.
func (e *Enforcer) Changed(pod types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for name, c := range e.containers[pod] {
		e.fence.Changed(c.fenced)
		e.queue.Add(Key{Pod: pod, Container: name})
	}
}

// RulesChanged says that any container's CPUs may have changed.
func (e *Enforcer) RulesChanged() { e.fence.ChangedAll() }

// Audit has every container checked for values that something else has changed.
func (e *Enforcer) Audit() {
	// CPUs may have come online.
	e.fence.ChangedAll()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.ids {
		c.audit = true
		e.queue.Add(c.key)
	}
}

// Forget drops a pod's containers.
func (e *Enforcer) Forget(pod types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.containers[pod] {
		e.drop(c)
	}
	delete(e.containers, pod)
	e.headStarts.end(pod)
	maps.DeleteFunc(e.births, func(key Key, _ birth) bool { return key.Pod == pod })
}

func (e *Enforcer) untrack(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c := e.ids[id]; c != nil {
		e.drop(c)
		delete(e.containers[c.key.Pod], c.key.Container)
	}
}

// wanted has the Fence's CPUs, and leaves out the one value that CRI cannot update.
func (e *Enforcer) wanted(key Key, cpus string) cgroup.Values {
	wanted := e.hooks.Wanted(key).Select(func(property string) bool {
		return property != pluginapi.PropertyOomScoreAdj && property != pluginapi.PropertyCpusetCpus
	})
	if cpus != "" {
		wanted[pluginapi.PropertyCpusetCpus] = cpus
	}
	return wanted
}
