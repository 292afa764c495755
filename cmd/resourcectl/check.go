package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

func (o *options) checkCommand() *cobra.Command {
	var (
		settings    conformance.Options
		annotations []string
		restart     string
		anyMachine  bool
	)
	command := &cobra.Command{
		Use:   "check SOCKET",
		Short: "Play the kubelet against a plugin, and say which rules it breaks",
		Long: `Play the kubelet against a plugin, and say which rules it breaks.

The checks fill the plugin with made-up pods and remove them again, so run an
instance that no kubelet uses. SOCKET can be a quoted pattern, which suits a
plugin whose socket has a new name after each start.`,
		Example: `  resourcectl check '/tmp/scratch/plugins_registry/cpu-*.sock'`,
		Args:    oneArgument("socket path or quoted pattern"),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if settings.Annotations, err = parseAnnotations(annotations); err != nil {
				return err
			}
			socket, err := liveSocket(args[0])
			if err != nil {
				return err
			}
			if o.kubeletUses(command, socket) {
				return advised{
					fmt.Errorf("this node's kubelet is using %s, and the checks would take its pods' resources", socket),
					"Start another instance of the plugin, with its socket and state in a scratch folder.",
				}
			}
			if !anyMachine {
				if settings.Machine, err = thisMachine(); err != nil {
					return err
				}
			}
			if restart != "" {
				settings.Restart = func(ctx context.Context) (string, error) { return o.restartPlugin(ctx, restart, args[0]) }
			}
			report, err := conformance.Run(command.Context(), socket, settings)
			if err != nil {
				return err
			}
			if err := o.format.print(command.OutOrStdout(), report, func(p *page) { describeReport(p, report) }); err != nil {
				return err
			}
			if report.Failed() {
				return fmt.Errorf("the plugin for %s does not conform", report.Resource)
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	flags := command.Flags()
	flags.StringVar(&settings.Resource, "resource", "", "the resource's name, if the plugin does not serve GetInfo")
	flags.Float64Var(&settings.Quantity, "quantity", 0, "what each made-up container requests (default: a quarter of the smallest zone)")
	flags.StringArrayVar(&annotations, "annotation", nil, "KEY=VALUE to put on the made-up pods; can be repeated")
	flags.StringVar(&restart, "restart", "", "a shell command that stops the plugin and starts it again, to check that its state survives")
	flags.BoolVar(&anyMachine, "any-machine", false, "accept CPUs, NUMA nodes and cgroup v2 files that this machine does not have")
	return command
}

func thisMachine() (*validation.Machine, error) {
	topology, err := machine.Discover()
	if err != nil {
		return nil, advised{err, "Pass --any-machine to check the plugin without it."}
	}
	var nodes []int
	for _, node := range topology.Nodes {
		nodes = append(nodes, node.ID)
	}
	return &validation.Machine{CPUs: topology.CPUs(), Nodes: cpuset.New(nodes...), Cgroups: validation.CgroupsAt("/sys/fs/cgroup")}, nil
}

func parseAnnotations(list []string) (map[string]string, error) {
	annotations := map[string]string{}
	for _, annotation := range list {
		key, value, found := strings.Cut(annotation, "=")
		if !found || key == "" {
			return nil, fmt.Errorf("--annotation %q: want KEY=VALUE", annotation)
		}
		annotations[key] = value
	}
	return annotations, nil
}

// liveSocket returns the one socket that has the path, or matches it as a
// pattern, and accepts a connection.
func liveSocket(pattern string) (string, error) {
	candidates, _ := filepath.Glob(pattern)
	if _, err := os.Lstat(pattern); err == nil || len(candidates) == 0 {
		candidates = []string{pattern}
	}
	var live []string
	var failures error
	for _, socket := range candidates {
		conn, err := net.DialTimeout("unix", socket, time.Second)
		if err != nil {
			failures = err
			continue
		}
		_ = conn.Close()
		live = append(live, socket)
	}
	switch len(live) {
	case 0:
		return "", fmt.Errorf("no plugin is listening: %w", failures)
	case 1:
		return live[0], nil
	default:
		return "", errors.New("more than one socket matches: " + strings.Join(live, ", "))
	}
}

func (o *options) kubeletUses(command *cobra.Command, socket string) bool {
	// A kubelet that is down can't be asked, and will use what is in its registry.
	if socket, err := filepath.Abs(socket); err == nil && filepath.Base(filepath.Dir(socket)) == "plugins_registry" {
		if _, err := os.Stat(filepath.Dir(client.SocketPath(filepath.Dir(filepath.Dir(socket))))); err == nil {
			return true
		}
	}
	target, err := os.Stat(socket)
	if err != nil {
		return false
	}
	// A plugin's author often has no kubelet at all.
	status, _ := ask(command, o, (*client.Client).Status)
	for _, resource := range status.GetResources() {
		for _, endpoint := range resource.GetEndpoints() {
			if file, err := os.Stat(endpoint.GetSocket()); err == nil && os.SameFile(file, target) {
				return true
			}
		}
	}
	return false
}

func (o *options) restartPlugin(ctx context.Context, script, pattern string) (string, error) {
	shell := exec.CommandContext(ctx, "sh", "-c", script)
	// Not a pipe, which a plugin left running in the background would hold open.
	shell.Stderr = os.Stderr
	if err := shell.Run(); err != nil {
		return "", fmt.Errorf("--restart: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	for {
		socket, err := liveSocket(pattern)
		if err == nil {
			return socket, nil
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("%v after --restart (if the socket's name changes, give a quoted pattern): %w", o.timeout, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func describeReport(p *page, report conformance.Report) {
	var rows [][]string
	for _, result := range report.Results {
		rows = append(rows, []string{result.Check, string(result.Outcome), result.Rule})
	}
	p.table("CHECK OUTCOME RULE", rows)
	for _, result := range report.Results {
		if result.Detail != "" {
			p.linef("")
			p.linef("%s %s: %s", result.Outcome, result.Check, result.Detail)
		}
	}
}
