package enforcer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	// contestedAfter is how many audits in a row must find drift before repairs back off.
	contestedAfter = 3
	// maxSkipShift caps that backoff at 2^maxSkipShift audits.
	maxSkipShift = 10
	// moveTimeout bounds an update that only changes CPUs. containerd lists no container
	// while it waits for one's shim, so that the kubelet would see no pod start or end.
	moveTimeout = 5 * time.Second
)

var (
	errGone       = errors.New("the container has exited")
	errNotStarted = errors.New("the container has not started")
	errPutOff     = errors.New("the update waits for a new pod to start")
	// errPodQuota is expected on cgroup v1, until the kubelet has resized the pod's other containers.
	errPodQuota = errors.New("the pod's CFS quota cannot be restored yet")
)

func (e *Enforcer) handle(ctx context.Context, key Key) {
	e.mu.Lock()
	c := e.containers[key.Pod][key.Container]
	started := c != nil && c.started
	e.mu.Unlock()
	if !started {
		e.headStarts.settled(key)
		e.queue.Forget(key)
		return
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

	err := e.sync(ctx, c, audit)
	if errors.Is(err, errPutOff) {
		return
	}
	e.headStarts.settled(key)
	switch {
	case err == nil:
		c.failing = false
		retried := e.queue.NumRequeues(key) > 0
		if e.queue.Forget(key); retried {
			// The Fence's word was not passed on during the backoff.
			e.queue.Add(key)
		}
	case errors.Is(err, errGone) || status.Code(err) == codes.NotFound:
		e.untrack(c.id)
		e.queue.Forget(key)
	default:
		// An update that failed may have been applied in part.
		c.actual = nil
		// One failure is often a container that is exiting, which the retry finds out.
		if !c.failing && e.queue.NumRequeues(key) > 0 && !errors.Is(err, errNotStarted) && !errors.Is(err, errPodQuota) {
			c.failing = true
			e.hooks.Failed(key, err)
		}
		e.queue.AddRateLimited(key)
	}
}

func (e *Enforcer) sync(ctx context.Context, c *container, audit bool) error {
	fenced := e.fence.Status(c.fenced)
	if fenced.Unknown {
		stored, err := e.stored(ctx, c.id)
		if err != nil {
			return err
		}
		e.fence.Stored(c.fenced, stored[pluginapi.PropertyCpusetCpus])
		fenced = e.fence.Status(c.fenced)
	}
	wanted := e.wanted(c.key, fenced.CPUs)
	if len(wanted) == 0 {
		return nil
	}
	if audit && c.skipAudits > 0 {
		c.skipAudits--
		audit = false
	}
	// The runtime has written to the container since the Enforcer last looked.
	written := c.actual == nil
	// The kernel may have a file's value already, as when that is wanted again after a restart.
	if audit || written || len(wanted.NotIn(c.actual).Select(cgroup.IsFile)) > 0 {
		found, err := e.inspect(ctx, c, wanted, written && c.predates)
		if err != nil {
			return err
		}
		if written {
			c.actual = cgroup.Values{}
		} else if audit {
			if cpus := e.fence.Strayed(c.fenced); cpus != "" {
				found[pluginapi.PropertyCpusetCpus] = cpus
			}
			e.noteDrift(c, wanted, found)
		}
		maps.Copy(c.actual, found)
	}
	wanted.Fit(c.actual)
	actual := c.actual
	if fenced.Untold {
		actual = actual.Select(func(property string) bool { return property != pluginapi.PropertyCpusetCpus })
	}

	if changes := wanted.NotIn(actual); len(changes) > 0 {
		if fenced.InPlace && onlyCPUs(changes) && e.headStarts.putOff(c.key) {
			if written {
				// What follows a write is still to do.
				c.actual = nil
			}
			return errPutOff
		}
		c.actual = actual
		if err := e.update(ctx, c, wanted); err != nil {
			if fenced.Untold {
				// Until the runtime takes them, a reload of systemd must not bring back the old CPUs. The retry repeats this.
				_, _ = e.writeUnit(ctx, c, func(cpus string) cgroup.Values { return cgroup.Values{pluginapi.PropertyCpusetCpus: cpus} })
			}
			return err
		}
		written = true
	}
	if written {
		// systemd writes all of a unit's files when it is given one value, so the kernel comes last.
		if err := errors.Join(e.correctUnit(ctx, c), e.writeFiles(c, wanted)); err != nil {
			return err
		}
	}
	if c.podQuotaDue {
		if err := e.hooks.SyncPodQuota(c.key.Pod); err != nil {
			klog.FromContext(ctx).V(4).Info("Cannot restore a pod's CFS quota yet", "podUID", c.key.Pod, "err", err)
			return errPodQuota
		}
		c.podQuotaDue = false
	}
	return nil
}

func onlyCPUs(changes cgroup.Values) bool {
	return len(changes) == 1 && changes[pluginapi.PropertyCpusetCpus] != ""
}

func (e *Enforcer) update(ctx context.Context, c *container, wanted cgroup.Values) error {
	changes := wanted.NotIn(c.actual)
	if quota := changes[pluginapi.PropertyCPUQuota]; quota == cgroup.Unlimited {
		if err := e.hooks.SyncPodQuota(c.key.Pod); err != nil {
			return fmt.Errorf("lifting the pod's CFS quota: %w", err)
		}
	} else if quota != "" && c.actual[pluginapi.PropertyCPUQuota] == cgroup.Unlimited {
		c.podQuotaDue = true
	}
	if onlyCPUs(changes) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, moveTimeout)
		defer cancel()
	}
	update := wanted.UpdateFrom(c.actual)
	if wanted.Wakes(c.actual) && update.CpuShares == 0 {
		update.CpuShares = cmp.Or(wanted.Shares(), e.hooks.Shares(c.key))
	}
	if err := e.sendUpdate(ctx, c, update); err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Updated a container", "podUID", c.key.Pod, "containerName", c.key.Container, "containerID", c.id, "values", changes)
	c.actual.Record(changes, update)
	return nil
}

func (e *Enforcer) sendUpdate(ctx context.Context, c *container, update *runtimeapi.LinuxContainerResources) error {
	err := e.send(ctx, c, update, func() error {
		return e.runtime.UpdateContainerResources(ctx, c.id, &runtimeapi.ContainerResources{Linux: update})
	})
	metrics.RuntimeUpdates.WithLabelValues(metrics.Result(err)).Inc()
	return err
}

// correctUnit makes sure that systemd, at its next reload, writes what the kernel has now.
func (e *Enforcer) correctUnit(ctx context.Context, c *container) error {
	corrections, err := e.writeUnit(ctx, c, func(cpus string) cgroup.Values { return e.wanted(c.key, cpus) })
	for _, correction := range corrections {
		klog.FromContext(ctx).V(4).Info("Corrected a container's systemd unit", "podUID", c.key.Pod, "containerName", c.key.Container, "correction", correction)
		// A unit with no value is a runtime that leaves systemd out, not one that is known to err.
		if correction.Cause == "" || correction.Found == "" {
			continue
		}
		e.mu.Lock()
		reported := e.corrected.Has(correction.Property)
		e.corrected.Insert(correction.Property)
		e.mu.Unlock()
		if !reported {
			e.hooks.UnitCorrected(correction)
		}
	}
	return err
}

func (e *Enforcer) writeUnit(ctx context.Context, c *container, values func(cpus string) cgroup.Values) (corrections []systemd.Correction, err error) {
	kernel := e.cgroupOf(c.key, c.id)
	if kernel == nil || kernel.Unit() == "" {
		return nil, nil
	}
	restore := kernel.KeepOOMGroup()
	// systemd writes the unit's CPUs to the kernel whenever it is given a value.
	e.fence.Write(c.fenced, func(cpus string) { corrections, err = e.units.Correct(ctx, kernel, values(cpus)) })
	if len(corrections) > 0 {
		err = errors.Join(err, restore())
	}
	return corrections, err
}

// inspect returns a container's present values, as far as they can be found out. A
// wanted value counts only if the kernel has it and the runtime does too, since the
// runtime writes all that it has stored at each update. Unless thorough is set, it
// is taken to have the kernel's cpusets. It fits wanted to the container.
func (e *Enforcer) inspect(ctx context.Context, c *container, wanted cgroup.Values, thorough bool) (cgroup.Values, error) {
	kernel := e.cgroupOf(c.key, c.id)
	if kernel != nil && !thorough && len(wanted.Select(cgroup.IsCpuset)) == len(wanted) {
		if inForce, err := kernel.Read(wanted); err != nil || len(inForce.Select(cgroup.IsCpuset)) == len(wanted) {
			return inForce, err
		}
	}
	found, err := e.stored(ctx, c.id)
	if err != nil {
		return nil, err
	}
	wanted.Fit(found)
	found.Credit(wanted, kernel != nil)
	if kernel == nil {
		return found, nil
	}
	inForce, err := kernel.Read(wanted)
	if err != nil {
		return nil, err
	}
	c.respell(inForce, wanted)
	maps.Copy(found, inForce.Select(func(property string) bool {
		return inForce[property] != wanted[property] || cgroup.IsCpuset(property) && (!thorough || len(found) == 0)
	}))
	return found, nil
}

// stored returns the values that the runtime has for a container, which are none if it does not say.
func (e *Enforcer) stored(ctx context.Context, id string) (cgroup.Values, error) {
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
	if resources := reply.GetStatus().GetResources().GetLinux(); resources != nil {
		return cgroup.FromCRI(resources), nil
	}
	return cgroup.Values{}, nil
}

// noteDrift counts audits that find our values overwritten, and spaces them out
// when it keeps happening, so that two writers do not fight for ever.
func (e *Enforcer) noteDrift(c *container, wanted, found cgroup.Values) {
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
		e.hooks.Drifted(c.key, overwritten, drifted)
	case contestedAfter:
		e.hooks.Contested(c.key, overwritten, drifted)
	}
	if c.drifts >= contestedAfter {
		c.skipAudits = 1 << min(c.drifts, maxSkipShift)
	}
}
