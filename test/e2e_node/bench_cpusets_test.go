//go:build e2e

package e2enode

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/compare"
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
	files sets.Set[string]
}

func watchCpusets(ctx context.Context, n *framework.Node, pods ...*v1.Pod) cpusetWatch {
	var files []string
	for _, pod := range pods {
		files = append(files, path.Join(framework.Must(mainOf(ctx, n, pod).CgroupDir(ctx, "cpuset")), "cpuset.cpus"))
	}
	w := cpusetWatch{framework.Must(n.StartProgram(ctx, "watch-files", files...)), sets.New(files...)}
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
			// A node's watches share one log.
			case len(fields) != 3 || !strings.HasSuffix(line, "\n") || !w.files.Has(fields[1]):
			case !holds(cpusetOf(fields[2])):
				delete(holding, fields[1])
			case !holding[fields[1]]:
				holding[fields[1]], since = true, time.Unix(0, framework.Must(strconv.ParseInt(fields[0], 10, 64)))
			}
		}
		return len(holding)
	}, time.Minute, 50*time.Millisecond).Should(Equal(len(w.files)), "containers with the expected cpuset")
	return since
}

// awaitCalm waits until no runtime is still updating shared containers, each of which it logs.
func awaitCalm(nodes []*benchNode) {
	for last, written := int64(-1), int64(0); ; last, written = written, 0 {
		for _, n := range nodes {
			written += framework.Must(os.Stat(filepath.Join(n.LogDir, "containerd.log"))).Size()
		}
		if written == last {
			return
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// pinnedPod is a pod that has one CPU of its own.
type pinnedPod struct {
	*v1.Pod
	cpus             cpuset.CPUSet
	created, started time.Time
}

func (n *benchNode) runPinned(ctx context.Context) pinnedPod {
	pod := ownerPod("pinned")
	if n.column == withPolled {
		pod = katalyst.Bound(pod)
	}
	created := time.Now()
	pod = n.RunPod(ctx, pod)
	status := framework.Must(n.Runtime.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: mainOf(ctx, n.Node, pod).ID}))
	cpus := cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs)
	Expect(cpus.Size()).To(Equal(1))
	return pinnedPod{pod, cpus, created, time.Unix(0, status.Status.StartedAt)}
}

func (p pinnedPod) apartFrom(cpus cpuset.CPUSet) bool {
	return !cpus.IsEmpty() && cpus.Intersection(p.cpus).IsEmpty()
}

// warmUp has an untimed pod come and go on each node.
func warmUp(ctx context.Context, nodes []*benchNode) {
	pods := map[*benchNode]pinnedPod{}
	for _, n := range nodes {
		pods[n] = n.runPinned(ctx)
	}
	for _, n := range nodes {
		n.neighbours.await(ctx, pods[n].apartFrom)
		n.DeletePods(ctx, pods[n].Pod)
	}
	for _, n := range nodes {
		n.returnedAt = n.neighbours.await(ctx, pods[n].cpus.IsSubsetOf)
	}
}

// timeHandOver has a pinned pod come and go, each when that part of the static CPU manager's period has passed.
func (n *benchNode) timeHandOver(ctx context.Context, phase float64) {
	awaitPhase := func(began time.Time) {
		if awaitCalm([]*benchNode{n}); n.column.static() {
			time.Sleep((staticPeriod + time.Duration(phase*float64(staticPeriod)) - time.Since(began)%staticPeriod) % staticPeriod)
		}
	}
	awaitPhase(n.returnedAt)
	pod := n.runPinned(ctx)
	left := n.neighbours.await(ctx, pod.apartFrom)
	n.record(rowAlone, milliseconds(max(pod.started.Sub(pod.created), left.Sub(pod.created))))
	n.record(rowOverlap, milliseconds(max(0, left.Sub(pod.started))))

	awaitPhase(left)
	deleted := time.Now()
	n.DeletePods(ctx, pod.Pod)
	n.returnedAt = n.neighbours.await(ctx, pod.cpus.IsSubsetOf)
	n.record(rowReturn, milliseconds(n.returnedAt.Sub(deleted)))
}

// timePushes moves a container between two CPUs. Each time runs from a signal to the plugin.
func (n *benchNode) timePushes(ctx context.Context) {
	if n.column != withBundled {
		return
	}
	// A cpuset has one writer.
	Expect(n.plugins.Stop(ctx)).To(Succeed())
	for _, resource := range []string{"cpu", "memory"} {
		Eventually(ctx, func() (string, error) { return n.Run(ctx, "resourcectl", "retire", resource) }).ShouldNot(BeEmpty())
	}
	plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Push: true, Entries: cgroupEntries(api.PropertyCpusetCpus, "1")})
	// With as many CPUs as widgets, they would count as exclusive, and each push would be a hand-over.
	moved := watchCpusets(ctx, n.Node, n.RunPod(ctx, framework.Pod("moved", widgetResource+"=2")))
	var times []float64
	for i := range *benchPushes {
		cpus := cpuset.New(i % 2)
		setCgroupValues(ctx, plugin, api.PropertyCpusetCpus, cpus.String())
		// Let the runtime hear of the last one first.
		time.Sleep(50 * time.Millisecond)
		pushed := time.Now()
		plugin.Push(ctx)
		times = append(times, milliseconds(moved.await(ctx, cpus.Equals).Sub(pushed)))
	}
	n.record(rowPush, compare.Quantile(times, 0.99))
}
