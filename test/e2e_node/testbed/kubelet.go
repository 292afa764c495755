package testbed

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// Paths on the node.
const (
	KubeletRoot        = "/var/lib/kubelet"
	PodResourcesSocket = KubeletRoot + "/pod-resources/kubelet.sock"
	CheckpointPath     = KubeletRoot + "/resource-plugins/kubelet_qrm_checkpoint"
	StaticPodDir       = "/etc/kubernetes/manifests"
	// KubeconfigPath gives a program on the node every permission.
	KubeconfigPath = "/etc/kubernetes/kubeconfig"

	kubeletConfigPath = "/etc/kubernetes/kubelet.json"
)

const (
	// FeatureGate turns the resource manager on.
	FeatureGate = "QoSResourceManager"
	// UnpatchedKubelet is the program that `make testbed-unpatched` builds.
	UnpatchedKubelet = "kubelet-unpatched"
)

// Kubelet says how to run the kubelet. The zero value is ours, with the gate on.
type Kubelet struct {
	// Program is a name on the node's PATH. The default is "kubelet".
	Program string
	// Config holds KubeletConfiguration fields. Each replaces the testbed's own.
	Config map[string]any
	// FeatureGates has FeatureGate on unless it says otherwise, or unless
	// Program is UnpatchedKubelet.
	FeatureGates map[string]bool
	// Flags come after the testbed's own.
	Flags []string
}

func (k Kubelet) configuration() map[string]any {
	gates := map[string]bool{}
	if k.Program != UnpatchedKubelet {
		gates[FeatureGate] = true
	}
	maps.Copy(gates, k.FeatureGates)
	config := map[string]any{
		"apiVersion":               "kubelet.config.k8s.io/v1beta1",
		"kind":                     "KubeletConfiguration",
		"featureGates":             gates,
		"containerRuntimeEndpoint": "unix://" + RuntimeSocket,
		"staticPodPath":            StaticPodDir,
		// Only the node itself can reach the kubelet's port.
		"address":        "127.0.0.1",
		"authentication": map[string]any{"anonymous": map[string]bool{"enabled": true}, "webhook": map[string]bool{"enabled": false}},
		"authorization":  map[string]string{"mode": "AlwaysAllow"},
		// Making RSA keys takes an emulated guest many seconds.
		"tlsCertFile":       "/etc/kubernetes/tls.crt",
		"tlsPrivateKeyFile": "/etc/kubernetes/tls.key",

		"failCgroupV1":           false,
		"failSwapOn":             false,
		"makeIPTablesUtilChains": false,
		"resolvConf":             "",
		"oomScoreAdj":            0,
		// The host's disk may be nearly full, and an image can't be pulled again.
		"evictionHard":                map[string]string{"memory.available": "10Mi"},
		"imageGCHighThresholdPercent": 100,

		// Shorter waits than a production node's.
		"nodeStatusUpdateFrequency": "2s",
		"fileCheckFrequency":        "2s",
		"crashLoopBackOff":          map[string]string{"maxContainerRestartPeriod": "2s"},
	}
	maps.Copy(config, k.Config)
	return config
}

// LaunchKubelet starts the kubelet and does not wait for it.
func (n *Node) LaunchKubelet(ctx context.Context) (*Process, error) {
	if n.kubelet != nil {
		select {
		case <-n.kubelet.exited:
		default:
			return nil, errors.New("the kubelet is already running")
		}
	}
	config, configErr := json.MarshalIndent(n.Kubelet.configuration(), "", "  ")
	kubeconfig, kubeconfigErr := n.nodeKubeconfig()
	if err := errors.Join(configErr, kubeconfigErr); err != nil {
		return nil, err
	}
	for path, data := range map[string][]byte{
		kubeletConfigPath:         config,
		KubeconfigPath:            kubeconfig,
		"/etc/kubernetes/tls.crt": n.certificate,
		"/etc/kubernetes/tls.key": n.key,
	} {
		if err := n.WriteFile(ctx, path, data); err != nil {
			return nil, err
		}
	}
	kubelet, err := n.StartProgram(ctx, cmp.Or(n.Kubelet.Program, "kubelet"), append([]string{
		"--config=" + kubeletConfigPath, "--kubeconfig=" + KubeconfigPath,
		"--hostname-override=" + n.Name, "--node-ip=" + agent.NodeIP, "--v=2",
	}, n.Kubelet.Flags...)...)
	if err != nil {
		return nil, err
	}
	n.kubelet = kubelet
	return kubelet, nil
}

// StartKubelet starts the kubelet, and waits until it serves pod-resources and,
// if the API server runs, the Node is Ready. If the kubelet exits instead, the
// error holds the end of its log.
func (n *Node) StartKubelet(ctx context.Context) error {
	n.progress("Starting the kubelet")
	kubelet, err := n.LaunchKubelet(ctx)
	if err != nil {
		return err
	}
	return await(ctx, "the kubelet", kubelet.exited, kubelet.log, func(ctx context.Context) error {
		conn, err := n.Dial(ctx, "unix", PodResourcesSocket)
		if err != nil {
			return err
		}
		_ = conn.Close()
		if _, err := n.KubeletGet(ctx, "/healthz"); err != nil || n.apiServer == nil {
			return err
		}
		return n.checkReady(ctx)
	})
}

func (n *Node) checkReady(ctx context.Context) error {
	node, err := n.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady && condition.Status == v1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the node is not Ready: %v", node.Status.Conditions)
}

// KubeletProcess is the kubelet that was started last.
func (n *Node) KubeletProcess() *Process { return n.kubelet }

// StopKubelet ends the kubelet with SIGTERM.
func (n *Node) StopKubelet(ctx context.Context) error { return n.kubelet.Stop(ctx) }

// KillKubelet ends the kubelet with SIGKILL.
func (n *Node) KillKubelet(ctx context.Context) error { return n.kubelet.Kill(ctx) }

// KubeletGet fetches a path, such as "/pods", from the kubelet's server.
func (n *Node) KubeletGet(ctx context.Context, path string) ([]byte, error) {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext:       n.Dial,
		TLSClientConfig:   &tls.Config{RootCAs: n.roots},
		DisableKeepAlives: true,
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://127.0.0.1:10250"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the kubelet's %s: %s: %s", path, response.Status, body)
	}
	return body, err
}

// Configz is the configuration that the kubelet says it runs with.
func (n *Node) Configz(ctx context.Context) (map[string]any, error) {
	body, err := n.KubeletGet(ctx, "/configz")
	if err != nil {
		return nil, err
	}
	var configz struct {
		Config map[string]any `json:"kubeletconfig"`
	}
	err = json.Unmarshal(body, &configz)
	return configz.Config, err
}
