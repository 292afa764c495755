//go:build e2e

package upstream

import "regexp"

// skips are the NodeConformance specs that the testbed cannot serve with any
// kubelet. Left in, most would take minutes to fail.
var skips = []struct {
	reason string
	specs  *regexp.Regexp
}{
	{"restarts the kubelet or the runtime through systemd", regexp.MustCompile(`\[Serial\]`)},
	{"expects a negative oom_score_adj, which the testbed's containerd does not set", regexp.MustCompile(`PLR guaranteed qos .*(cpu|mem) restart`)},
}
