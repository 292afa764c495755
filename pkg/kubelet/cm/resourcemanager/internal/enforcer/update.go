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
	if c == nil || !c.started {
		e.mu.Unlock()
		e.queue.Forget(key)
		return true
	}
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
	if audit || c.actual == nil {
		found, err := e.inspect(ctx, key, c.id, wanted)
		if err != nil {
			return err
		}
		if c.actual == nil {
			c.actual = cgroup.Values{}
		} else {
			e.noteDrift(key, c, wanted, found)
		}
		maps.Copy(c.actual, found)
	}

	changes := wanted.NotIn(c.actual)
	if len(changes) == 0 {
		return nil
	}
	if quota, found := changes[pluginapi.PropertyCPUQuota]; found && (quota == cgroup.Unlimited || c.actual[pluginapi.PropertyCPUQuota] == cgroup.Unlimited) {
		if err := e.hooks.SyncPodQuota(key.Pod); err != nil {
			return fmt.Errorf("updating the pod's CFS quota: %w", err)
		}
	}
	err := e.runtime.UpdateContainerResources(ctx, c.id, &runtimeapi.ContainerResources{Linux: wanted.UpdateFrom(c.actual)})
	metrics.RuntimeUpdates.WithLabelValues(metrics.Result(err)).Inc()
	if err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Updated a container", "podUID", key.Pod, "containerName", key.Container, "containerID", c.id, "values", changes)
	maps.Copy(c.actual, changes)
	return nil
}

// inspect returns a container's present values, as far as they can be found out.
func (e *Enforcer) inspect(ctx context.Context, key Key, id string, wanted cgroup.Values) (cgroup.Values, error) {
	cpusets := cgroup.ReadCpusets(e.hooks.PodCgroupDir(key.Pod), id)
	if cpusets != nil && len(wanted.Select(cgroup.IsCpuset)) == len(wanted) {
		return cpusets, nil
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
	maps.Copy(found, cpusets)
	return found, nil
}

// noteDrift counts audits that find our values overwritten, and spaces them out
// when it keeps happening, so that two writers do not fight for ever.
func (e *Enforcer) noteDrift(key Key, c *container, wanted, found cgroup.Values) {
	drifted := found.Select(func(property string) bool {
		return wanted[property] != "" && c.actual[property] != "" && found[property] != c.actual[property]
	})
	if len(drifted) == 0 {
		c.drifts = 0
		return
	}
	c.drifts++
	if c.drifts == contestedAfter {
		e.hooks.Contested(key, wanted.Select(func(property string) bool { return drifted[property] != "" }), drifted)
	}
	if c.drifts >= contestedAfter {
		c.skipAudits = 1 << min(c.drifts, maxSkipShift)
	}
}
