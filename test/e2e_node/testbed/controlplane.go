package testbed

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

// ControlPlane is etcd and an API server with RBAC. They run on the host, where
// they cost a guest no emulated time: etcd on Unix sockets, and the API server
// on a loopback port with a random token.
type ControlPlane struct {
	// RESTConfig and Client have every permission.
	RESTConfig *rest.Config
	Client     kubernetes.Interface

	binDir, dir, logDir string
	address             string
	etcd, apiServer     *hostProcess
	// apiServerFlags are those that differ between a cluster and a single node.
	apiServerFlags []string
	// nodeToken is what a kubelet that the testbed starts identifies itself with.
	nodeToken string
	// Those kubelets serve with the API server's certificate too.
	certificate, key []byte
	roots            *x509.CertPool
}

// StartControlPlane returns once the API server is ready and has the default namespace.
func StartControlPlane(ctx context.Context, logDir string) (*ControlPlane, error) {
	return startControlPlane(ctx, logDir, (*ControlPlane).configureForNodes)
}

func startControlPlane(ctx context.Context, logDir string, configure func(*ControlPlane) error) (_ *ControlPlane, err error) {
	output, err := OutputDir()
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{binDir: filepath.Join(output, "testbed/bin"), logDir: logDir}
	// Not in _output, whose path may be too long for a socket.
	if c.dir, err = os.MkdirTemp("", "testbed-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if c.address, err = freeAddress(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(logDir, 0o755); err != nil {
		return nil, err
	}
	if err := configure(c); err != nil {
		return nil, err
	}
	// etcd takes a peer's socket only in the form host:port, which names a file in its folder.
	c.etcd, err = c.start("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+c.etcdURL(), "--advertise-client-urls="+c.etcdURL(),
		"--listen-peer-urls=unix://localhost:0", "--initial-advertise-peer-urls=unix://localhost:0",
		"--initial-cluster=default=unix://localhost:0")
	if err != nil {
		return nil, err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return nil, err
	}
	return c, c.CreateNamespace(ctx, metav1.NamespaceDefault)
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func (c *ControlPlane) etcdURL() string { return "unix://" + filepath.Join(c.dir, "etcd.sock") }

func (c *ControlPlane) start(program string, args ...string) (*hostProcess, error) {
	cmd := exec.Command(filepath.Join(c.binDir, program), args...)
	cmd.Dir = c.dir
	// Memory is cheaper than CPU here.
	cmd.Env = []string{"GOGC=400"}
	return startOnHost(cmd, filepath.Join(c.logDir, program+".log"), syscall.SIGKILL)
}

// configureForNodes gives every kubelet every permission.
func (c *ControlPlane) configureForNodes() (err error) {
	if c.certificate, c.key, err = cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.ParseIP(agent.ServiceIP)}, nil); err != nil {
		return err
	}
	c.apiServerFlags = []string{
		"--authorization-mode=RBAC",
		// No controller would take the not-ready taint off again.
		"--disable-admission-plugins=TaintNodesByCondition",
	}
	built, err := exec.Command(filepath.Join(c.binDir, "kube-apiserver"), "--version").Output()
	if err != nil {
		return fmt.Errorf("kube-apiserver --version: %w: run `make testbed`", err)
	}
	release, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(string(built)), "Kubernetes "))
	if err != nil {
		return err
	}
	// Without these it would refuse, or strip, the pods of some specs.
	if release.AtLeast(version.MajorMinor(1, 38)) {
		c.apiServerFlags = append(c.apiServerFlags, "--feature-gates=DynamicContainers=true,WorkloadControlledSwap=true,DRANodeAllocatableResources=true")
	}
	return c.writeCredentials(c.certificate, "admin,admin,system:masters")
}

// writeCredentials takes the authority that signed the certificate, and whom
// nodeToken stands for, as "name,uid,group".
func (c *ControlPlane) writeCredentials(authority []byte, nodeUser string) (err error) {
	if c.roots, err = cert.NewPoolFromBytes(authority); err != nil {
		return err
	}
	token := rand.Text()
	c.nodeToken = rand.Text()
	for name, data := range map[string][]byte{
		"tls.crt":    c.certificate,
		"tls.key":    c.key,
		"tokens.csv": fmt.Appendf(nil, "%s,admin,admin,system:masters\n%s,%s\n", token, c.nodeToken, nodeUser),
	} {
		if err := keyutil.WriteKey(filepath.Join(c.dir, name), data); err != nil {
			return err
		}
	}
	c.RESTConfig = &rest.Config{
		Host:            "https://" + c.address,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: authority},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	c.Client, err = kubernetes.NewForConfig(c.RESTConfig)
	return err
}

// StartAPIServer brings the API server back after StopAPIServer. It does
// nothing if the server runs.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	if c.apiServer != nil {
		return nil
	}
	host, port, err := net.SplitHostPort(c.address)
	if err != nil {
		return err
	}
	c.apiServer, err = c.start("kube-apiserver", append([]string{
		"--etcd-servers=" + c.etcdURL(), "--bind-address=" + host, "--secure-port=" + port,
		"--advertise-address=" + agent.ServiceIP, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=" + agent.ServiceIP + "/24",
		"--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--token-auth-file=tokens.csv",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=tls.key", "--service-account-signing-key-file=tls.key",
		"--allow-privileged", "--enable-priority-and-fairness=false",
	}, c.apiServerFlags...)...)
	if err != nil {
		return err
	}
	return await(ctx, "the API server", c.apiServer.exited, c.apiServer.log, func(ctx context.Context) error {
		if err := c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		// A kubelet starts no container until it has seen this service.
		_, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
		return err
	})
}

// StopAPIServer kills the API server. Its data stays in etcd.
func (c *ControlPlane) StopAPIServer() {
	c.apiServer.kill()
	c.apiServer = nil
}

// CreateNamespace makes sure that a namespace exists, with the service account
// and the root certificate that a controller manager would give it.
func (c *ControlPlane) CreateNamespace(ctx context.Context, name string) error {
	core, create := c.Client.CoreV1(), metav1.CreateOptions{}
	_, namespaceErr := core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
	_, accountErr := core.ServiceAccounts(name).Create(ctx, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create)
	_, certificateErr := core.ConfigMaps(name).Create(ctx, &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"},
		Data:       map[string]string{"ca.crt": string(c.RESTConfig.CAData)},
	}, create)
	for _, err := range []error{namespaceErr, accountErr, certificateErr} {
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create namespace %s: %w", name, err)
		}
	}
	return nil
}

// nodeKubeconfig is for programs on a node.
func (c *ControlPlane) nodeKubeconfig() ([]byte, error) {
	const name = "testbed"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + agent.ServiceIP, CertificateAuthorityData: c.RESTConfig.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: c.nodeToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// Close stops both servers and removes their data.
func (c *ControlPlane) Close() error {
	c.StopAPIServer()
	c.etcd.kill()
	return os.RemoveAll(c.dir)
}
