//go:build e2e

package upstream

import (
	"regexp"
	"strings"
)

// skips are the NodeConformance specs that the testbed cannot serve with any
// kubelet. Left in, most would take minutes to fail.
var skips = []struct {
	reason string
	specs  *regexp.Regexp
}{
	{"restarts the kubelet or the runtime through systemd", anyOf(
		`CPU Manager `, `Device Plugin .*\[Serial\]`, `ImageGarbageCollect `, `OOMKiller `, `SRIOV devices`,
		`A node running restartable init containers reboots`, `kubelet restarts`, `container runtime is temporarily down`,
		`when config is updated`, `should reload certificates from disk`,
	)},
	{"pulls from a registry", anyOf(`when running a container with a new image`, `should successfully restart when the image is updated`)},
	{"expects disk I/O from containers, whose files are in memory here", anyOf(`should report container metrics`)},
	{"needs an NFS server's image", anyOf(`volume failing to unmount`)},
	{"expects a negative oom_score_adj, which the testbed's containerd does not set", anyOf(`PLR guaranteed qos .*(cpu|mem) restart`)},
}

// lengthy specs wait for up to half an hour, or run one after another. They get
// a node of their own, so that they start at once and not when their turn comes.
var lengthy = anyOf(`should cap back-off`, `back-off timer reset`, `\[Serial\]`)

func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }
