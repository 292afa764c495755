//go:build e2e

package upstream

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const conformanceLabel = "NodeConformance"

func TestNodeConformance(t *testing.T) {
	// Some specs time a container, which a busy machine can spoil. The summary names those that were repeated.
	flags := []string{"--procs=" + strconv.Itoa(*procs), "--label-filter=" + conformanceLabel, "--flake-attempts=2"}
	if *focus != "" {
		flags = append(flags, "--focus="+*focus)
	}
	if *leaveOut != "" {
		flags = append(flags, "--skip="+*leaveOut)
	}
	for _, skip := range skips {
		flags = append(flags, "--skip="+skip.specs.String())
	}
	run := func(s setup) map[string]types.SpecReport {
		specs := map[string]types.SpecReport{}
		for _, spec := range s.run(t, flags...) {
			if slices.Contains(spec.Labels(), conformanceLabel) {
				// A few specs share a name.
				specs[fmt.Sprintf("%s (line %d)", spec.FullText(), spec.LineNumber())] = spec
			}
		}
		summarize(t, s, specs)
		return specs
	}

	baseline := run(setup{name: "unpatched", unpatched: true})
	maps.DeleteFunc(baseline, func(_ string, spec types.SpecReport) bool { return spec.State != types.SpecStatePassed })
	require.NotEmpty(t, baseline, "no spec passes unpatched, so there is nothing to compare")
	for _, s := range []setup{{name: "gate off"}, {name: "gate on", gate: true, bundledPlugins: true}} {
		specs := run(s)
		for _, name := range slices.Sorted(maps.Keys(baseline)) {
			if specs[name].State != types.SpecStatePassed {
				t.Errorf("passes unpatched but not with the %s: %s", s.name, name)
			}
		}
	}
}

// The series adds this spec to upstream's suite. It brings its own plugin.
func TestTheSeriesOwnSpec(t *testing.T) {
	specs := setup{name: "own spec", gate: true}.run(t, "--label-filter=FeatureGate: containsAny "+testbed.FeatureGate)
	for _, spec := range specs.WithState(types.SpecStateFailureStates) {
		t.Errorf("%s: %s", spec.FullText(), describeFailure(spec))
	}
	require.Equal(t, 1, specs.CountWithState(types.SpecStatePassed))
}

func summarize(t *testing.T, s setup, specs map[string]types.SpecReport) {
	t.Helper()
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		switch spec := specs[name]; {
		case spec.Failed():
			counts["failed"]++
			t.Logf("%s: failed: %s\n%s", s.name, name, describeFailure(spec))
		case spec.State == types.SpecStatePassed:
			counts["passed"]++
			if spec.NumAttempts > 1 {
				t.Logf("%s: passed only when repeated: %s", s.name, name)
			}
		default:
			counts["skipped: "+skipReason(spec)]++
		}
	}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%s: %3d of %d %s", s.name, counts[outcome], len(specs), outcome)
	}
}

func skipReason(spec types.SpecReport) string {
	if spec.Failure.Message != "" {
		return fmt.Sprintf("by the spec itself: %.120s", spec.Failure.Message)
	}
	for _, skip := range skips {
		if skip.specs.MatchString(spec.FullText()) {
			return skip.reason
		}
	}
	return "by -focus or -skip"
}
