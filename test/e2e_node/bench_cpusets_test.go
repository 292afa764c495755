//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// staticPeriod is the default of cpuManagerReconcilePeriod.
const staticPeriod = 10 * time.Second

// cpusetWatch follows the kernel's cpusets of some containers.
type cpusetWatch struct {
	*testbed.Process
	containers int
}

func watchCpusets(ctx context.Context, n *framework.Node, pods ...*v1.Pod) cpusetWatch {
	var files []string
	for _, pod := range pods {
		files = append(files, path.Join(framework.Must(mainOf(ctx, n, pod).CgroupDir(ctx, "cpuset")), "cpuset.cpus"))
	}
	w := cpusetWatch{framework.Must(n.StartProgram(ctx, "watch-files", files...)), len(files)}
	w.await(ctx, func(cpuset.CPUSet) bool { return true })
	return w
}

// await waits until a condition holds for every container, and returns since when it has.
func (w cpusetWatch) await(ctx context.Context, holds func(cpuset.CPUSet) bool) (since time.Time) {
	Eventually(ctx, func() int {
		holding := map[string]bool{}
		for line := range strings.Lines(w.Log()) {
			fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
			switch {
			case len(fields) != 3 || !strings.HasSuffix(line, "\n"):
			case !holds(cpusetOf(fields[2])):
				delete(holding, fields[1])
			case !holding[fields[1]]:
				holding[fields[1]], since = true, time.Unix(0, framework.Must(strconv.ParseInt(fields[0], 10, 64)))
			}
		}
		return len(holding)
	}, 5*time.Minute, 200*time.Millisecond).Should(Equal(w.containers), "containers with the expected cpuset")
	return since
}

// timePinnedPods has pinned pods come and go beside the shared ones, and returns the means.
func timePinnedPods(ctx context.Context, n *framework.Node, shared []*v1.Pod, column benchColumn) benchRound {
	result, neighbours := benchRound{}, watchCpusets(ctx, n, shared...)
	add := func(row benchRow, d time.Duration) { result[row] += milliseconds(d) / float64(*benchPinned) }
	// Each step follows the static CPU manager's pass for the last one, so the pauses are spread over its period.
	offset := rand.Float64()
	for i := range *benchPinned {
		pause := *benchQuiet/4 + time.Duration((float64(i)+offset)/float64(*benchPinned)*float64(staticPeriod))
		pod := ownerPod(fmt.Sprint("pinned-", i))
		if column == withPolled {
			pod = katalyst.Bound(pod)
		}
		time.Sleep(pause)
		created := time.Now()
		pod = n.RunPod(ctx, pod)
		status := framework.Must(n.Runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: mainOf(ctx, n, pod).ID}))
		started, own := time.Unix(0, status.Status.StartedAt), cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs)
		Expect(own.Size()).To(Equal(1))
		add(rowRuns, started.Sub(created))
		if column == withPolled {
			// It clears whole NUMA nodes for such a pod, so on a host with one there is no hand-over to time.
			n.DeletePods(ctx, pod)
			continue
		}
		left := neighbours.await(ctx, func(cpus cpuset.CPUSet) bool { return !cpus.IsEmpty() && cpus.Intersection(own).IsEmpty() })
		add(rowAlone, max(started.Sub(created), left.Sub(created)))
		add(rowOverlap, max(0, left.Sub(started)))

		time.Sleep(pause)
		deleted := time.Now()
		n.DeletePods(ctx, pod)
		add(rowReturn, neighbours.await(ctx, own.IsSubsetOf).Sub(deleted))
	}
	return result
}

// timePushes moves a container between two CPUs. Each time runs from a signal to the plugin.
func timePushes(ctx context.Context, n *framework.Node) (times []float64) {
	plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Push: true, Entries: cgroupEntries(api.PropertyCpusetCpus, "1")})
	moved := watchCpusets(ctx, n, n.RunPod(ctx, framework.Pod("moved", oneWidget)))
	for i := range *benchPushes {
		cpus := cpuset.New(i % 2)
		setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, cpus.String())
		// Let the runtime hear of the last one first.
		time.Sleep(100 * time.Millisecond)
		pushed := time.Now()
		plugin.Push(ctx)
		times = append(times, milliseconds(moved.await(ctx, cpus.Equals).Sub(pushed)))
	}
	return times
}
