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
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// fillNode creates the pods, and returns how long it took until the API server
// showed all of them running. None gets a CPU of its own, which on a small
// machine would leave the rest fewer CPUs to start on under one kubelet only.
func fillNode(ctx context.Context, n *framework.Node) time.Duration {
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
		n.CreatePod(ctx, pod)
	}
	var err error
	Eventually(ctx, done, 10*time.Minute, 10*time.Millisecond).Should(Receive(&err))
	Expect(err).NotTo(HaveOccurred())
	return time.Since(begun)
}

// systemCPUTime adds up the CPU time of the kubelet, containerd, its shims and
// the plugins, with the children that they have waited for.
func systemCPUTime(ctx context.Context, n *framework.Node) time.Duration {
	// /proc counts in hundredths of a second on every platform.
	const tick = 10 * time.Millisecond
	var total time.Duration
	// Some of the processes that the shell finds have gone by the time cat looks.
	for line := range strings.Lines(framework.Must(n.Run(ctx, "sh", "-c", "cat /proc/[0-9]*/stat 2>/dev/null; true"))) {
		name, rest, _ := strings.Cut(line, ") ")
		if strings.Contains(name, "(kubelet") || strings.Contains(name, "(containerd") || strings.Contains(name, "(numa-plugins") {
			// utime, stime, cutime and cstime.
			for _, ticks := range strings.Fields(rest)[11:15] {
				total += time.Duration(framework.Must(strconv.Atoi(ticks))) * tick
			}
		}
	}
	return total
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

// timeUpdates gives a container one memory limit after another. For each, it
// times from the call of the function that prepare returns until the cgroup has it.
func timeUpdates(ctx context.Context, container *testbed.Container, prepare func(limit int64) func()) (times []float64) {
	file := "/sys/fs/cgroup/memory.max"
	if _, err := container.ReadFile(ctx, file); err != nil {
		file = "/sys/fs/cgroup/memory/memory.limit_in_bytes"
	}
	for i := range int64(*benchPushes) {
		limit := (64 + i) << 20
		update := prepare(limit)
		// Let the last update's work end first.
		time.Sleep(100 * time.Millisecond)
		begun := time.Now()
		update()
		for framework.Must(container.ReadFile(ctx, file)) != strconv.FormatInt(limit, 10) {
			Expect(time.Since(begun)).To(BeNumerically("<", time.Minute), "the update never reached the cgroup")
			time.Sleep(time.Millisecond)
		}
		times = append(times, milliseconds(time.Since(begun)))
	}
	return times
}

func timeBareUpdates(ctx context.Context, n *framework.Node) []float64 {
	container := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("updated")))
	return timeUpdates(ctx, container, func(limit int64) func() {
		return func() {
			framework.Must(n.Runtime.UpdateContainerResources(ctx, &cri.UpdateContainerResourcesRequest{
				ContainerId: container.ID,
				Linux:       &cri.LinuxContainerResources{MemoryLimitInBytes: limit},
			}))
		}
	})
}

func timePushes(ctx context.Context, n *framework.Node) []float64 {
	plugin := n.StartPlugin(ctx, scripted.Script{Resource: widgetResource, Push: true})
	container := mainOf(ctx, n, n.RunPod(ctx, framework.Pod("updated", oneWidget)))
	return timeUpdates(ctx, container, func(limit int64) func() {
		setCgroupValues(ctx, plugin, api.PropertyMemoryLimitInBytes, strconv.FormatInt(limit, 10))
		return func() { plugin.Push(ctx) }
	})
}
