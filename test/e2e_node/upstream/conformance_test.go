//go:build e2e

package upstream

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const conformanceLabel = "NodeConformance"

func TestNodeConformance(t *testing.T) {
	unpatched := newResults(setup{name: "unpatched", unpatched: true})
	patched := []*results{
		newResults(setup{name: "gate-off"}),
		newResults(setup{name: "gate-on", gate: true, bundledPlugins: true}),
	}
	all := append([]*results{unpatched}, patched...)

	// Side by side, since the longest specs only wait.
	t.Run("first", func(t *testing.T) {
		for _, r := range all {
			if *focus != "" {
				r.run(t, "focus", *procs, "--focus="+*focus)
				continue
			}
			r.run(t, "lengthy", 2, "--focus="+lengthy.String())
			r.run(t, "rest", *procs, "--skip="+lengthy.String())
		}
	})
	// Some specs time a container, which the crowd can spoil.
	t.Run("second", func(t *testing.T) {
		for _, r := range all {
			if failed := r.failed(); len(failed) > 0 {
				r.run(t, "failed", 3, "--focus="+patternFor(failed))
			}
		}
	})

	for _, r := range all {
		r.summarize(t)
	}
	compared := 0
	for _, name := range slices.Sorted(maps.Keys(unpatched.specs)) {
		if !unpatched.passed(name) {
			continue
		}
		compared++
		for _, r := range patched {
			if !r.passed(name) {
				t.Errorf("passes unpatched but not with %s: %s", r.name, name)
			}
		}
	}
	require.NotZero(t, compared, "no spec passes unpatched, so there is nothing to compare")
	// A broken testbed would fail specs on all three alike.
	require.Less(t, len(unpatched.failed())*10, compared, "too many specs fail unpatched for the comparison to mean much")
}

// run runs some of the NodeConformance specs in a parallel subtest, and records their outcomes.
func (r *results) run(t *testing.T, part string, procs int, selection string) {
	flags := []string{"--procs=" + strconv.Itoa(procs), "--label-filter=" + conformanceLabel, selection}
	if *leaveOut != "" {
		flags = append(flags, "--skip="+*leaveOut)
	}
	for _, skip := range skips {
		flags = append(flags, "--skip="+skip.specs.String())
	}
	t.Run(r.name+"-"+part, func(t *testing.T) {
		t.Parallel()
		r.record(r.setup.run(t, flags...))
	})
}

// patternFor picks specs again, with the others of an ordered container, which they may build on.
func patternFor(specs types.SpecReports) string {
	var patterns []string
	for _, spec := range specs {
		text := spec.FullText()
		if spec.IsInOrderedContainer {
			text = strings.Join(slices.DeleteFunc(slices.Clone(spec.ContainerHierarchyTexts), func(s string) bool { return s == "" }), " ")
		}
		patterns = append(patterns, regexp.QuoteMeta(text))
	}
	return strings.Join(patterns, "|")
}

// The series adds this spec to upstream's suite. It brings its own plugin.
func TestTheSeriesOwnSpec(t *testing.T) {
	specs := setup{gate: true}.run(t, "--label-filter=FeatureGate: containsAny "+testbed.FeatureGate)
	for _, spec := range specs.WithState(types.SpecStateFailureStates) {
		t.Errorf("%s: %s", spec.FullText(), describeFailure(spec))
	}
	require.Equal(t, 1, specs.CountWithState(types.SpecStatePassed))
}
