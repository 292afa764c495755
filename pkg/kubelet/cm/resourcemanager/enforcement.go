package resourcemanager

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/fence"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/systemd"
)

func (m *Manager) enforcerHooks() enforcer.Hooks {
	warn := func(key enforcer.Key, reason, message string) {
		m.mon.Lock()
		defer m.mon.Unlock()
		if p := m.store.Pod(key.Pod); p != nil {
			m.notifier.Pod(p, reason+key.Container, reason, fmt.Sprintf("Container %q: %s", key.Container, message))
		}
	}
	return enforcer.Hooks{
		Wanted: func(key enforcer.Key) cgroup.Values {
			m.mon.Lock()
			defer m.mon.Unlock()
			p := m.store.Pod(key.Pod)
			// Cgroup v2 files take the pod's cgroup, which a restarted kubelet knows only once it has the pod again.
			return m.store.Values(p, key.Container, (*record.Grant).Enforced).Select(func(property string) bool {
				return p.Spec() != nil || !cgroup.IsFile(property)
			})
		},
		CPURule: func(key enforcer.Key) exclusive.Rule {
			m.mon.Lock()
			defer m.mon.Unlock()
			return m.store.CPURule(key.Pod, key.Container, (*record.Grant).Enforced)
		},
		Crowded: func(key enforcer.Key, crowd fence.Crowd) {
			var message string
			m.mon.Locked(func() { message = m.describe(crowd) })
			warn(key, notify.Crowded, message)
		},
		PodCgroupDir: func(uid types.UID) string {
			if spec := m.specOf(uid); spec != nil {
				return m.kubelet.PodCgroupDir(spec)
			}
			return ""
		},
		SyncPodQuota: func(uid types.UID) error {
			if spec := m.specOf(uid); spec != nil {
				return m.kubelet.SyncPodQuota(spec)
			}
			return nil
		},
		Shares: func(key enforcer.Key) int64 {
			return ownShares(m.specOf(key.Pod), key.Container)
		},
		Failed: func(key enforcer.Key, err error) {
			warn(key, notify.UpdateFailed, "the runtime did not apply the plugins' values: "+answer.Text(err.Error()))
		},
		Drifted: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, notify.Repaired, answer.Text(fmt.Sprintf("something else has changed %v to %v; repairing it", wanted, found)))
		},
		UnitCorrected: func(correction systemd.Correction) {
			m.notifier.Node(v1.EventTypeWarning, notify.UnitCorrected, fmt.Sprintf("The container runtime gives systemd wrong values: %v. The kubelet corrects each unit; upgrade the runtime", correction))
		},
		Contested: func(key enforcer.Key, wanted, found cgroup.Values) {
			warn(key, notify.Contested, answer.Text(fmt.Sprintf("something else, such as an NRI plugin, keeps changing %v to %v; repairing it less and less often", wanted, found)))
		},
	}
}

// ownShares returns the CPU shares for a container's request, as the kubelet works them out. The pod may be nil.
func ownShares(spec *v1.Pod, container string) int64 {
	const perCPU, least, most = 1024, 2, 262144
	if spec != nil {
		for _, c := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
			if c.Name == container {
				return min(max(c.Resources.Requests.Cpu().MilliValue()*perCPU/1000, least), most)
			}
		}
	}
	return least
}

// describe says who keeps a container from its exclusive CPUs, and what comes of that.
func (m *Manager) describe(crowd fence.Crowd) string {
	const shown = 5
	var names []string
	for _, key := range crowd.Containers[:min(len(crowd.Containers), shown)] {
		pod := string(key.Pod)
		if p := m.store.Pod(key.Pod); p != nil && p.Name != "" {
			pod = p.Namespace + "/" + p.Name
		}
		names = append(names, fmt.Sprintf("container %q of pod %s", key.Container, pod))
	}
	if more := len(crowd.Containers) - shown; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	if crowd.Rival {
		return fmt.Sprintf("waiting for exclusive CPUs %s, which are still exclusive to another pod and in use by %s", crowd.CPUs, strings.Join(names, ", "))
	}
	return fmt.Sprintf("going on after %v, although %s could not be moved off exclusive CPUs %s", fence.Patience, strings.Join(names, ", "), crowd.CPUs)
}
