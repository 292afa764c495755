//go:build e2e

package e2enode

import (
	"context"
	"flag"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	. "github.com/onsi/ginkgo/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var (
	benchPods   = flag.Int("bench-pods", 110, "pods on the benchmark's node")
	benchRounds = flag.Int("bench-rounds", 5, "how often the benchmark runs each kubelet")
	benchQuiet  = flag.Duration("bench-quiet", 30*time.Second, "how long the benchmark watches a quiet node")
	benchPushes = flag.Int("bench-pushes", 200, "changes that the benchmark pushes in each round")
)

// benchRound is what one node's life measured, by the name of its row.
type benchRound map[string]float64

const (
	rowFill        = "Time to fill the node (s)"
	rowQuietCPU    = "Quiet: CPU of kubelet, runtime, plugins (ms/s)"
	rowList        = "List, median (ms)"
	rowMemory      = "Kubelet's resident memory (MiB)"
	rowUpdate      = "Bare CRI update, then pushed change, p99 (ms)"
	rowQuietUpdate = "Quiet: runtime updates"
	rowQuietWrites = "Quiet: checkpoint writes"
	rowListCalls   = "Plugin calls during the Lists"
	rowFillWrites  = "Checkpoint writes a pod"
)

// benchRows have targets of factor × the unpatched kubelet's figure + allowance.
var benchRows = []struct {
	name              string
	factor, allowance float64
}{
	{rowFill, 1.05, 0},
	{rowQuietCPU, 1.10, 0},
	{rowList, 2.5, 0},
	{rowMemory, 1.10, 0},
	{rowUpdate, 2, 10},
	{rowQuietUpdate, 0, 0},
	{rowQuietWrites, 0, 0},
	{rowListCalls, 0, 0},
	{rowFillWrites, 0, 2},
}

// The benchmark reports a missed target and does not fail for it.
var _ = Describe("Benchmark", Label("bench"), Ordered, Serial, func() {
	var unpatched, patched []benchRound
	for round := range *benchRounds {
		// Each kubelet goes first in every other round, to cancel drift.
		for _, ours := range []bool{round%2 == 1, round%2 == 0} {
			It(fmt.Sprintf("round %d, patched: %t", round+1, ours), func(ctx context.Context) {
				if result := runBenchRound(ctx, ours); ours {
					patched = append(patched, result)
				} else {
					unpatched = append(unpatched, result)
				}
			})
		}
	}
	It("results", func() { fmt.Print("\n", benchReport(unpatched, patched)) })
})

func benchReport(unpatched, patched []benchRound) string {
	var report strings.Builder
	fmt.Fprintf(&report, "%d pods, the bundled cpu and memory plugins, %d CPUs. Median (least..most) of %d rounds.\n\n",
		*benchPods, runtime.NumCPU(), len(patched))
	summarise := func(rounds []benchRound, row string) (float64, string) {
		var values []float64
		for _, round := range rounds {
			if value, measured := round[row]; measured {
				values = append(values, value)
			}
		}
		if len(values) == 0 {
			return 0, "-"
		}
		median := quantile(values, 0.5)
		return median, fmt.Sprintf("%.2f (%.2f..%.2f)", median, slices.Min(values), slices.Max(values))
	}
	table := tabwriter.NewWriter(&report, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\tunpatched\tpatched\tratio\tat most\t")
	for _, row := range benchRows {
		theirs, theirText := summarise(unpatched, row.name)
		ours, ourText := summarise(patched, row.name)
		ratio, verdict, target := "-", "met", row.factor*theirs+row.allowance
		if theirs > 0 {
			ratio = fmt.Sprintf("%.2f", ours/theirs)
		}
		if ours > target {
			verdict = "MISSED"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\t%s\n", row.name, theirText, ourText, ratio, target, verdict)
	}
	_ = table.Flush()
	return report.String()
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(math.Floor(position))], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func runBenchRound(ctx context.Context, ours bool) benchRound {
	kubelet := testbed.Kubelet{Config: kubeletConfig{
		"maxPods":               *benchPods + 1,
		"topologyManagerPolicy": "best-effort",
		// Upstream's defaults, in place of the testbed's shorter periods.
		"nodeStatusUpdateFrequency": "10s",
		"fileCheckFrequency":        "20s",
	}}
	if !ours {
		kubelet.Program = testbed.UnpatchedKubelet
	}
	n := framework.StartNode(ctx, testbed.Options{Kubelet: kubelet})
	if ours {
		n.StartNUMAPlugins(ctx, reserveCPU0)
	}
	result := benchRound{}
	metric := func(name string) float64 { return framework.Must(n.Metric(name)(ctx)) }

	writes := metric("checkpoint_writes_total")
	result[rowFill] = fillNode(ctx, n).Seconds()
	// Let the kubelet finish its status updates and second syncs.
	time.Sleep(*benchQuiet / 2)
	writesToFill := metric("checkpoint_writes_total") - writes

	var before nodeActivity
	if ours {
		before = readActivity(ctx, n)
	}
	used, begun := systemCPUTime(ctx, n), time.Now()
	time.Sleep(*benchQuiet)
	elapsed := time.Since(begun)
	result[rowQuietCPU] = milliseconds(systemCPUTime(ctx, n)-used) / elapsed.Seconds()
	result[rowMemory] = framework.Must(n.Metrics(ctx)).Sum("process_resident_memory_bytes") / (1 << 20)
	if ours {
		after := readActivity(ctx, n)
		result[rowQuietUpdate] = float64(after.RuntimeUpdates - before.RuntimeUpdates)
		result[rowQuietWrites] = after.CheckpointWrites - before.CheckpointWrites
		result[rowFillWrites] = writesToFill / float64(*benchPods)
	}

	calls := metric("calls_total")
	result[rowList] = quantile(timeLists(ctx, n), 0.5)
	if ours {
		result[rowListCalls] = metric("calls_total") - calls
		result[rowUpdate] = quantile(timePushes(ctx, n), 0.99)
	} else {
		result[rowUpdate] = quantile(timeBareUpdates(ctx, n), 0.99)
	}
	return result
}
