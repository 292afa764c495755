package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// shortDir keeps socket paths under the kernel's limit, which t.TempDir does not.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func with(report Report, outcome Outcome) map[string]string {
	details := map[string]string{}
	for _, result := range report.Results {
		if result.Outcome == outcome {
			details[result.Check] = result.Detail
		}
	}
	return details
}

func TestASoundPluginPassesEveryCheck(t *testing.T) {
	socket, options := startFaulty(t, "")
	report := Test(t, socket, options)
	require.Equal(t, slots, report.Resource)
	require.Len(t, with(report, Passed), len(checks))
	require.False(t, report.Failed())
}

func TestEachCheckCatchesItsFault(t *testing.T) {
	cases := []struct {
		fault, check, detail string
		// others is how many more checks rely on the broken rule.
		others int
	}{
		{"wrong version", "registration", `the versions are ["v1"]`, 0},
		{"unknown property", "valid-answer", `unknown property "Mems"`, 0},
		{"malformed cpuset", "valid-answer", `CpusetMems "[0]"`, 0},
		{"quota below the kernel's least", "valid-answer", "Allocate: example.com/quota: CpuQuota 500 is not between 1000 and", 0},
		{"relative mount", "valid-answer", `path "slots" must be absolute`, 0},
		{"two values for a property", "valid-answer", "it sets CpusetMems to both 0-1 and 0", 0},
		{"bad env only when nearly full", "valid-answer", "holds a NUL byte", 0},
		{"bad annotation only in polls", "valid-answer", `GetResourcesAllocation: example.com/slots: annotation name "a b"`, 0},
		{"bad topology only in pushes", "valid-answer", "WatchUpdates: example.com/slots: NUMA node 64 does not exist", 0},
		{"capacity under a native name", "valid-answer", "slots: only an extended resource", 0},
		{"oversized reply", "valid-answer", "GetResourcesAllocation: the reply exceeds the limit of 16 MiB", 4},
		{"new result each time", "repeatable-allocate", "the envs of", 2},
		{"polls are empty", "poll", "has no allocation", 2},
		{"fails for an unknown pod", "release-unknown", "no such pod", 0},
		{"leaks when full", "release-frees", "4 pods fitted, but only 3", 0},
		{"ignores the hint", "hints-honoured", "offered NUMA nodes [1], then allocated on [0]", 0},
		{"hints ignore what is taken", "hints-honoured", "with 2 pods it offered NUMA nodes [0], then refused", 0},
		{"hints count the container's own grant", "hints-allow-held", "none of its 0 hints", 0},
		{"parts exceed the total", "totals", "the capacity is 3, but its parts add up to 4", 0},
		{"more allocatable than capacity", "totals", "5 is allocatable in all, but the capacity is 4", 0},
		{"allocatable means free", "totals", "went from 4 to 0", 0},
		{"overbooks", "totals", "is granted", 0},
		{"drops a container that it cannot resize", "refused-resize", "after a resize to 8 was refused", 0},
		{"no trailer", "updates", "lacks the trailer", 0},
		{"stale trailer", "updates", "when Allocate had said", 0},
		{"no snapshot", "updates", "first update of a new stream", 0},
		{"forgets on restart", "restart", "after the restart: the container has no allocation", 0},
	}
	covered := map[string]bool{}
	for _, c := range cases {
		covered[c.check] = true
		t.Run(c.fault, func(t *testing.T) {
			socket, options := startFaulty(t, c.fault)
			report, err := Run(t.Context(), socket, options)
			require.NoError(t, err)
			require.True(t, report.Failed())
			failed := with(report, Failed)
			require.Contains(t, failed[c.check], c.detail)
			require.Len(t, failed, 1+c.others)
		})
	}
	require.Len(t, covered, len(checks), "every check needs a fault that it catches")
}

func TestAnswersAreCheckedAgainstTheGivenMachine(t *testing.T) {
	socket, options := startFaulty(t, "")
	options.Machine = &validation.Machine{CPUs: cpuset.New(0), Nodes: cpuset.New(0)}
	report, err := Run(t.Context(), socket, options)
	require.NoError(t, err)
	require.Contains(t, with(report, Failed)["valid-answer"], "NUMA node 1 does not exist (the machine has 0)")
}

func TestOptionalPartsAreSkipped(t *testing.T) {
	socket, _ := startFaulty(t, "base protocol only")
	_, err := Run(t.Context(), socket, Options{})
	require.ErrorContains(t, err, "the name must be given")

	skipped := with(Test(t, socket, Options{Resource: slots}), Skipped)
	require.Len(t, skipped, 3)
	for _, name := range []string{"registration", "updates", "restart"} {
		require.NotEmpty(t, skipped[name])
	}
}

func TestAnAbsentPluginIsAnError(t *testing.T) {
	_, err := Run(t.Context(), filepath.Join(shortDir(t), "none.sock"), Options{})
	require.ErrorContains(t, err, "no such file or directory")
}

type recorder struct {
	*testing.T
	errors []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestTheHelperFailsTheTest(t *testing.T) {
	socket, options := startFaulty(t, "no trailer")
	r := &recorder{T: t}
	Test(r, socket, options)
	require.Len(t, r.errors, 1)
	require.Contains(t, r.errors[0], "example.com/slots breaks the rule updates")
}
