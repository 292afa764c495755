//go:build e2e

package e2enode

import (
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

// timeStarts has the nodes take turns at starting a pinned pod, while the other kubelets are paused. A
// kubelet collects statistics and garbage in bursts half as long as a start, which would land on the others' starts.
func timeStarts(ctx context.Context, nodes []*benchNode) {
	signal := func(signal syscall.Signal, nodes ...*benchNode) {
		for _, n := range nodes {
			Expect(n.KubeletProcess().Signal(ctx, signal)).To(Succeed())
		}
	}
	awaitCalm(nodes)
	signal(syscall.SIGSTOP, nodes...)
	defer signal(syscall.SIGCONT, nodes...)
	for range *benchStarts {
		for _, i := range rand.Perm(len(nodes)) {
			n := nodes[i]
			signal(syscall.SIGCONT, n)
			awaitIdleHost()
			pod := n.runPinned(ctx)
			n.record(rowRuns, milliseconds(pod.started.Sub(pod.created)))
			n.DeletePods(ctx, pod.Pod)
			awaitCalm(nodes)
			signal(syscall.SIGSTOP, n)
		}
	}
}

// awaitIdleHost waits out the work that fell due while a kubelet was paused. On a busy host it gives up.
func awaitIdleHost() {
	const window, patience = 150 * time.Millisecond, 5 * time.Second
	for began := time.Now(); time.Since(began) < patience; {
		before := hostBusyTime()
		if time.Sleep(window); hostBusyTime()-before < window/4 {
			return
		}
	}
}

// hostBusyTime returns what all CPUs have spent in user, nice and system mode.
func hostBusyTime() (busy time.Duration) {
	for _, ticks := range strings.Fields(string(framework.Must(os.ReadFile("/proc/stat"))))[1:4] {
		busy += time.Duration(framework.Must(strconv.Atoi(ticks))) * procTick
	}
	return busy
}
