package pinning

import (
	"cmp"
	"errors"
	"math"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	noQuota = -1
	// The kubelet's default CFS period and the kernel's least quota, in microseconds.
	quotaPeriod = 100_000
	leastQuota  = 1_000
)

// quotaFor returns the CFS values for a container that had old ones.
func (q query) quotaFor(container resourceplugin.ContainerRequests, m mode, old resourceplugin.Cgroup) (resourceplugin.Cgroup, error) {
	if q.cpusetIsItsLimit(container, m) {
		return resourceplugin.Cgroup{CPUQuota: noQuota}, nil
	}
	if old.CPUQuota == 0 {
		return resourceplugin.Cgroup{}, nil
	}
	// The kubelet keeps a plugin's quota until it is given another.
	limit := cmp.Or(container.Limits[resourceCPU], q.PodLimits[resourceCPU])
	switch {
	case limit > 0:
	case q.hasPodLevel():
		return resourceplugin.Cgroup{CPUQuota: noQuota}, nil
	case q.QoSClass == guaranteed:
		limit = q.Quantity
	default:
		return resourceplugin.Cgroup{}, errors.New("the container cannot leave its exclusive CPUs while it runs: recreate the pod")
	}
	return resourceplugin.Cgroup{CPUPeriod: quotaPeriod, CPUQuota: max(leastQuota, int64(math.Round(limit*quotaPeriod)))}, nil
}

func (q query) cpusetIsItsLimit(container resourceplugin.ContainerRequests, m mode) bool {
	if !m.inPool() {
		return m == exclusive || m == besideMain
	}
	limit := container.Limits[resourceCPU]
	return limit == 0 || limit >= float64(q.poolSize()) || q.sliceSizes()[container.Name] > 0
}

// revisePoolQuotas follows a resize of one container that makes or ends the others' slices.
func (q query) revisePoolQuotas(state *resourceplugin.State) {
	for _, container := range q.longRunning() {
		grant, _ := state.Grant(resourceCPU, q.id(container))
		if m := grantedMode(grant); m.inPool() {
			// Only a pod without pod-level resources can be refused a quota.
			quota, _ := q.quotaFor(container, m, grant.Cgroup)
			grant.Cgroup.CPUQuota, grant.Cgroup.CPUPeriod = quota.CPUQuota, quota.CPUPeriod
			state.Revise(grant)
		}
	}
}
