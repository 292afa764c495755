package katalyst

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// The parts of the real agent.
const (
	CPUPlugin     = "qrm_cpu_plugin"
	MemoryPlugin  = "qrm_memory_plugin"
	NetworkPlugin = "qrm_network_plugin"
	GPUPlugin     = "qrm_gpu_plugin"
	Reporter      = "katalyst-agent-reporter"
	ORM           = "katalyst-agent-orm"
)

// The resources of the GPU plugin.
const (
	GPU       = "nvidia.com/gpu"
	GPUMemory = "resource.katalyst.kubewharf.io/gpu_memory"
)

const (
	realProgram = "katalyst-agent"
	tokenFile   = "/etc/katalyst-token"
)

// RealNode is a guest that can run Katalyst's real agent, whose CPU plugin needs more CPUs than a small host has.
type RealNode struct {
	*framework.Node
	// Agent is the one that was started last.
	Agent *testbed.Process
}

// StartRealNode boots the guest, and does not start the agent.
func StartRealNode(ctx context.Context, kubelet testbed.Kubelet) *RealNode {
	ginkgo.GinkgoHelper()
	program := filepath.Join(framework.Must(testbed.OutputDir()), "testbed/katalyst", realProgram)
	n := framework.StartNode(ctx, testbed.Options{Kind: testbed.Guest, Kubelet: kubelet, Programs: map[string]string{realProgram: program}})
	gomega.Expect(published.On(n.ControlPlane).Install(ctx, published.AgentCNR)).To(gomega.Succeed())
	// The test kubelet asks for no token, but the agent must have one.
	gomega.Expect(n.WriteFile(ctx, tokenFile, []byte("none"))).To(gomega.Succeed())

	// The agent takes an empty list of pods for an error. This one needs no plugin, and outlasts DeleteAllPods.
	resident := framework.Pod("resident-" + n.Name)
	resident.Namespace = "default"
	n.RunPod(ctx, resident)
	return &RealNode{Node: n}
}

// StartAgent starts some parts of the agent, and does not wait for them.
func (n *RealNode) StartAgent(ctx context.Context, parts []string, flags ...string) {
	ginkgo.GinkgoHelper()
	n.Agent = framework.Must(n.StartProgram(ctx, realProgram, slices.Concat([]string{
		"--agents=periodical-handler-manager," + strings.Join(parts, ","),
		"--node-name=" + n.Name, "--node-address=127.0.0.1", "--kubeconfig=" + testbed.KubeconfigPath, "--generic-endpoint=127.0.0.1:9316",
		"--enable-kubelet-secure-port", "--api-auth-token-file=" + tokenFile, "--enable-report-topology-policy",
		// These need Katalyst's controllers, or its metrics daemon.
		"--config-disable-dynamic", "--enable-metrics-fetcher=false", "--enable-cnc-fetcher=false", "--enable-npd-fetcher=false",
	}, flags)...))
}

// KillAgent ends the agent, and waits until the kubelet has lost its CPU plugin.
func (n *RealNode) KillAgent(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Expect(n.Agent.Kill(ctx)).To(gomega.Succeed())
	gomega.Eventually(ctx, n.ServingSocket("cpu")).Should(gomega.BeEmpty())
}
