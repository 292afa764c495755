// Package conformance plays the kubelet against a resource plugin, and says which
// rules of the protocol it breaks. The plugin can be written in any language.
//
// The checks fill the plugin with made-up pods and remove them again, so do not
// aim them at one that a kubelet is using.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// Options adapts the checks to a plugin. The zero value suits most.
type Options struct {
	// Resource is needed only for a plugin that does not serve the plugin watcher's GetInfo.
	Resource string
	// Quantity is what each made-up container requests. The default is a quarter of
	// the plugin's smallest zone, and at least 1.
	Quantity float64
	// Annotations are put on the made-up pods, which are of the Guaranteed class.
	Annotations map[string]string
	// Machine holds the CPUs and NUMA nodes that answers may name. Without it they
	// may name any that some machine could have.
	Machine *validation.Machine
	// Restart stops the plugin, starts it again, and returns its socket. Without it
	// the check that state survives is skipped.
	Restart func(ctx context.Context) (socket string, err error)
}

// Outcome is how a check ended.
type Outcome string

// The outcomes.
const (
	Passed  Outcome = "Passed"
	Failed  Outcome = "Failed"
	Skipped Outcome = "Skipped"
)

// Result is the outcome of one check.
type Result struct {
	// Check is a short, stable name.
	Check   string  `json:"check"`
	Rule    string  `json:"rule"`
	Outcome Outcome `json:"outcome"`
	// Detail says what happened instead, or why the check does not apply. It can
	// hold text from the plugin.
	Detail string `json:"detail,omitempty"`
}

// Report holds a result for every check.
type Report struct {
	Resource string   `json:"resource"`
	Results  []Result `json:"results"`
}

// Failed reports whether any check failed.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Results, func(result Result) bool { return result.Outcome == Failed })
}

type check struct {
	name, rule string
	run        func(*kubelet, context.Context) error
}

var checks = []check{
	{"registration", "GetInfo gives the type ResourcePlugin, the resource's name and version v1alpha1", (*kubelet).checkRegistration},
	{validAnswer, "Every reply, in any check, passes the kubelet's validation", (*kubelet).checkValidAnswer},
	{"repeatable-allocate", "A repeated Allocate gives the same result", (*kubelet).checkRepeatable},
	{"poll", "GetResourcesAllocation lists a grant as it was made", (*kubelet).checkPoll},
	{"release-unknown", "RemovePod succeeds for an unknown pod, and for one that is already removed", (*kubelet).checkReleaseUnknown},
	{"release-frees", "RemovePod frees all that the pod held", (*kubelet).checkReleaseFrees},
	{"hints-honoured", "Allocate can honour every hint, on that hint's NUMA nodes", (*kubelet).checkHintsHonoured},
	{"hints-allow-held", "Hints for a container allow what it already holds, even when nothing is free", (*kubelet).checkHintsAllowHeld},
	{"totals", "Quantities add up, and grants stay within what is allocatable", (*kubelet).checkTotals},
	{"refused-resize", "A refused resize leaves the old allocation", (*kubelet).checkRefusedResize},
	{"updates", "The stream sends the whole state, then each change, with revisions that agree with Allocate's", (*kubelet).checkUpdates},
	{"restart", "Grants survive a restart", (*kubelet).checkRestart},
}

// notApplicable is the reason to skip a check.
type notApplicable string

func (n notApplicable) Error() string { return string(n) }

// Run makes every check on the plugin that listens on a Unix socket. It returns an
// error only if it cannot reach the plugin or ctx ends.
func Run(ctx context.Context, socket string, options Options) (Report, error) {
	k := &kubelet{Options: options}
	defer k.disconnect()
	if err := k.start(ctx, socket); err != nil {
		return Report{}, fmt.Errorf("plugin at %s: %w", socket, err)
	}
	report := Report{Resource: k.Resource}
	for _, c := range checks {
		err := c.run(k, ctx)
		if cleanupErr := k.removeAll(context.WithoutCancel(ctx)); err == nil {
			err = cleanupErr
		}
		if ctx.Err() != nil {
			return report, ctx.Err()
		}
		result := Result{Check: c.name, Rule: c.rule, Outcome: Passed}
		if err != nil {
			result.Outcome, result.Detail = Failed, err.Error()
			if errors.As(err, new(notApplicable)) {
				result.Outcome = Skipped
			}
		}
		report.Results = append(report.Results, result)
	}
	if k.invalid != nil {
		result := &report.Results[slices.IndexFunc(checks, func(c check) bool { return c.name == validAnswer })]
		result.Outcome, result.Detail = Failed, k.invalid.Error()
	}
	return report, nil
}

// T is the part of testing.TB that Test uses.
type T interface {
	Helper()
	Context() context.Context
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Test is Run for Go tests: each broken rule is an error, and each skip is logged.
func Test(t T, socket string, options Options) Report {
	t.Helper()
	report, err := Run(t.Context(), socket, options)
	if err != nil {
		t.Errorf("%v", err)
	}
	for _, result := range report.Results {
		switch result.Outcome {
		case Failed:
			t.Errorf("%s breaks the rule %s (%s): %s", report.Resource, result.Check, result.Rule, result.Detail)
		case Skipped:
			t.Logf("%s: skipped %s: %s", report.Resource, result.Check, result.Detail)
		}
	}
	return report
}
