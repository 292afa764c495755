package enforcer

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Expect begins a new pod's HeadStart, which ends when its first container has started.
func (e *Enforcer) Expect(pod types.UID) { e.headStarts.begin(pod) }

// AwaitCPUs waits for other containers to leave the exclusive CPUs of one that is to be created. It returns those that have not.
func (e *Enforcer) AwaitCPUs(ctx context.Context, key Key, rule exclusive.Rule) fence.Crowd {
	defer func(began time.Time) { metrics.HandoverDuration.Observe(time.Since(began).Seconds()) }(time.Now())
	return e.fence.Await(ctx, key, rule)
}

// birth is what a container is created with: the Fence's CPUs, if it has any, and all of its values.
type birth struct {
	cpus          string
	values, files cgroup.Values
}

// Creating notes the plugins' values for a container, and all that it is about to be created with.
func (e *Enforcer) Creating(key Key, granted cgroup.Values, resources *runtimeapi.LinuxContainerResources) {
	b := birth{granted[pluginapi.PropertyCpusetCpus], cgroup.FromCRI(resources), granted.Select(cgroup.IsFile)}
	b.files.Fit(b.values)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.births[key] = b
}

// Created records a container's new ID. It is not updated again between Starting and
// Started, because containerd loses an update that arrives while a container is starting.
func (e *Enforcer) Created(key Key, id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.births[key]
	e.track(&container{key: key, id: id, born: b.values, bornFiles: b.files, fenced: e.fence.Created(key, id, b.cpus)})
	delete(e.births, key)
}

// Starting makes sure that a container does not start on a CPU that was taken since its creation.
// Unless it fails or finds a rival, Started must follow.
func (e *Enforcer) Starting(ctx context.Context, id string) (fence.Crowd, error) {
	for c := e.byID(id); c != nil; c = e.byID(id) {
		outdated, crowd := e.fence.Starting(c.fenced)
		if !outdated {
			return crowd, nil
		}
		if err := e.sendUpdate(ctx, c, cgroup.Values{}.UpdateFrom(c.born)); err != nil {
			return crowd, fmt.Errorf("changing the CPUs of a container that has yet to start: %w", err)
		}
	}
	return fence.Crowd{}, nil
}

// Started lets a container be updated, and catches up on changes since its creation.
func (e *Enforcer) Started(id string) {
	if c := e.byID(id); c != nil {
		e.fence.Started(c.fenced)
		c.updating.Lock()
		// The first update finds what this leaves undone, and reports why.
		_ = e.writeFiles(c, c.bornFiles)
		c.updating.Unlock()
		e.headStarts.end(c.key.Pod)
	}
	e.mark(id, func(c *container) { c.started = true })
}

// Inherited returns the cpusets of a container that predates the kubelet, in the pod cgroup podDir.
func (e *Enforcer) Inherited(ctx context.Context, key Key, podDir string) state.Cpusets {
	e.mu.Lock()
	c := e.containers[key.Pod][key.Container]
	e.mu.Unlock()
	if c == nil || !c.predates {
		return state.Cpusets{}
	}
	// What can't be read is not known, which is all that an empty list says.
	if kernel := e.mounts.Find(podDir, c.id); kernel != nil {
		cpus, _ := kernel.CPUs()
		mems, _ := kernel.Mems()
		return state.Cpusets{CPUs: cpus.String(), Mems: mems.String()}
	}
	reply, _ := e.runtime.ContainerStatus(ctx, c.id, false)
	stored := reply.GetStatus().GetResources().GetLinux()
	return state.Cpusets{CPUs: stored.GetCpusetCpus(), Mems: stored.GetCpusetMems()}
}
