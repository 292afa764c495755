//go:build e2e

package e2enode

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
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
	benchPods   = flag.Int("bench-pods", 110, "shared pods on each of the benchmark's nodes")
	benchRounds = flag.Int("bench-rounds", compare.MinRounds, "how often the benchmark starts its nodes afresh")
	benchQuiet  = flag.Duration("bench-quiet", 75*time.Second, "how long the benchmark watches the quiet nodes, twice in each round")
	benchStarts = flag.Int("bench-starts", 24, "pinned pods whose start is timed on each node")
	benchPinned = flag.Int("bench-pinned", 2, "pinned pods whose hand-over is timed on each node")
	benchPushes = flag.Int("bench-pushes", 200, "changes that the benchmark pushes in each round")
	benchFile   = flag.String("bench-file", "", "where the benchmark keeps its samples, in the format of Go's benchmarks")
	benchChart  = flag.String("bench-chart", "", "where the benchmark draws its ratios, as SVG")
	benchstat   = flag.String("benchstat", "benchstat", "the program that summarises the samples")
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

func (c benchColumn) static() bool { return c == withStatic || c == withStaticAgain }

// The benchmark reports a missed target and does not fail for it.
var _ = Describe("Benchmark", Label("bench"), Ordered, Serial, func() {
	results := benchResults{}
	BeforeAll(func() {
		Expect(min(*benchPods, *benchRounds, *benchStarts, *benchPinned, *benchPushes, int(*benchQuiet))).To(BeNumerically(">", 0), "the -bench flags must be positive")
		Expect(*benchFile).NotTo(BeEmpty(), "make bench sets -bench-file")
	})
	for round := range *benchRounds {
		It(fmt.Sprint("round ", round+1), func(ctx context.Context) {
			runBenchRound(ctx, round, results)
			Expect(os.WriteFile(*benchFile, results.forBenchstat(), 0o644)).To(Succeed())
		})
	}
	It("results", func(ctx context.Context) {
		intervals, err := exec.CommandContext(ctx, *benchstat, "-col=/with", *benchFile).CombinedOutput()
		Expect(err).NotTo(HaveOccurred(), "%s", intervals)
		fmt.Printf("\n%s\n%s", intervals, results.table())
		if *benchChart != "" {
			Expect(os.WriteFile(*benchChart, results.chart(), 0o644)).To(Succeed())
		}
	})
})

// benchNode is one column's node, for one round.
type benchNode struct {
	*framework.Node
	column  benchColumn
	results benchResults
	// plugins is nil with the static managers.
	plugins *testbed.Process
	// neighbours follows the shared pods, once the node is full.
	neighbours cpusetWatch
	// returnedAt is when they last got a CPU back, which is when a period of the static CPU manager began.
	returnedAt time.Time
}

func (n *benchNode) record(row benchRow, value float64) {
	cell := benchCell{n.column, row}
	n.results[cell] = append(n.results[cell], value)
}

// runBenchRound has a node of each column side by side, so that a machine whose speed drifts does so for all.
// They are watched together while they are quiet, and take turns for all else.
func runBenchRound(ctx context.Context, round int, results benchResults) {
	var nodes []*benchNode
	for i := range benchColumns {
		nodes = append(nodes, startBenchNode(ctx, benchColumns[(round+i)%len(benchColumns)], results))
	}
	inTurn := func(step func(*benchNode, context.Context)) {
		for _, i := range rand.Perm(len(nodes)) {
			awaitCalm(nodes)
			step(nodes[i], ctx)
		}
	}
	for _, n := range nodes {
		n.fill(ctx)
	}
	warmUp(ctx, nodes)
	inTurn((*benchNode).timeLists)
	for i := range *benchPinned {
		// Together, the rounds come at evenly spread points of the static CPU manager's period.
		phase := (float64(i**benchRounds+round) + 0.5) / float64(*benchPinned**benchRounds)
		inTurn(func(n *benchNode, ctx context.Context) { n.timeHandOver(ctx, phase) })
	}
	for _, n := range nodes {
		// It would wake for each neighbour that moves, which only with plugins is during a start.
		Expect(n.neighbours.Kill(ctx)).To(Succeed())
	}
	// By now each kubelet has synced its pods a second time, which updates all of their statuses.
	time.Sleep(*benchQuiet / 6)
	for range 2 {
		measureQuiet(ctx, nodes)
	}
	timeStarts(ctx, nodes)
	inTurn((*benchNode).timePushes)
}

// fewRuntimeStats stops containerd from asking every shim for statistics each second. On a full node that
// takes a quarter of a core, in bursts that would land on the other nodes' measurements.
const fewRuntimeStats = `
stats_collect_period = "24h"
stats_retention_period = "48h"
`

func startBenchNode(ctx context.Context, column benchColumn, results benchResults) *benchNode {
	kubelet := testbed.Kubelet{Config: kubeletConfig{
		"maxPods":               *benchPods + 1,
		"topologyManagerPolicy": "best-effort",
		// Upstream's defaults, in place of the testbed's shorter periods.
		"nodeStatusUpdateFrequency": "10s",
		"fileCheckFrequency":        "20s",
	}}
	if column.static() {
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
	n := &benchNode{Node: framework.StartNode(ctx, testbed.Options{Kubelet: kubelet, DeferKubelet: true}), column: column, results: results}
	Expect(n.RestartRuntime(ctx, fewRuntimeStats)).To(Succeed())
	Expect(n.StartKubelet(ctx)).To(Succeed())
	switch column {
	case withBundled:
		n.plugins = n.StartNUMAPlugins(ctx, reserveCPU0)
	case withPolled:
		// As in the other columns, shared pods have every CPU but the pinned pod's. That takes a ramp-up that does not end.
		n.plugins = framework.Must(n.StartProgram(ctx, "katalyst-"+katalyst.Newest, "plugins", "--plugins=cpu,memory", "--ramp-up=24h", "--whole-nodes=false", "--record=false"))
		n.WaitForPlugins(ctx, "cpu", "memory")
	}
	return n
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
