//go:build e2e

package e2enode

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"text/tabwriter"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/compare"
)

// benchRow is one thing that the benchmark measures.
type benchRow struct {
	// unit names it for benchstat.
	unit, title string
	// target is the most that it may be, as a ratio to the static managers' figure unless it is absolute.
	target   float64
	absolute bool
	// polledTarget, if set, replaces that for the polled plugins.
	polledTarget float64
}

var (
	noTarget = math.Inf(1)

	rowAlone      = benchRow{unit: "alone-ms", title: "Pinned pod: until it runs with its CPUs to itself (ms)", target: 0.15}
	rowRuns       = benchRow{unit: "running-ms", title: "Pinned pod: until it runs (ms)", target: 1.05}
	rowOverlap    = benchRow{unit: "overlap-ms", title: "Pinned pod: a neighbour may run on its CPU (ms)", absolute: true}
	rowReturn     = benchRow{unit: "return-ms", title: "Pinned pod: from its end until shared pods have its CPUs (ms)", target: 0.1}
	rowQuiet      = benchRow{unit: "quiet-cpu-ms/s", title: "Quiet CPU of kubelet and plugins (ms/s)", target: 1, polledTarget: 1.05}
	rowMemory     = benchRow{unit: "kubelet-MiB", title: "Kubelet's resident memory (MiB)", target: 1.05}
	rowPush       = benchRow{unit: "push-p99-ms", title: "Pushed cpuset until the kernel has it, p99 (ms)", target: 20, absolute: true}
	rowKubeletCPU = benchRow{unit: "kubelet-cpu-ms/s", title: "Quiet CPU of the kubelet alone (ms/s)", target: noTarget}
	rowRuntimeCPU = benchRow{unit: "runtime-cpu-ms/s", title: "Quiet CPU of containerd and its shims (ms/s)", target: noTarget}
	rowFill       = benchRow{unit: "fill-ms", title: "Time to fill the node (ms)", target: 1.05}
	rowList       = benchRow{unit: "list-ms", title: "List, median (ms)", target: 2.5}

	benchRows = []benchRow{rowAlone, rowRuns, rowOverlap, rowReturn, rowQuiet, rowMemory, rowPush, rowKubeletCPU, rowRuntimeCPU, rowFill, rowList}
)

// benchRound is what one node's life measured.
type benchRound map[benchRow]float64

// benchResults holds each column's rounds, in order.
type benchResults map[benchColumn][]benchRound

func (r benchResults) values(column benchColumn, row benchRow) (values []float64) {
	for _, round := range r[column] {
		if value, measured := round[row]; measured {
			values = append(values, value)
		}
	}
	return values
}

// forBenchstat returns the results in the format of Go's benchmarks.
func (r benchResults) forBenchstat() []byte {
	var text []byte
	for _, column := range benchColumns {
		for _, round := range r[column] {
			text = fmt.Appendf(text, "BenchmarkNode/with=%s 1", column)
			for _, row := range benchRows {
				if value, measured := round[row]; measured {
					text = fmt.Appendf(text, " %g %s", value, row.unit)
				}
			}
			text = append(text, '\n')
		}
	}
	return text
}

func (r benchResults) table() string {
	var report strings.Builder
	rounds := len(r[withStatic])
	fmt.Fprintf(&report, "%d shared pods, %d CPUs. Medians of %d rounds, with their ratios to the static managers'.\n", *benchPods, runtime.NumCPU(), rounds)
	if rounds < compare.MinRounds {
		fmt.Fprintf(&report, "It takes %d rounds to resolve anything.\n", compare.MinRounds)
	}
	table := tabwriter.NewWriter(&report, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\n\t%s\tnoise\t%s\tratio\ttarget\t%s\tratio\ttarget\n", withStatic, withBundled, withPolled)
	for _, row := range benchRows {
		base, noise, static := r.values(withStatic, row), math.Inf(1), "-\t-"
		if len(base) > 0 {
			noise = compare.Noise(r.values(withStaticAgain, row), base)
			static = fmt.Sprintf("%.1f\t%s", compare.Of(base).Median, percent(noise))
		}
		polled := row
		if row.polledTarget != 0 {
			polled.target = row.polledTarget
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.title, static, row.cells(r.values(withBundled, row), base, noise), polled.cells(r.values(withPolled, row), base, noise))
	}
	_ = table.Flush()
	return report.String()
}

// percent shows a noise, which too few rounds or a figure of zero leave unknown.
func percent(noise float64) string {
	if math.IsInf(noise, 0) || math.IsNaN(noise) {
		return "unknown"
	}
	return fmt.Sprintf("±%.1f%%", 100*noise)
}

// cells returns a column's figure, ratio and verdict.
func (row benchRow) cells(values, base []float64, noise float64) string {
	if len(values) == 0 {
		return "-\t-\t-"
	}
	figure := compare.Of(values)
	if row.absolute {
		return fmt.Sprintf("%.1f\t-\t%g: %s", figure.Median, row.target, figure.Against(row.target))
	}
	ratio, verdict := compare.Ratio(values, base).Widened(noise), "-"
	if row.target != noTarget {
		verdict = fmt.Sprintf("%.2f: %s", row.target, ratio.Against(row.target))
	}
	shown := fmt.Sprintf("%.2f (%.2f..%.2f)", ratio.Median, ratio.Low, ratio.High)
	if ratio.Holds(1) {
		shown = string(compare.NotResolved)
	}
	return fmt.Sprintf("%.1f\t%s\t%s", figure.Median, shown, verdict)
}
