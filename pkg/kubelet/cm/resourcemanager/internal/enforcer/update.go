package enforcer

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	// contestedAfter is how many audits in a row must find drift before repairs back off.
	contestedAfter = 3
	// maxSkipShift caps that backoff at 2^maxSkipShift audits.
	maxSkipShift = 10
)

var (
	errGone       = errors.New("the container has exited")
	errNotStarted = errors.New("the container has not started")
)

func (e *Enforcer) next(ctx context.Context) bool {
	key, shutdown := e.queue.Get()
	if shutdown {
		return false
	}
	defer e.queue.Done(key)

	e.mu.Lock()
	c := e.containers[key.Pod][key.Container]
	started := c != nil && c.started
	e.mu.Unlock()
	if !started {
		e.queue.Forget(key)
		return true
	}
	c.updating.Lock()
	defer c.updating.Unlock()

	e.mu.Lock()
	audit := c.audit
	if c.reread {
		c.actual = nil
	}
	c.audit, c.reread = false, false
	e.mu.Unlock()

	switch err := e.sync(ctx, key, c, audit); {
	case err == nil:
		c.failing = false
		e.queue.Forget(key)
	case errors.Is(err, errGone) || status.Code(err) == codes.NotFound:
		e.untrack(c.id)
		e.queue.Forget(key)
	default:
		// An update that failed may have been applied in part.
		c.actual = nil
		// One failure is often a container that is exiting, which the retry finds out.
		if !c.failing && e.queue.NumRequeues(key) > 0 && !errors.Is(err, errNotStarted) {
			c.failing = true
			e.hooks.Failed(key, err)
		}
		e.queue.AddRateLimited(key)
	}
	return true
}

func (e *Enforcer) sync(ctx context.Context, key Key, c *container, audit bool) error {
	wanted := e.wanted(key)
	if len(wanted) == 0 {
		return nil
	}
	if audit && c.skipAudits > 0 {
		c.skipAudits--
		audit = false
	}
	// The runtime has written to the container since the Enforcer last looked.
	written := c.actual == nil
	if audit || written {
		found, err := e.inspect(ctx, key, c.id, wanted)
		if err != nil {
			return err
		}
		if written {
			c.actual = cgroup.Values{}
		} else {
			e.noteDrift(key, c, wanted, found)
		}
		maps.Copy(c.actual, found)
	}

	if len(wanted.NotIn(c.actual)) > 0 {
		if err := e.update(ctx, key, c, wanted); err != nil {
			return err
		}
		written = true
	}
	if written {
		return e.correctUnit(ctx, key, c.id, wanted)
	}
	return nil
}

func (e *Enforcer) update(ctx context.Context, key Key, c *container, wanted cgroup.Values) error {
	changes := wanted.NotIn(c.actual)
	if quota, found := changes[pluginapi.PropertyCPUQuota]; found && (quota == cgroup.Unlimited || c.actual[pluginapi.PropertyCPUQuota] == cgroup.Unlimited) {
		if err := e.hooks.SyncPodQuota(key.Pod); err != nil {
			return fmt.Errorf("updating the pod's CFS quota: %w", err)
		}
	}
	update := wanted.UpdateFrom(c.actual)
	err := e.runtime.UpdateContainerResources(ctx, c.id, &runtimeapi.ContainerResources{Linux: update})
	metrics.RuntimeUpdates.WithLabelValues(metrics.Result(err)).Inc()
	if err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Updated a container", "podUID", key.Pod, "containerName", key.Container, "containerID", c.id, "values", changes)
	c.actual.Record(changes, update)
	return nil
}

// correctUnit makes sure that systemd, at its next reload, writes what the kernel has now.
func (e *Enforcer) correctUnit(ctx context.Context, key Key, id string, wanted cgroup.Values) error {
	kernel := e.mounts.Find(e.hooks.PodCgroupDir(key.Pod), id)
	if kernel == nil {
		return nil
	}
	corrections, err := e.units.Correct(ctx, kernel, wanted)
	for _, correction := range corrections {
		klog.FromContext(ctx).V(4).Info("Corrected a container's systemd unit", "podUID", key.Pod, "containerName", key.Container, "correction", correction)
		e.mu.Lock()
		reported := e.corrected.Has(correction.Property)
		e.corrected.Insert(correction.Property)
		e.mu.Unlock()
		// A unit with no value is a runtime that leaves systemd out, not one that is known to err.
		if !reported && correction.Found != "" {
			e.hooks.UnitCorrected(correction)
		}
	}
	return err
}

// inspect returns a container's present values, as far as they can be found out. A
// wanted number counts only if the kernel has it and the runtime does too, since
// the runtime writes all that it has stored at each update.
func (e *Enforcer) inspect(ctx context.Context, key Key, id string, wanted cgroup.Values) (cgroup.Values, error) {
	var inForce cgroup.Values
	if kernel := e.mounts.Find(e.hooks.PodCgroupDir(key.Pod), id); kernel != nil {
		var err error
		if inForce, err = kernel.Read(wanted); err != nil {
			return nil, err
		}
	}
	if len(inForce.Select(cgroup.IsCpuset)) == len(wanted) {
		return inForce, nil
	}
	reply, err := e.runtime.ContainerStatus(ctx, id, false)
	if err != nil {
		return nil, err
	}
	switch reply.GetStatus().GetState() {
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		return nil, errGone
	case runtimeapi.ContainerState_CONTAINER_CREATED:
		return nil, errNotStarted
	}
	found := cgroup.Values{}
	if resources := reply.GetStatus().GetResources().GetLinux(); resources != nil {
		found = cgroup.FromCRI(resources)
	}
	maps.Copy(found, inForce.Select(func(property string) bool { return cgroup.IsCpuset(property) || inForce[property] != wanted[property] }))
	return found, nil
}

// noteDrift counts audits that find our values overwritten, and spaces them out
// when it keeps happening, so that two writers do not fight for ever.
func (e *Enforcer) noteDrift(key Key, c *container, wanted, found cgroup.Values) {
	drifted := found.Select(func(property string) bool {
		// A value that is about to change anyway does not count.
		return wanted[property] != "" && wanted[property] == c.actual[property] && found[property] != wanted[property]
	})
	if len(drifted) == 0 {
		c.drifts = 0
		return
	}
	c.drifts++
	overwritten := wanted.Select(func(property string) bool { _, found := drifted[property]; return found })
	switch c.drifts {
	case 1:
		e.hooks.Drifted(key, overwritten, drifted)
	case contestedAfter:
		e.hooks.Contested(key, overwritten, drifted)
	}
	if c.drifts >= contestedAfter {
		c.skipAudits = 1 << min(c.drifts, maxSkipShift)
	}
}
