package framework

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"syscall"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Plugin is one instance of a scripted plugin. Its script, holdings and record
// of calls belong to its resource, and outlive the process.
type Plugin struct {
	// Process is nil until the plugin is launched.
	Process *testbed.Process

	node     *Node
	script   *scripted.Script
	files    scripted.Files
	instance string
}

// NewPlugin puts a script on the node, and does not start the plugin.
func (n *Node) NewPlugin(ctx context.Context, script scripted.Script) *Plugin {
	ginkgo.GinkgoHelper()
	p := &Plugin{node: n, script: &script, files: scripted.FilesOf(script.Resource), instance: "a"}
	p.Change(ctx, func(*scripted.Script) {})
	return p
}

// StartPlugin starts a scripted plugin and waits until the kubelet uses it.
func (n *Node) StartPlugin(ctx context.Context, script scripted.Script) *Plugin {
	ginkgo.GinkgoHelper()
	p := n.NewPlugin(ctx, script)
	p.Start(ctx)
	return p
}

// Instance is another process of the same plugin, on a socket of its own.
func (p *Plugin) Instance(name string) *Plugin {
	return &Plugin{node: p.node, script: p.script, files: p.files, instance: name}
}

// Launch starts the process and does not wait for the kubelet.
func (p *Plugin) Launch(ctx context.Context) {
	ginkgo.GinkgoHelper()
	p.Process = Must(p.node.StartProgram(ctx, "scripted-plugin", p.script.Resource, p.instance))
}

// Start is Launch and WaitServing.
func (p *Plugin) Start(ctx context.Context) {
	ginkgo.GinkgoHelper()
	p.Launch(ctx)
	p.WaitServing(ctx)
}

// WaitServing waits until this is the instance that the kubelet calls.
func (p *Plugin) WaitServing(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ctx, p.node.ServingSocket(p.script.Resource)).Should(gomega.Equal(p.files.Socket(p.instance)))
}

// Stop ends the plugin cleanly, and waits until the kubelet has noticed.
func (p *Plugin) Stop(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Expect(p.Process.Stop(ctx)).To(gomega.Succeed())
	p.waitGone(ctx)
}

// Kill is Stop by SIGKILL, which leaves the socket behind.
func (p *Plugin) Kill(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Expect(p.Process.Kill(ctx)).To(gomega.Succeed())
	p.waitGone(ctx)
}

func (p *Plugin) waitGone(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ctx, p.node.ServingSocket(p.script.Resource)).ShouldNot(gomega.Equal(p.files.Socket(p.instance)))
}

// Change edits the script, with effect from the next call.
func (p *Plugin) Change(ctx context.Context, edit func(*scripted.Script)) {
	ginkgo.GinkgoHelper()
	edit(p.script)
	gomega.Expect(p.node.WriteFile(ctx, p.files.Script(), Must(json.Marshal(p.script)))).To(gomega.Succeed())
}

// Push makes a plugin that pushes updates send the effects of Change.
func (p *Plugin) Push(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Expect(p.Process.Signal(ctx, syscall.SIGHUP)).To(gomega.Succeed())
}

// SetFaults replaces the script's faults. With none, the plugin recovers.
func (p *Plugin) SetFaults(ctx context.Context, faults ...scripted.Fault) {
	ginkgo.GinkgoHelper()
	p.Change(ctx, func(s *scripted.Script) { s.Faults = faults })
}

// Forget makes the plugin lose all that it holds.
func (p *Plugin) Forget(ctx context.Context) {
	ginkgo.GinkgoHelper()
	Must(p.node.Run(ctx, "rm", "-f", p.files.Holdings()))
}

// Holdings is what the plugin has granted and not been told to release.
func (p *Plugin) Holdings(ctx context.Context) ([]scripted.Holding, error) {
	data, err := p.node.ReadFile(ctx, p.files.Holdings())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var holdings []scripted.Holding
	err = json.Unmarshal(data, &holdings)
	return holdings, err
}

// Holders is Holdings as "pod/container", oldest first.
func (p *Plugin) Holders(ctx context.Context) ([]string, error) {
	holdings, err := p.Holdings(ctx)
	var holders []string
	for _, holding := range holdings {
		holders = append(holders, holding.Pod+"/"+holding.Container)
	}
	return holders, err
}

// Calls returns, for Eventually, the calls of a method about a pod, in order of
// arrival. An empty method or a nil pod matches any.
func (p *Plugin) Calls(method string, pod *v1.Pod) func(context.Context) ([]scripted.Call, error) {
	return func(ctx context.Context) ([]scripted.Call, error) {
		data, err := p.node.ReadFile(ctx, p.files.Calls())
		if err != nil {
			return nil, err
		}
		var calls []scripted.Call
		for line := range bytes.Lines(data) {
			var call scripted.Call
			// A line may be half written, or cut short by a power cut.
			if json.Unmarshal(line, &call) != nil {
				continue
			}
			if (method == "" || call.Method == method) && (pod == nil || call.PodUID == string(pod.UID)) {
				calls = append(calls, call)
			}
		}
		return calls, nil
	}
}

// WaitForPolls waits until the kubelet has begun this many more polls, and so
// has dealt with all but the last of them.
func (p *Plugin) WaitForPolls(ctx context.Context, count int) {
	ginkgo.GinkgoHelper()
	polls := p.Calls(scripted.GetAllocations, nil)
	before := len(Must(polls(ctx)))
	gomega.Eventually(ctx, func() (int, error) {
		calls, err := polls(ctx)
		return len(calls) - before, err
	}).Should(gomega.BeNumerically(">=", count), "polls of %s", p.script.Resource)
}
