//go:build e2e

package e2enode

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/compare"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/katalyst"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var (
	benchPods   = flag.Int("bench-pods", 110, "shared pods on the benchmark's node")
	benchRounds = flag.Int("bench-rounds", compare.MinRounds, "how often the benchmark runs each column")
	benchQuiet  = flag.Duration("bench-quiet", time.Minute, "how long the benchmark watches a quiet node")
	benchPinned = flag.Int("bench-pinned", 4, "pinned pods that come and go in each round")
	benchPushes = flag.Int("bench-pushes", 200, "changes that the benchmark pushes in each round")
	benchFile   = flag.String("bench-file", "", "where the benchmark keeps its rounds, in the format of Go's benchmarks")
	benchstat   = flag.String("benchstat", "benchstat", "the program that summarises that file")
)

// benchColumn is one way to run a node.
type benchColumn string

const (
	withStatic benchColumn = "static"
	// withStaticAgain is the same as withStatic, and so shows the noise.
	withStaticAgain benchColumn = "static-again"
	withBundled     benchColumn = "bundled"
	withPolled      benchColumn = "polled"
)

var benchColumns = []benchColumn{withStatic, withStaticAgain, withBundled, withPolled}

// The benchmark reports a missed target and does not fail for it.
var _ = Describe("Benchmark", Label("bench"), Ordered, Serial, func() {
	results := benchResults{}
	BeforeAll(func() {
		Expect(min(*benchPods, *benchRounds, *benchPinned, *benchPushes, int(*benchQuiet))).To(BeNumerically(">", 0), "the -bench flags must be positive")
		Expect(*benchFile).NotTo(BeEmpty(), "make bench sets -bench-file")
	})
	for round := range *benchRounds {
		for i := range benchColumns {
			// The columns take turns to go first, to cancel drift.
			column := benchColumns[(round+i)%len(benchColumns)]
			It(fmt.Sprintf("round %d, %s", round+1, column), func(ctx context.Context) {
				results[column] = append(results[column], runBenchRound(ctx, column))
				Expect(os.WriteFile(*benchFile, results.forBenchstat(), 0o644)).To(Succeed())
			})
		}
	}
	It("results", func(ctx context.Context) {
		intervals, err := exec.CommandContext(ctx, *benchstat, "-col=/with", *benchFile).CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", intervals)
		fmt.Printf("\n%s\n%s", intervals, results.table())
	})
})

func startBenchNode(ctx context.Context, column benchColumn) (n *framework.Node, plugins *testbed.Process) {
	kubelet := testbed.Kubelet{Config: kubeletConfig{
		"maxPods":               *benchPods + 1,
		"topologyManagerPolicy": "best-effort",
		// Upstream's defaults, in place of the testbed's shorter periods.
		"nodeStatusUpdateFrequency": "10s",
		"fileCheckFrequency":        "20s",
	}}
	if column == withStatic || column == withStaticAgain {
		kubelet.Program = testbed.UnpatchedKubelet
		maps.Copy(kubelet.Config, kubeletConfig{
			"cpuManagerPolicy": "static",
			// The lowest CPU is reserved, as in the plugins' settings. All of it would leave a small host no room for the pod.
			"kubeReserved":        map[string]string{"cpu": "10m"},
			"memoryManagerPolicy": "Static",
			// As much as the testbed's eviction threshold.
			"reservedMemory": []kubeletConfig{{"numaNode": 0, "limits": map[string]string{"memory": "10Mi"}}},
		})
	}
	n = framework.StartNode(ctx, testbed.Options{Kubelet: kubelet})
	switch column {
	case withBundled:
		plugins = n.StartNUMAPlugins(ctx, reserveCPU0)
	case withPolled:
		// While they ramp up, shared pods have every CPU, as in the other columns.
		plugins = framework.Must(n.StartProgram(ctx, "katalyst-"+katalyst.Newest, "plugins", "--plugins=cpu,memory", "--ramp-up=24h"))
		n.WaitForPlugins(ctx, "cpu", "memory")
	}
	return n, plugins
}

func runBenchRound(ctx context.Context, column benchColumn) benchRound {
	n, plugins := startBenchNode(ctx, column)
	shared, took := fillNode(ctx, n)
	result := benchRound{rowFill: milliseconds(took)}
	// Let the kubelet finish its status updates and second syncs.
	time.Sleep(*benchQuiet / 2)
	maps.Copy(result, measureQuiet(ctx, n))
	result[rowList] = compare.Quantile(timeLists(ctx, n), 0.5)
	maps.Copy(result, timePinnedPods(ctx, n, shared, column))
	if column == withBundled {
		// A cpuset has one writer.
		Expect(plugins.Stop(ctx)).To(Succeed())
		Eventually(ctx, func() (string, error) { return n.Run(ctx, "resourcectl", "retire", "cpu") }).ShouldNot(BeEmpty())
		Eventually(ctx, func() (string, error) { return n.Run(ctx, "resourcectl", "retire", "memory") }).ShouldNot(BeEmpty())
		result[rowPush] = compare.Quantile(timePushes(ctx, n), 0.99)
	}
	return result
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
