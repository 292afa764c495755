//go:build e2e

package upstream

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var (
	suiteDir = flag.String("suite", "", "the folder with upstream's programs and image layers")
	procs    = flag.Int("procs", 8, "how many specs run at once on each kubelet")
	focus    = flag.String("focus", "", "a regular expression that picks specs by name")
	leaveOut = flag.String("skip", "", "a regular expression that leaves out more specs by name")
)

// setup is a kubelet to run upstream's suite against.
type setup struct {
	name           string
	unpatched      bool
	gate           bool
	bundledPlugins bool
}

const reportDir = "/var/log/e2e"

// run runs the specs that Ginkgo's flags pick on a fresh node, where the suite
// starts an API server and the kubelet by itself. It returns a report for every
// spec of the suite, and fails the test only if the suite as a whole did not work.
func (s setup) run(t *testing.T, ginkgoFlags ...string) types.SpecReports {
	t.Helper()
	n := s.startNode(t)

	command := append([]string{"--no-color", "--silence-skips", "--randomize-all", "--timeout=3h", "--json-report=report.json", "--output-dir=" + reportDir}, ginkgoFlags...)
	// The suite runs the kubelet that is in its own folder.
	command = append(command, agent.ProgramDir+"/e2e_node.test", "--",
		"--report-dir="+reportDir, "--prepull-images=false",
		"--system-spec-file=/etc/system-spec.json", "--kubelet-config-file=/etc/kubelet.json",
		"--kubelet-flags=--runtime-cgroups=/system",
		"--container-runtime-endpoint=unix://"+testbed.RuntimeSocket)
	if s.gate {
		command = append(command, "--feature-gates="+testbed.FeatureGate+"=true")
	}
	t.Log("The logs are in", n.LogDir)
	ginkgo, err := n.StartProgram(t.Context(), "ginkgo", command...)
	require.NoError(t, err)
	_, err = ginkgo.Wait(t.Context())
	require.NoError(t, err)

	for _, name := range []string{"kubelet.log", "services.log", "report.json"} {
		data, err := n.ReadFile(t.Context(), reportDir+"/"+name)
		require.NoError(t, err, "the suite did not get far: see ginkgo.log in %s", n.LogDir)
		require.NoError(t, os.WriteFile(filepath.Join(n.LogDir, name), data, 0o644))
	}
	_, err = n.ReadFile(t.Context(), testbed.CheckpointPath)
	require.Equal(t, s.gate, err == nil, "the resource manager must run with the gate on and only then: %v", err)
	return readReport(t, filepath.Join(n.LogDir, "report.json"))
}

func (s setup) startNode(t *testing.T) *testbed.Node {
	t.Helper()
	require.NotEmpty(t, *suiteDir, "-suite is not set: run make test-upstream-node")
	output, err := testbed.OutputDir()
	require.NoError(t, err)
	options := testbed.Options{
		DeferKubelet: true,
		LogDir:       filepath.Join(output, "testbed/logs/upstream", t.Name()),
		Programs: map[string]string{
			"ginkgo":        filepath.Join(output, "testbed/bin/ginkgo"),
			"e2e_node.test": filepath.Join(*suiteDir, "programs/e2e_node.test"),
		},
	}
	if s.unpatched {
		options.Programs["kubelet"] = filepath.Join(*suiteDir, "programs/kubelet-unpatched")
	}
	require.NoError(t, os.RemoveAll(options.LogDir))
	n, err := testbed.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	n.StopAPIServer()

	importImages(t, n)
	config, err := json.Marshal(s.kubeletConfig())
	require.NoError(t, err)
	require.NoError(t, n.WriteFile(t.Context(), "/etc/kubelet.json", config))
	// The default asks for a kernel configuration file, which the node does not have.
	require.NoError(t, n.WriteFile(t.Context(), "/etc/system-spec.json", []byte(`{"os": "Linux", "kernelSpec": {"versions": [".*"]}}`)))
	if s.bundledPlugins {
		_, err := n.StartProgram(t.Context(), "numa-plugins")
		require.NoError(t, err)
	}
	return n
}

func (s setup) kubeletConfig() map[string]any {
	config := map[string]any{
		"apiVersion": "kubelet.config.k8s.io/v1beta1",
		"kind":       "KubeletConfiguration",

		"cgroupRoot":             "/",
		"failCgroupV1":           false,
		"failSwapOn":             false,
		"makeIPTablesUtilChains": false,
		"oomScoreAdj":            0,
		// The host's disk may be nearly full, and an image can't be pulled again.
		"evictionHard":                map[string]string{"memory.available": "10Mi"},
		"imageGCHighThresholdPercent": 100,

		// Upstream's own node jobs have these.
		"fileCheckFrequency":   "10s",
		"volumeStatsAggPeriod": "10s",
		"serializeImagePulls":  false,
	}
	if s.bundledPlugins {
		// So that no container can start without having been through the plugins.
		config["qosResourceManagerFailurePolicies"] = map[string]string{"cpu": "Wait", "memory": "Wait"}
		config["topologyManagerPolicy"] = "best-effort"
	}
	return config
}

func readReport(t *testing.T, file string) types.SpecReports {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	var reports []types.Report
	require.NoError(t, json.Unmarshal(data, &reports))
	require.Len(t, reports, 1)
	require.Empty(t, reports[0].SpecialSuiteFailureReasons, file)
	for _, report := range reports[0].SpecReports {
		if report.LeafNodeType != types.NodeTypeIt {
			require.False(t, report.Failed(), describeFailure(report))
		}
	}
	return reports[0].SpecReports.WithLeafNodeType(types.NodeTypeIt)
}

func describeFailure(report types.SpecReport) string {
	return fmt.Sprintf("%s %s: %.300s", report.LeafNodeType, report.State, strings.Join(strings.Fields(report.Failure.Message), " "))
}
