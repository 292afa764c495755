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
func quotaFor(request resourceplugin.Request, container resourceplugin.ContainerRequests, m mode, old resourceplugin.Cgroup) (resourceplugin.Cgroup, error) {
	if cpusetIsItsLimit(request, container, m) {
		return resourceplugin.Cgroup{CPUQuota: noQuota}, nil
	}
	if old.CPUQuota == 0 {
		return resourceplugin.Cgroup{}, nil
	}
	// The kubelet keeps a plugin's quota until it is given another.
	limit := cmp.Or(container.Limits[resourceCPU], request.PodLimits[resourceCPU])
	switch {
	case limit > 0:
	case hasPodLevel(request):
		return resourceplugin.Cgroup{CPUQuota: noQuota}, nil
	case request.QoSClass == guaranteed:
		limit = request.Quantity
	default:
		return resourceplugin.Cgroup{}, errors.New("the container cannot leave its exclusive CPUs while it runs: recreate the pod")
	}
	return resourceplugin.Cgroup{CPUPeriod: quotaPeriod, CPUQuota: max(leastQuota, int64(math.Round(limit*quotaPeriod)))}, nil
}

func cpusetIsItsLimit(request resourceplugin.Request, container resourceplugin.ContainerRequests, m mode) bool {
	if !m.inPool() {
		return m == exclusive || m == besideMain
	}
	limit := container.Limits[resourceCPU]
	return limit == 0 || limit >= float64(poolSize(request)) || sliceSizes(request)[container.Name] > 0
}
