// Package plugintest runs resource plugins in go test, on a made-up node.
//
// The node has the kubelet's own resource manager and topology policies, and reaches
// the plugins over their real sockets. Its containers are only records: no process
// runs, and nothing needs root. There is no scheduler and no API server, so a pod is
// never refused for the node's totals, and any resource can be resized.
//
// Each method of a [Node] returns once the kubelet has done all that follows from it,
// so a test needs no sleeps. A Node is for one goroutine, which must be the test's.
package plugintest

import (
	"cmp"
	"log/slog"
	"os"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	// patience is longer than any of the kubelet's deadlines for a call.
	patience = 45 * time.Second
	// sharedMemory spares each grant its three fsyncs. Its path is also short enough for a socket.
	sharedMemory = "/dev/shm"
)

// T is the part of [testing.TB] that a Node uses. It is failed for a mistake in the
// test, such as an unknown pod, and if the node does not come to rest.
type T interface {
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Node is a machine with a kubelet, a container runtime and plugins.
type Node struct {
	t       T
	options Options
	// root is the kubelet's root folder.
	root    string
	boots   int
	pods    pods
	runtime runtime
	devices deviceRecord
	events  recorder
	// kubelet is the latest, which may have stopped.
	kubelet *kubelet
	plugins plugins
}

// New starts a node with the plugins, which may be none. It ends with the test.
func New(t T, options Options, plugins ...resourceplugin.Plugin) *Node {
	t.Helper()
	root, err := os.MkdirTemp(sharedMemory, "plugintest")
	if err != nil {
		root, err = os.MkdirTemp("", "plugintest")
	}
	n := &Node{t: t, root: root, devices: deviceRecord{held: map[holder][]string{}}}
	n.must(err)
	t.Cleanup(func() {
		n.StopKubelet()
		n.StopPlugins()
		n.must(os.RemoveAll(root))
	})
	n.Configure(options)
	n.StartKubelet()
	if len(plugins) > 0 {
		n.StartPlugins(plugins...)
	}
	return n
}

// Configure changes the machine and the kubelet's settings, from the kubelet's next start.
func (n *Node) Configure(options Options) {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.NewTextHandler(testLog{n.t}, &slog.HandlerOptions{Level: slog.LevelDebug})))
	n.options = options
}

// StartKubelet starts the kubelet, which reads its checkpoint and admits its pods again.
func (n *Node) StartKubelet() {
	n.t.Helper()
	if n.kubelet.running() {
		n.t.Fatalf("plugintest: the kubelet is running already")
	}
	k, err := startKubelet(n)
	n.must(err)
	n.kubelet = k
	n.registerPlugins()
	for _, p := range n.pods.active() {
		n.admit(p)
	}
	k.sourcesReady.Store(true)
	n.Sync()
}

// StopKubelet ends the kubelet, if it runs. Containers and plugins go on.
func (n *Node) StopKubelet() {
	if n.kubelet.running() {
		n.kubelet.stop()
	}
}

// RestartKubelet is StopKubelet and then StartKubelet.
func (n *Node) RestartKubelet() {
	n.t.Helper()
	n.StopKubelet()
	n.StartKubelet()
}

// PowerOff ends the kubelet, the plugins and all containers. What is on disk stays.
func (n *Node) PowerOff() {
	n.StopKubelet()
	n.StopPlugins()
	n.runtime.stopAll()
	n.boots++
}

// Reboot is PowerOff, StartPlugins and StartKubelet. The pods start again, on grants that the plugins have confirmed.
func (n *Node) Reboot() {
	n.t.Helper()
	n.PowerOff()
	n.StartPlugins()
	n.StartKubelet()
}

// Sync lets the kubelet catch up, and starts the containers that can start. A test needs it only after
// time has passed: the kubelet repeats a call that has failed as unavailable after a backoff.
func (n *Node) Sync() {
	n.t.Helper()
	for n.awaitIdle(); n.syncPods(); n.awaitIdle() {
	}
}

// awaitIdle returns once the kubelet has been found idle twice, with no change in between.
func (n *Node) awaitIdle() {
	n.t.Helper()
	manager := n.runningKubelet().manager
	var last activity
	for deadline, wasIdle := time.Now().Add(patience), false; time.Now().Before(deadline); {
		if !wasIdle {
			last = n.activity()
		}
		if !manager.Idle(last.revisions) {
			wasIdle = false
			// Asking the plugins again costs more than asking the manager.
			for !manager.Idle(last.revisions) && time.Now().Before(deadline) {
				time.Sleep(100 * time.Microsecond)
			}
			continue
		}
		if wasIdle && last.equal(n.activity()) {
			return
		}
		wasIdle = !wasIdle
	}
	n.t.Fatalf("plugintest: the kubelet is still busy after %v: %v", patience, manager.Status())
}

// Allocatable returns what the Node object would offer of an extended resource.
func (n *Node) Allocatable(resource string) int64 {
	_, allocatable := n.kubelet.manager.Capacity(nil)
	quantity := allocatable[v1.ResourceName(resource)]
	return quantity.Value()
}

func (n *Node) runningKubelet() *kubelet {
	n.t.Helper()
	if !n.kubelet.running() {
		n.t.Fatalf("plugintest: the kubelet is stopped; call StartKubelet first")
	}
	return n.kubelet
}

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("plugintest: %v", err)
	}
}

type testLog struct{ t T }

func (l testLog) Write(line []byte) (int, error) {
	l.t.Logf("%s", strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
