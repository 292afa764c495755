package testbed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// Files in the control plane's folder.
const (
	kubeadmConfigFile = "kubeadm.yaml"
	adminKubeconfig   = "super-admin.conf"
	tunnelSocket      = "tunnel.sock"
)

// The advertised address only goes into certificates. All else goes to controlPlaneEndpoint.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: %q}]
localAPIEndpoint: {advertiseAddress: ` + agent.ServiceIP + `}
nodeRegistration: {name: control-plane, criSocket: "unix://` + RuntimeSocket + `"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %q
certificatesDir: %q
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: ` + agent.ServiceIP + `/24}
dns: {disabled: true}
proxy: {disabled: true}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
makeIPTablesUtilChains: false
%s
`

// The API server reaches kubelets through the tunnel, and so dials no address itself.
const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// newBootstrapToken returns one in kubeadm's form.
func newBootstrapToken() string {
	text := strings.ToLower(rand.Text())
	return text[:6] + "." + text[6:22]
}

// kubeadm runs kubeadm on the host, where it may only make files in the control
// plane's folder and talk to its API server.
func (c *ControlPlane) kubeadm(args ...string) (string, error) {
	log := filepath.Join(c.logDir, "kubeadm.log")
	process, err := c.start("kubeadm", args...)
	if err != nil {
		return "", err
	}
	if <-process.exited; process.err != nil {
		return "", fmt.Errorf("kubeadm %s: %w\n%s", strings.Join(args, " "), process.err, logTail(log))
	}
	lines := strings.Split(strings.TrimSpace(logTail(log)), "\n")
	return lines[len(lines)-1], nil
}

// initPhases runs phases of kubeadm init, each given with its arguments.
func (c *ControlPlane) initPhases(phases ...string) error {
	for _, phase := range phases {
		if _, err := c.kubeadm(strings.Fields("init phase " + phase + " --config=" + kubeadmConfigFile)...); err != nil {
			return err
		}
	}
	return nil
}

// configureWithKubeadm has kubeadm make the certificates and kubeconfigs, and
// gives the API server the flags that kubeadm would.
func (c *ControlPlane) configureWithKubeadm(bootstrapToken, kubeletConfig string) error {
	version, err := c.kubeadm("version", "--output=short")
	if err != nil {
		return err
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(c.dir, kubeadmConfigFile), fmt.Appendf(nil, kubeadmConfig, bootstrapToken, version, c.address, filepath.Join(c.dir, "pki"), kubeletConfig), 0o600),
		os.WriteFile(filepath.Join(c.dir, "egress.yaml"), fmt.Appendf(nil, egressConfig, filepath.Join(c.dir, tunnelSocket)), 0o600),
	); err != nil {
		return err
	}
	if err := c.initPhases("certs all", "kubeconfig super-admin --kubeconfig-dir=.",
		"kubeconfig controller-manager --kubeconfig-dir=.", "kubeconfig scheduler --kubeconfig-dir=."); err != nil {
		return err
	}
	errs := []error{c.pointAtLoopback("controller-manager.conf"), c.pointAtLoopback("scheduler.conf")}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(c.dir, "pki", name))
		errs = append(errs, err)
		return data
	}
	authority := read("ca.crt")
	c.certificate, c.key = read("apiserver.crt"), read("apiserver.key")
	if err := errors.Join(errs...); err != nil {
		return err
	}
	c.apiServerFlags = []string{
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
		"--client-ca-file=pki/ca.crt", "--enable-bootstrap-token-auth",
		"--kubelet-client-certificate=pki/apiserver-kubelet-client.crt", "--kubelet-client-key=pki/apiserver-kubelet-client.key",
		"--egress-selector-config-file=egress.yaml", "--kubelet-preferred-address-types=Hostname",
	}
	return c.writeCredentials(authority, "system:node:"+LightNode+",light,system:nodes")
}

// publishNodeCertificatesDir takes the host's folder out of the configuration that joining nodes read.
func (c *ControlPlane) publishNodeCertificatesDir(ctx context.Context) error {
	configMaps := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	for name, key := range map[string]string{"kubeadm-config": "ClusterConfiguration", "kubelet-config": "kubelet"} {
		config, err := configMaps.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		config.Data[key] = strings.ReplaceAll(config.Data[key], c.dir, "/etc/kubernetes")
		if _, err := configMaps.Update(ctx, config, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// pointAtLoopback corrects a kubeconfig that has the advertised address, which exists only on nodes.
func (c *ControlPlane) pointAtLoopback(name string) error {
	path := filepath.Join(c.dir, name)
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + c.address
	}
	return clientcmd.WriteToFile(*config, path)
}
