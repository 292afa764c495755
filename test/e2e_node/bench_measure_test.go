//go:build e2e

package e2enode

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/compare"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// fill creates the shared pods, and times how long it takes until the API server shows all of them running.
func (n *benchNode) fill(ctx context.Context) {
	watch := framework.Must(n.Client.CoreV1().Pods(n.Namespace).Watch(ctx, metav1.ListOptions{}))
	defer watch.Stop()
	done := make(chan error, 1)
	go func() {
		running := map[string]bool{}
		for event := range watch.ResultChan() {
			pod, isPod := event.Object.(*v1.Pod)
			switch {
			case !isPod:
			case pod.Status.Phase == v1.PodFailed:
				done <- fmt.Errorf("pod %s failed: %s", pod.Name, pod.Status.Message)
				return
			case pod.Status.Phase == v1.PodRunning:
				if running[pod.Name] = true; len(running) == *benchPods {
					done <- nil
					return
				}
			}
		}
		done <- errors.New("the watch of pods ended")
	}()

	var pods []*v1.Pod
	begun := time.Now()
	for i := range *benchPods {
		pod := framework.Pod(fmt.Sprint("pod-", i), "cpu=1", "memory=32Mi")
		// A small request, to fit, under a limit that does not slow its start.
		pod.Spec.Containers[0].Resources.Requests = framework.Resources("cpu=2m", "memory=16Mi").Requests
		pods = append(pods, n.CreatePod(ctx, pod))
	}
	var err error
	Eventually(ctx, done, 10*time.Minute, 10*time.Millisecond).Should(Receive(&err))
	Expect(err).NotTo(HaveOccurred())
	n.record(rowFill, milliseconds(time.Since(begun)))
	n.neighbours = watchCpusets(ctx, n.Node, pods...)
}

// procTick is the unit of CPU time in /proc, on every platform.
const procTick = 10 * time.Millisecond

// cpuTimes holds what a node's programs had used at some time, with the children that they had waited for.
type cpuTimes struct {
	at                        time.Time
	kubelet, plugins, runtime time.Duration
}

func (n *benchNode) readCPUTimes(ctx context.Context) cpuTimes {
	times := cpuTimes{at: time.Now()}
	totals := map[string]*time.Duration{"(kubelet": &times.kubelet, "(numa-plugins": &times.plugins, "(katalyst": &times.plugins, "(containerd": &times.runtime}
	// Some of the processes that the shell finds have gone by the time cat looks.
	for line := range strings.Lines(framework.Must(n.Run(ctx, "sh", "-c", "cat /proc/[0-9]*/stat 2>/dev/null; true"))) {
		name, rest, _ := strings.Cut(line, ") ")
		for prefix, total := range totals {
			if !strings.Contains(name, prefix) {
				continue
			}
			// utime, stime, cutime and cstime.
			for _, ticks := range strings.Fields(rest)[11:15] {
				*total += time.Duration(framework.Must(strconv.Atoi(ticks))) * procTick
			}
		}
	}
	return times
}

// measureQuiet watches nodes on which nothing happens. Memory is the mean of several
// readings, since it rises and falls with each collection of garbage.
func measureQuiet(ctx context.Context, nodes []*benchNode) {
	const readings = 20
	before, mebibytes := map[*benchNode]cpuTimes{}, map[*benchNode]float64{}
	for _, n := range nodes {
		before[n] = n.readCPUTimes(ctx)
	}
	for reading := range time.Duration(readings) {
		time.Sleep(time.Until(before[nodes[0]].at.Add((reading + 1) * *benchQuiet / readings)))
		for _, n := range nodes {
			status := framework.Must(n.ReadFile(ctx, fmt.Sprintf("/proc/%d/status", n.KubeletProcess().PID)))
			// Not VmRSS: how much of the program's own file it counts depends on what the host's page cache holds.
			_, anonymous, _ := strings.Cut(string(status), "RssAnon:")
			mebibytes[n] += framework.Must(strconv.ParseFloat(strings.Fields(anonymous)[0], 64)) / 1024 / readings
		}
	}
	for _, n := range nodes {
		from, to := before[n], n.readCPUTimes(ctx)
		rate := func(used time.Duration) float64 { return milliseconds(used) / to.at.Sub(from.at).Seconds() }
		n.record(rowQuiet, rate(to.kubelet-from.kubelet+to.plugins-from.plugins))
		n.record(rowKubeletCPU, rate(to.kubelet-from.kubelet))
		n.record(rowRuntimeCPU, rate(to.runtime-from.runtime))
		n.record(rowMemory, mebibytes[n])
	}
}

// timeLists times List as a stock client on the node would see it. It dials the
// socket through the host's view of the node, since the agent's tunnel would add
// the same delay to both kubelets and flatter the ratio.
func (n *benchNode) timeLists(ctx context.Context) {
	conn := framework.Must(grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return n.DialDirect(testbed.PodResourcesSocket) })))
	defer func() { _ = conn.Close() }()
	lister := podresourcesv1.NewPodResourcesListerClient(conn)
	var times []float64
	for range 200 {
		// The kubelet serves at most 100 calls a second.
		time.Sleep(15 * time.Millisecond)
		begun := time.Now()
		reply, err := lister.List(ctx, &podresourcesv1.ListPodResourcesRequest{})
		times = append(times, milliseconds(time.Since(begun)))
		Expect(err).NotTo(HaveOccurred())
		Expect(reply.GetPodResources()).To(HaveLen(*benchPods))
	}
	n.record(rowList, compare.Quantile(times, 0.5))
}
