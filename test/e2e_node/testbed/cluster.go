package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// The names of a cluster's nodes. The worker's is also its host name, in build/testbed/systemd-root.
const (
	WorkerNode = "worker"
	LightNode  = "light"
)

// exampleImage is what the pods in deploy/examples run.
const exampleImage = "docker.io/library/busybox:1"

// Cluster is a control plane as kubeadm sets one up, but on the host, and two nodes.
type Cluster struct {
	*ControlPlane
	// Worker is a Systemd node with the stock kubelet. It is in the cluster after Join.
	Worker *Node
	// Light is a node in namespaces, with the chart's images. It is in the cluster after its StartKubelet.
	Light *Node

	output            string
	bootstrapToken    string
	tunnel            net.Listener
	controllerManager *hostProcess
	scheduler         *hostProcess
}

// ClusterOptions describes a cluster.
type ClusterOptions struct {
	LogDir string
	// KubeletConfig is lines of YAML for the KubeletConfiguration that kubeadm gives the worker.
	KubeletConfig string
}

// StartCluster boots a cluster's parts. It needs root. Everything ends with
// Close, or at the latest with the calling process.
func StartCluster(ctx context.Context, options ClusterOptions) (_ *Cluster, err error) {
	c := &Cluster{bootstrapToken: newBootstrapToken()}
	if c.output, err = OutputDir(); err != nil {
		return nil, err
	}
	configure := func(plane *ControlPlane) error {
		return plane.configureWithKubeadm(c.bootstrapToken, options.KubeletConfig)
	}
	if c.ControlPlane, err = startControlPlane(ctx, options.LogDir, configure); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start the cluster (logs are in %s): %w", options.LogDir, err), c.Close())
		}
	}()
	if err := c.initPhases("upload-config all --kubeconfig="+adminKubeconfig, "bootstrap-token --skip-token-print --kubeconfig="+adminKubeconfig); err != nil {
		return nil, err
	}
	if err := c.publishNodeCertificatesDir(ctx); err != nil {
		return nil, err
	}
	if err := c.startControllerManager(); err != nil {
		return nil, err
	}
	if err := c.StartScheduler([]byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration")); err != nil {
		return nil, err
	}
	for handler := range runtimePrograms {
		class := &nodev1.RuntimeClass{
			ObjectMeta: metav1.ObjectMeta{Name: handler}, Handler: handler,
			Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{"kubernetes.io/hostname": WorkerNode}},
		}
		if _, err := c.Client.NodeV1().RuntimeClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}

	if c.Worker, err = c.startNode(ctx, WorkerNode, Systemd); err != nil {
		return nil, err
	}
	if c.Light, err = c.startNode(ctx, LightNode, Namespaces); err != nil {
		return nil, err
	}
	// Its kernel is the host's, which a chart with cpu.isolation must not retune. /sys is read-only already.
	if _, err := c.Light.Run(ctx, "sh", "-c", "mount -o bind /proc/irq /proc/irq && mount -o remount,bind,ro /proc/irq"); err != nil {
		return nil, err
	}
	for _, path := range imageArchives(c.output) {
		archive, err := os.ReadFile(path)
		if err == nil {
			err = c.Light.ImportImage(ctx, archive)
		}
		if err != nil {
			return nil, err
		}
	}
	if c.tunnel, err = net.Listen("unix", filepath.Join(c.dir, tunnelSocket)); err != nil {
		return nil, err
	}
	go c.serveTunnel()
	return c, nil
}

func (c *Cluster) startNode(ctx context.Context, name string, kind Kind) (*Node, error) {
	n, err := Start(ctx, Options{Kind: kind, Name: name, ControlPlane: c.ControlPlane, LogDir: filepath.Join(c.logDir, name), DeferKubelet: true})
	if err != nil {
		return nil, err
	}
	_, err = n.Run(ctx, "ctr", "--namespace=k8s.io", "images", "tag", BusyboxImage, exampleImage)
	return n, err
}

// imageArchives lists the files of `make images`.
func imageArchives(output string) []string {
	suffix := "-" + runtime.GOARCH + ".tar"
	return []string{filepath.Join(output, "images/numa-plugins"+suffix), filepath.Join(output, "images/topology-reporter"+suffix)}
}

// Nodes lists both nodes.
func (c *Cluster) Nodes() []*Node { return []*Node{c.Worker, c.Light} }

func (c *Cluster) startControllerManager() (err error) {
	c.controllerManager, err = c.start("kube-controller-manager",
		"--kubeconfig=controller-manager.conf", "--secure-port=0", "--leader-elect=false",
		"--controllers=*,bootstrapsigner", "--use-service-account-credentials", "--service-account-private-key-file=tls.key",
		"--root-ca-file=pki/ca.crt", "--cluster-signing-cert-file=pki/ca.crt", "--cluster-signing-key-file=pki/ca.key",
		// It would make its default folder on the host.
		"--flex-volume-plugin-dir=flexvolume",
		// An emulated node that is busy, or reboots, can be silent for minutes.
		"--node-monitor-grace-period=5m")
	return err
}

// StartScheduler restarts the scheduler, which can run the NodeResourceTopologyMatch
// plugin, with a KubeSchedulerConfiguration that has no clientConnection.
func (c *Cluster) StartScheduler(configuration []byte) (err error) {
	c.scheduler.kill()
	if err := os.WriteFile(filepath.Join(c.dir, "scheduler.yaml"), fmt.Appendf(nil, "%s\nclientConnection: {kubeconfig: scheduler.conf}\n", configuration), 0o600); err != nil {
		return err
	}
	c.scheduler, err = c.start("kube-scheduler", "--config=scheduler.yaml", "--secure-port=0", "--leader-elect=false", "--v=2")
	return err
}

// Join joins the worker with kubeadm, and waits until it is Ready.
func (c *Cluster) Join(ctx context.Context) error {
	if _, err := c.Worker.Run(ctx, "kubeadm", "join", "--discovery-token-unsafe-skip-ca-verification", "--token="+c.bootstrapToken, c.address); err != nil {
		return err
	}
	return c.AwaitKubelet(ctx)
}

// AwaitKubelet waits until the worker's kubelet serves pod-resources and its Node is Ready.
func (c *Cluster) AwaitKubelet(ctx context.Context) error {
	n := c.Worker
	return await(ctx, "the worker's kubelet", n.running.exited, n.running.log, func(ctx context.Context) error {
		conn, err := n.Dial(ctx, "unix", PodResourcesSocket)
		if err != nil {
			return err
		}
		_ = conn.Close()
		return n.checkReady(ctx)
	})
}

// WorkerGet fetches a path, such as "/configz", from the worker's kubelet.
func (c *Cluster) WorkerGet(ctx context.Context, path string) ([]byte, error) {
	// kubeadm leaves a kubelet to sign its own certificate.
	client, err := kubernetes.NewForConfig(&rest.Config{
		Host: "https://127.0.0.1:10250", Dial: c.Worker.Dial, BearerToken: c.RESTConfig.BearerToken, TLSClientConfig: rest.TLSClientConfig{Insecure: true},
	})
	if err != nil {
		return nil, err
	}
	return client.RESTClient().Get().AbsPath(path).DoRaw(ctx)
}

// Checkout is the folder of the repository.
func (c *Cluster) Checkout() string { return filepath.Dir(c.output) }

// Kubeconfig is the path of a file that gives every permission.
func (c *Cluster) Kubeconfig() string { return filepath.Join(c.dir, adminKubeconfig) }

// Shell runs a script on the host, in the checkout, with kubectl and helm set up
// for the cluster. It returns all that the script printed.
func (c *Cluster) Shell(ctx context.Context, script string) (string, error) {
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.WaitDelay = c.Checkout(), time.Second
	// With a home of their own, they leave nothing behind and read nothing of the user's.
	cmd.Env = []string{"PATH=" + c.binDir + ":/usr/bin:/bin", "HOME=" + c.dir, "KUBECONFIG=" + c.Kubeconfig()}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return string(output), err
}

// Shell runs a script on the node, in HomeDir. It returns all that the script printed.
func (n *Node) Shell(ctx context.Context, script string) (string, error) {
	return n.Run(ctx, "sh", "-ec", "cd "+HomeDir+"\n"+script)
}

// SaveJournal writes the worker's journal, with its kubelet's log, to its LogDir.
func (c *Cluster) SaveJournal(ctx context.Context) error {
	journal, err := c.Worker.Run(ctx, "journalctl", "--no-pager", "--no-hostname", "--output=short-precise")
	return errors.Join(err, os.WriteFile(filepath.Join(c.Worker.LogDir, "journal.log"), []byte(journal), 0o644))
}

// Close ends the cluster and removes all but its logs.
func (c *Cluster) Close() (err error) {
	if c.tunnel != nil {
		_ = c.tunnel.Close()
	}
	c.scheduler.kill()
	c.controllerManager.kill()
	for _, n := range c.Nodes() {
		if n != nil {
			err = errors.Join(err, n.Close())
		}
	}
	return errors.Join(err, c.ControlPlane.Close())
}
