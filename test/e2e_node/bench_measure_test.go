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

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// fillNode creates the shared pods, and returns how long it took until the API server showed all of them running.
func fillNode(ctx context.Context, n *framework.Node) (pods []*v1.Pod, took time.Duration) {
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
	return pods, time.Since(begun)
}

// cpuTimes holds what the node's programs have used, with the children that they have waited for.
type cpuTimes struct{ kubelet, plugins, runtime time.Duration }

func readCPUTimes(ctx context.Context, n *framework.Node) (times cpuTimes) {
	// /proc counts in hundredths of a second on every platform.
	const tick = 10 * time.Millisecond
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
				*total += time.Duration(framework.Must(strconv.Atoi(ticks))) * tick
			}
		}
	}
	return times
}

// measureQuiet watches a node on which nothing happens. Memory is the mean of several
// readings, since it rises and falls with each collection of garbage.
func measureQuiet(ctx context.Context, n *framework.Node) benchRound {
	const readings = 20
	status := fmt.Sprintf("/proc/%d/status", n.KubeletProcess().PID)
	var kibibytes float64
	before, begun := readCPUTimes(ctx, n), time.Now()
	for range readings {
		time.Sleep(*benchQuiet / readings)
		_, resident, _ := strings.Cut(string(framework.Must(n.ReadFile(ctx, status))), "VmRSS:")
		kibibytes += framework.Must(strconv.ParseFloat(strings.Fields(resident)[0], 64)) / readings
	}
	after, seconds := readCPUTimes(ctx, n), time.Since(begun).Seconds()
	return benchRound{
		rowQuiet:      milliseconds(after.kubelet-before.kubelet+after.plugins-before.plugins) / seconds,
		rowKubeletCPU: milliseconds(after.kubelet-before.kubelet) / seconds,
		rowRuntimeCPU: milliseconds(after.runtime-before.runtime) / seconds,
		rowMemory:     kibibytes / 1024,
	}
}

// timeLists times List as a stock client on the node would see it. It dials the
// socket through the host's view of the node, since the agent's tunnel would add
// the same delay to both kubelets and flatter the ratio.
func timeLists(ctx context.Context, n *framework.Node) (times []float64) {
	conn := framework.Must(grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return n.DialDirect(testbed.PodResourcesSocket) })))
	defer func() { _ = conn.Close() }()
	lister := podresourcesv1.NewPodResourcesListerClient(conn)
	for range 200 {
		// The kubelet serves at most 100 calls a second.
		time.Sleep(15 * time.Millisecond)
		begun := time.Now()
		reply, err := lister.List(ctx, &podresourcesv1.ListPodResourcesRequest{})
		times = append(times, milliseconds(time.Since(begun)))
		Expect(err).NotTo(HaveOccurred())
		Expect(reply.GetPodResources()).To(HaveLen(*benchPods))
	}
	return times
}
