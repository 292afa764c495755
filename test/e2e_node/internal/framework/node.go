package framework

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Node is a test node with a namespace of its own for pods.
type Node struct {
	*testbed.Node
	Namespace string
	// PodResources is connected to the kubelet's pod-resources socket.
	PodResources *client.Client
}

// StartNode starts a node that lasts for the current spec, or for the whole
// container if called from BeforeAll. Its logs are kept if a spec failed.
//
// A process's nodes share one API server, so cluster-wide objects that a spec
// creates outlive its node unless the spec deletes them.
func StartNode(ctx context.Context, options testbed.Options) *Node {
	ginkgo.GinkgoHelper()
	options.ControlPlane = sharedControlPlane(ctx)
	if options.Kind == testbed.Guest {
		pollEvery(guestPollInterval)
		ginkgo.DeferCleanup(pollEvery, pollInterval)
	}
	options.LogDir = newLogDir()
	ginkgo.GinkgoWriter.Println("The node's logs are in", options.LogDir)
	started := Must(testbed.Start(ctx, options))
	n := &Node{Node: started, Namespace: started.Name}
	openNodes[n] = true
	failed := WatchForFailures()
	ginkgo.DeferCleanup(func(ctx context.Context) { gomega.Expect(n.close(ctx, failed())).To(gomega.Succeed()) })
	gomega.Expect(n.CreateNamespace(ctx, n.Namespace)).To(gomega.Succeed())
	n.PodResources = Must(client.New(Must(n.ForwardSocket(testbed.PodResourcesSocket))))
	return n
}

func (n *Node) close(ctx context.Context, keepLogs bool) error {
	delete(openNodes, n)
	// A spec may have left it stopped.
	err := n.StartAPIServer(ctx)
	if keepLogs {
		n.saveState(ctx)
	}
	if n.PodResources != nil {
		_ = n.PodResources.Close()
	}
	core := n.Client.CoreV1()
	err = errors.Join(err, n.Close(),
		core.Pods(n.Namespace).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}),
		core.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + n.Name}))
	if err != nil || keepLogs {
		return err
	}
	return os.RemoveAll(n.LogDir)
}

// saveState puts beside the logs what else helps to explain a failure.
func (n *Node) saveState(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	save := func(name string, data []byte, err error) {
		if err != nil {
			data = fmt.Appendln(data, err)
		}
		_ = os.WriteFile(filepath.Join(n.LogDir, name), data, 0o644)
	}
	pods, err := n.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
	if err == nil {
		for i := range pods.Items {
			pods.Items[i].ManagedFields = nil
		}
		data, err := yaml.Marshal(pods)
		save("pods.yaml", data, err)
	}
	data, err := n.ReadFile(ctx, testbed.CheckpointPath)
	save("checkpoint.json", data, err)
	output, err := n.Run(ctx, "sh", "-c", "tail -n 200 /var/log/pods/*/*/*.log")
	save("containers.log", []byte(output), err)
}

// Object fetches the Node object.
func (n *Node) Object(ctx context.Context) (*v1.Node, error) {
	return n.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
}

// Allocatable returns, for Eventually, how much of a resource the Node offers.
func (n *Node) Allocatable(resource string) func(context.Context) (int64, error) {
	return func(ctx context.Context) (int64, error) {
		node, err := n.Object(ctx)
		if err != nil {
			return 0, err
		}
		quantity := node.Status.Allocatable[v1.ResourceName(resource)]
		return quantity.Value(), nil
	}
}

// Metric returns, for Eventually, the sum of a kubelet_resource_plugin_ metric's
// series that have the labels, each given as "name=value".
func (n *Node) Metric(name string, labels ...string) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		metrics, err := n.Metrics(ctx)
		return metrics.Sum("kubelet_resource_plugin_"+name, labels...), err
	}
}

// WaitForPlugins waits until a plugin serves each of the resources.
func (n *Node) WaitForPlugins(ctx context.Context, resources ...string) {
	ginkgo.GinkgoHelper()
	for _, resource := range resources {
		gomega.Eventually(ctx, n.ServingSocket(resource)).ShouldNot(gomega.BeEmpty(), "no plugin serves %s", resource)
	}
}

// ServingSocket returns, for Eventually, the socket that the kubelet calls for
// a resource, or "" if there is none.
func (n *Node) ServingSocket(resource string) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		status, err := n.PodResources.Status(ctx)
		for _, owned := range status.GetResources() {
			for _, endpoint := range owned.GetEndpoints() {
				if owned.GetName() == resource && endpoint.GetServing() && endpoint.GetConnected() {
					return endpoint.GetSocket(), nil
				}
			}
		}
		return "", err
	}
}

// StartNUMAPlugins starts the bundled plugins with a configuration file of this
// content, and waits for cpu and memory.
func (n *Node) StartNUMAPlugins(ctx context.Context, config string, args ...string) *testbed.Process {
	ginkgo.GinkgoHelper()
	const path = "/etc/numa-plugins.yaml"
	gomega.Expect(n.WriteFile(ctx, path, []byte(config))).To(gomega.Succeed())
	plugins := Must(n.StartProgram(ctx, "numa-plugins", append([]string{"--config=" + path}, args...)...))
	n.WaitForPlugins(ctx, "cpu", "memory")
	return plugins
}

// RestartKubelet kills the kubelet and starts it again.
func (n *Node) RestartKubelet(ctx context.Context) {
	ginkgo.GinkgoHelper()
	gomega.Expect(n.KillKubelet(ctx)).To(gomega.Succeed())
	gomega.Expect(n.StartKubelet(ctx)).To(gomega.Succeed())
}

// PodEvents returns, for Eventually, the messages of a pod's events that have a
// reason. A repeated event appears as often as it was recorded.
func (n *Node) PodEvents(pod *v1.Pod, reason string) func(context.Context) ([]string, error) {
	return n.events("involvedObject.uid=" + string(pod.UID) + ",reason=" + reason)
}

// NodeEvents is PodEvents for the Node.
func (n *Node) NodeEvents(reason string) func(context.Context) ([]string, error) {
	return n.events("involvedObject.kind=Node,involvedObject.name=" + n.Name + ",reason=" + reason)
}

func (n *Node) events(selector string) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		events, err := n.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: selector})
		if err != nil {
			return nil, err
		}
		var messages []string
		for _, event := range events.Items {
			for range max(1, event.Count) {
				messages = append(messages, event.Message)
			}
		}
		return messages, nil
	}
}
