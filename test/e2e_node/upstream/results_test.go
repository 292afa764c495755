//go:build e2e

package upstream

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
)

// results is how the NodeConformance specs fared in one setup, over several runs.
type results struct {
	setup

	// mutex is for record. The other methods are called when no run is under way.
	mutex sync.Mutex
	specs map[string]types.SpecReport
	// repeated specs failed before they passed.
	repeated map[string]bool
}

func newResults(s setup) *results {
	return &results{setup: s, specs: map[string]types.SpecReport{}, repeated: map[string]bool{}}
}

// record keeps a spec's latest outcome, unless it has passed before. Every run
// lists all specs, those that it did not pick as skipped with no message.
func (r *results) record(reports types.SpecReports) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, spec := range reports {
		if !slices.Contains(spec.Labels(), conformanceLabel) {
			continue
		}
		// A few specs share a name.
		name := fmt.Sprintf("%s (line %d)", spec.FullText(), spec.LineNumber())
		earlier, seen := r.specs[name]
		picked := spec.State != types.SpecStateSkipped || spec.Failure.Message != ""
		if !seen || picked && !r.passed(name) {
			r.specs[name] = spec
			r.repeated[name] = earlier.Failed() && r.passed(name)
		}
	}
}

func (r *results) passed(name string) bool { return r.specs[name].State == types.SpecStatePassed }

func (r *results) failed() types.SpecReports {
	return types.SpecReports(slices.Collect(maps.Values(r.specs))).WithState(types.SpecStateFailureStates)
}

func (r *results) summarize(t *testing.T) {
	t.Helper()
	counts := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(r.specs)) {
		switch spec := r.specs[name]; {
		case spec.Failed():
			counts["failed"]++
			t.Logf("%s: failed: %s\n%s", r.name, name, describeFailure(spec))
		case r.passed(name):
			counts["passed"]++
			if r.repeated[name] {
				t.Logf("%s: passed only when repeated: %s", r.name, name)
			}
		default:
			counts["skipped: "+skipReason(spec)]++
		}
	}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%s: %3d of %d %s", r.name, counts[outcome], len(r.specs), outcome)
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
