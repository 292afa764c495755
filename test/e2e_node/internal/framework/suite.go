// Package framework is what the node specs share: nodes that clean up after
// themselves, pods, and waits. Its functions fail the spec rather than return
// errors, except those meant for Eventually.
package framework

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var patience = flag.Duration("patience", 2*time.Minute, "how long a spec waits for a condition")

// Guest decorates a container whose specs share a guest that BeforeAll boots.
// An emulated guest needs all the CPU there is, so nothing runs beside it.
var Guest = []any{ginkgo.Label("guest"), ginkgo.Ordered, ginkgo.ContinueOnFailure, ginkgo.Serial}

// Shared decorates a container whose specs share a node that BeforeAll starts.
var Shared = []any{ginkgo.Ordered, ginkgo.ContinueOnFailure}

var (
	// controlPlane serves every node of this process, since an API server costs
	// more to start than all the rest.
	controlPlane *testbed.ControlPlane
	// failures counts this process's failed specs. Logs are kept if it grew.
	failures int
	// openNodes have not been cleaned up yet.
	openNodes = map[*Node]bool{}
)

// SetUpSuite registers the suite's hooks. Call it once, before RunSpecs.
func SetUpSuite() {
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(*patience)
	gomega.SetDefaultConsistentlyDuration(3 * time.Second)
	pollEvery(pollInterval)
	gomega.EnforceDefaultTimeoutsWhenUsingContexts()

	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		if report.Failed() {
			failures++
		}
	})
	ginkgo.AfterSuite(func(ctx context.Context) {
		// When the suite times out, Ginkgo skips the clean-up of a shared node.
		for n := range openNodes {
			gomega.Expect(n.close(ctx, true)).To(gomega.Succeed())
		}
		if controlPlane == nil {
			return
		}
		gomega.Expect(controlPlane.Close()).To(gomega.Succeed())
		if failures == 0 {
			gomega.Expect(os.RemoveAll(controlPlaneLogDir())).To(gomega.Succeed())
		}
	})
}

const (
	pollInterval = 200 * time.Millisecond
	// Frequent polls would take much of an emulated guest's time.
	guestPollInterval = time.Second
)

func pollEvery(interval time.Duration) {
	gomega.SetDefaultEventuallyPollingInterval(interval)
	gomega.SetDefaultConsistentlyPollingInterval(interval)
}

// WatchForFailures returns a function that reports whether a spec has failed since.
func WatchForFailures() (failed func() bool) {
	before := failures
	return func() bool { return failures > before || ginkgo.CurrentSpecReport().Failed() }
}

// Must returns a value, or fails the spec with the error that came with it.
func Must[T any](value T, err error) T {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
	return value
}

func sharedControlPlane(ctx context.Context) *testbed.ControlPlane {
	ginkgo.GinkgoHelper()
	if controlPlane == nil {
		controlPlane = Must(testbed.StartControlPlane(ctx, controlPlaneLogDir()))
	}
	return controlPlane
}

func logRoot() string { return filepath.Join(Must(testbed.OutputDir()), "testbed/logs") }

func controlPlaneLogDir() string {
	return filepath.Join(logRoot(), fmt.Sprintf("control-plane-%d", os.Getpid()))
}

var notInFileNames = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// newLogDir is named after the current spec.
func newLogDir() string {
	ginkgo.GinkgoHelper()
	gomega.Expect(os.MkdirAll(logRoot(), 0o755)).To(gomega.Succeed())
	name := notInFileNames.ReplaceAllString(ginkgo.CurrentSpecReport().FullText(), "-")
	return Must(os.MkdirTemp(logRoot(), fmt.Sprintf("%.70s-", name)))
}
