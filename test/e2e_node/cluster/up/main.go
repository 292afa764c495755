// Command up is `make cluster`. It keeps a cluster running until it is interrupted.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/cluster"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	output, err := testbed.OutputDir()
	if err != nil {
		return err
	}
	logDir := filepath.Join(output, "testbed/logs/cluster")
	if err := os.RemoveAll(logDir); err != nil {
		return err
	}
	fmt.Println("==> Starting the control plane and booting the worker. Without KVM, all this takes some minutes.")
	c, err := testbed.StartCluster(ctx, testbed.ClusterOptions{LogDir: logDir})
	if err != nil {
		return err
	}
	defer func() {
		fmt.Println("==> Stopping. The logs are in", logDir)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		err = errors.Join(err, c.SaveJournal(ctx), c.Close())
	}()

	operator := cluster.NewOperator(c, os.Stdout)
	fmt.Println("==> Installing the package, and joining the nodes")
	if err := operator.AddNodes(ctx); err != nil {
		return err
	}
	fmt.Println("==> Installing the chart")
	if err := operator.Deploy(ctx); err != nil {
		return err
	}
	fmt.Println("==> Running a Deployment")
	if _, err := operator.Follow(ctx, manual.Section{Page: "deploy.md", Heading: "Trying it"}); err != nil {
		return err
	}
	kubeconfig := filepath.Join(output, "testbed/kubeconfig")
	if err := handOver(c.Kubeconfig(), kubeconfig); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(kubeconfig)) }()
	fmt.Printf(`
==> The cluster is up until you press Ctrl-C. In another terminal:

    export KUBECONFIG=%s PATH=%s:$PATH
    kubectl get pods --all-namespaces --output wide
    kubectl get noderesourcetopology worker --output yaml
    kubectl debug node/worker -it --image busybox:1 --profile sysadmin -- chroot /host resourcectl topology

The nodes can pull no image, and have busybox:1.
`, kubeconfig, filepath.Join(output, "testbed/bin"))
	<-ctx.Done()
	return nil
}

// handOver copies a file for the user who ran sudo, and for no other.
func handOver(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.WriteFile(to, data, 0o600); err != nil {
		return err
	}
	if user, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		return os.Chown(to, user, -1)
	}
	return nil
}
