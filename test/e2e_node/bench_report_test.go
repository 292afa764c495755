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
	rowMemory     = benchRow{unit: "kubelet-anon-MiB", title: "Kubelet's memory, without its program's file (MiB)", target: 1.05}
	rowPush       = benchRow{unit: "push-p99-ms", title: "Pushed cpuset until the kernel has it, p99 (ms)", target: 20, absolute: true}
	rowKubeletCPU = benchRow{unit: "kubelet-cpu-ms/s", title: "Quiet CPU of the kubelet alone (ms/s)", target: noTarget}
	rowRuntimeCPU = benchRow{unit: "runtime-cpu-ms/s", title: "Quiet CPU of containerd and its shims (ms/s)", target: noTarget}
	rowFill       = benchRow{unit: "fill-ms", title: "Time to fill the node (ms)", target: 1.05}
	rowList       = benchRow{unit: "list-ms", title: "List, median (ms)", target: 2.5}

	benchRows = []benchRow{rowAlone, rowRuns, rowOverlap, rowReturn, rowQuiet, rowMemory, rowPush, rowKubeletCPU, rowRuntimeCPU, rowFill, rowList}
)

// benchCell is one row of one column.
type benchCell struct {
	column benchColumn
	row    benchRow
}

// benchResults holds the samples. Those at one index of a row were taken together or in turn.
type benchResults map[benchCell][]float64

// forBenchstat returns the results in the format of Go's benchmarks.
func (r benchResults) forBenchstat() []byte {
	var text []byte
	for _, column := range benchColumns {
		for _, row := range benchRows {
			for _, value := range r[benchCell{column, row}] {
				text = fmt.Appendf(text, "BenchmarkNode/with=%s 1 %g %s\n", column, value, row.unit)
			}
		}
	}
	return text
}

func (r benchResults) noise(row benchRow) float64 {
	return compare.Noise(r[benchCell{withStaticAgain, row}], r[benchCell{withStatic, row}])
}

func (r benchResults) ratio(cell benchCell) compare.Estimate {
	return compare.Ratio(r[cell], r[benchCell{withStatic, cell.row}]).Widened(r.noise(cell.row))
}

func (c benchCell) target() float64 {
	if c.column == withPolled && c.row.polledTarget != 0 {
		return c.row.polledTarget
	}
	return c.row.target
}

func (r benchResults) table() string {
	var report strings.Builder
	fmt.Fprintf(&report, "%d shared pods, %d CPUs. Medians, with their ratios to the static managers'. It takes %d samples to resolve anything.\n",
		*benchPods, runtime.NumCPU(), compare.MinRounds)
	table := tabwriter.NewWriter(&report, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\n\tsamples\t%s\tnoise\t%s\tratio\ttarget\t%s\tratio\ttarget\n", withStatic, withBundled, withPolled)
	for _, row := range benchRows {
		static, bundled := "-\t-", benchCell{withBundled, row}
		if base := r[benchCell{withStatic, row}]; len(base) > 0 {
			static = fmt.Sprintf("%.1f\t%s", compare.Of(base).Median, percent(r.noise(row)))
		}
		_, _ = fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", row.title, len(r[bundled]), static, r.judge(bundled), r.judge(benchCell{withPolled, row}))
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

// judge returns a cell's figure, ratio and verdict.
func (r benchResults) judge(cell benchCell) string {
	if len(r[cell]) == 0 {
		return "-\t-\t-"
	}
	figure, target := compare.Of(r[cell]), cell.target()
	if cell.row.absolute {
		return fmt.Sprintf("%.1f\t-\t%g: %s", figure.Median, target, figure.Against(target))
	}
	ratio, verdict := r.ratio(cell), "-"
	if target != noTarget {
		verdict = fmt.Sprintf("%.2f: %s", target, ratio.Against(target))
	}
	shown := fmt.Sprintf("%.3f", ratio.Median)
	if ratio.Holds(1) {
		shown = string(compare.NotResolved)
	}
	return fmt.Sprintf("%.1f\t%s (%.3f..%.3f)\t%s", figure.Median, shown, ratio.Low, ratio.High, verdict)
}

// chart draws the bundled plugins' ratios.
func (r benchResults) chart() []byte {
	var bars []compare.Bar
	for _, row := range []benchRow{rowAlone, rowReturn, rowRuns, rowQuiet, rowMemory} {
		cell := benchCell{withBundled, row}
		bars = append(bars, compare.Bar{Title: row.title, Base: compare.Of(r[benchCell{withStatic, row}]).Median, Figure: compare.Of(r[cell]).Median, Ratio: r.ratio(cell)})
	}
	return compare.Chart("Static managers", "Bundled plugins", bars)
}
