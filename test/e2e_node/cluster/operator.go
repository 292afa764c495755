// Package cluster sets up the testbed's cluster by the manual's own commands, and
// holds the specs that need systemd, kubeadm, a scheduler or controllers.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// stepTimeout allows for an emulated node on a busy host.
const stepTimeout = 10 * time.Minute

// Operator does to a cluster what the manual says.
type Operator struct {
	*testbed.Cluster
	// Package is the build, 1 or 2, that the manual's $PACKAGE stands for.
	Package int

	log      io.Writer
	followed sets.Set[manual.Section]
}

// NewOperator returns an Operator that writes its commands, and their output, to log.
func NewOperator(cluster *testbed.Cluster, log io.Writer) *Operator {
	return &Operator{Cluster: cluster, Package: 1, log: log, followed: sets.New[manual.Section]()}
}

// Follow runs a section's commands, each where it says, with the worker as the
// node. It returns what they printed.
func (o *Operator) Follow(ctx context.Context, section manual.Section) (string, error) {
	steps, err := manual.Find(o.Checkout(), section.Page, func(b manual.Block) bool { return b.Section == section && b.IsStep() })
	if err != nil {
		return "", fmt.Errorf("%v: %w", section, err)
	}
	o.followed.Insert(section)
	var printed strings.Builder
	for _, step := range steps {
		began := time.Now()
		_, _ = fmt.Fprint(o.log, step.Text)
		output, err := o.run(ctx, step.Text)
		if err != nil {
			return "", fmt.Errorf("%v: %w", section, err)
		}
		_, _ = fmt.Fprintf(o.log, "%s(%v)\n", output, time.Since(began).Round(time.Second))
		printed.WriteString(output)
	}
	return printed.String(), nil
}

func (o *Operator) run(ctx context.Context, script string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if strings.HasPrefix(script, manual.OnWorkstation) {
		return o.Shell(ctx, "NODE="+o.Worker.Name+"\n"+script)
	}
	output, err := o.Worker.Shell(ctx, fmt.Sprintf("PACKAGE=$(echo ./packages/%d/*.deb)\n%s", o.Package, script))
	if strings.Contains(script, "systemctl reboot") {
		// The command's result may be lost with the node.
		err = o.Worker.AwaitReboot(ctx)
	}
	// A person would let the kubelet come back before going on.
	if err == nil && strings.Contains(script, "systemctl") {
		err = o.AwaitKubelet(ctx)
	}
	return output, err
}

// AddNodes joins both nodes, with our kubelet and the example configuration.
func (o *Operator) AddNodes(ctx context.Context) error {
	example, err := os.ReadFile(filepath.Join(o.Checkout(), "deploy/examples/kubelet-config.yaml"))
	if err := errors.Join(err, yaml.UnmarshalStrict(example, &o.Light.Kubelet.Config)); err != nil {
		return err
	}
	if _, err := o.Follow(ctx, manual.Section{Page: "vendors.md", Heading: "Adding a node"}); err != nil {
		return err
	}
	if err := o.Join(ctx); err != nil {
		return err
	}
	return o.Light.StartKubelet(ctx)
}

// Deploy installs the chart, and has the scheduler go by what the reporters publish.
func (o *Operator) Deploy(ctx context.Context) error {
	for _, heading := range []string{"Installing the chart", "Scheduling by topology"} {
		if _, err := o.Follow(ctx, manual.Section{Page: "deploy.md", Heading: heading}); err != nil {
			return err
		}
	}
	// The scheduler's cache takes in only the nodes that have a report when it starts.
	for _, n := range o.Nodes() {
		if _, err := o.run(ctx, manual.OnWorkstation+fmt.Sprintf(awaitReport, n.Name)); err != nil {
			return fmt.Errorf("wait for the report of node %s: %w", n.Name, err)
		}
	}
	return o.StartTopologyScheduler()
}

// awaitReport waits until a node's report offers both of the plugins' resources.
const awaitReport = `until kubectl get noderesourcetopology %s -o 'jsonpath={.zones[?(@.name=="node-0")].resources[*].allocatable}' | grep -q '^[1-9].* [1-9][^ ]*$'; do sleep 2; done`

// StartTopologyScheduler restarts the scheduler with the manual's configuration.
func (o *Operator) StartTopologyScheduler() error {
	blocks, err := manual.Find(o.Checkout(), "reporter.md", func(b manual.Block) bool { return strings.Contains(b.Text, "kind: KubeSchedulerConfiguration") })
	if err != nil {
		return fmt.Errorf("the scheduler's configuration: %w", err)
	}
	return o.StartScheduler([]byte(blocks[0].Text))
}
