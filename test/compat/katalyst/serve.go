package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kubewharf/katalyst-api/pkg/plugins/skeleton"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

// registryDir is the default of Katalyst's --qrm-socket-dirs.
const registryDir = "/var/lib/kubelet/plugins_registry"

// runPlugins serves plugins until it is told to stop.
func runPlugins(args []string) error {
	flags := flag.NewFlagSet("plugins", flag.ExitOnError)
	names := flags.String("plugins", "cpu,memory", "plugins to serve: cpu, memory, network")
	stateDir := flags.String("state-dir", "/var/lib/katalyst", "folder for the plugins' state and their record of calls")
	record := flags.Bool("record", true, "keep that record")
	rampUp := flags.Duration("ramp-up", 30*time.Second, "how long a new shared container may use every pooled CPU")
	wholeNodes := flags.Bool("whole-nodes", true, "keep other pods off all of a NUMA-bound pod's nodes, as numa_exclusive does, and not just off its CPUs")
	nicSocket := flags.Int("nic-socket", 0, "the socket that the NIC belongs to")
	register := flags.Bool("register", false, "call Registration.Register instead of using the skeleton and the plugin watcher")
	if err := flags.Parse(args); err != nil {
		return err
	}
	machine, err := readMachine()
	if err != nil {
		return err
	}
	policies := map[string]policy{
		"cpu":     cpuPolicy{machine: machine, rampUp: *rampUp, wholeNodes: *wholeNodes},
		"memory":  memoryPolicy{machine: machine, wholeNodes: *wholeNodes},
		"network": networkPolicy{machine: machine, socket: *nicSocket},
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	serve := serveWithSkeleton
	if *register {
		serve = serveAndRegister
	}
	selected := strings.Split(*names, ",")
	results := make(chan error, len(selected))
	for _, name := range selected {
		if policies[name] == nil {
			return fmt.Errorf("no plugin is named %q", name)
		}
		p, err := newPlugin(name, policies[name], *stateDir, *record)
		if err != nil {
			return err
		}
		go func() { results <- serve(ctx, p) }()
	}
	for range selected {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}

func serveWithSkeleton(ctx context.Context, p *plugin) error {
	wrapper, err := skeleton.NewRegistrationPluginWrapper(p, []string{registryDir}, nil)
	if err != nil {
		return err
	}
	if err := wrapper.Start(); err != nil {
		return err
	}
	<-ctx.Done()
	return wrapper.Stop()
}

// serveAndRegister follows the older handshake, in which a kubelet that starts
// deletes the plugin's socket to make it register again.
func serveAndRegister(ctx context.Context, p *plugin) error {
	socket := filepath.Join(pluginapi.ResourcePluginPath, p.Name()+".sock")
	for ctx.Err() == nil {
		if err := os.Remove(socket); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return err
		}
		server := grpc.NewServer()
		pluginapi.RegisterResourcePluginServer(server, p)
		go func() { _ = server.Serve(listener) }()

		if err = register(ctx, p, filepath.Base(socket)); err == nil {
			// This ends with an error only when ctx does, which ends the loop.
			_ = wait.PollUntil(100*time.Millisecond, func() (bool, error) {
				_, err := os.Stat(socket)
				return err != nil, nil
			}, ctx.Done())
		}
		server.Stop()
		if err != nil {
			return fmt.Errorf("register %s: %w", p.ResourceName(), err)
		}
	}
	return nil
}

func register(ctx context.Context, p *plugin, endpoint string) error {
	conn, err := dial(pluginapi.KubeletSocket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = pluginapi.NewRegistrationClient(conn).Register(ctx, &pluginapi.RegisterRequest{
		Version:      pluginapi.Version,
		Endpoint:     endpoint,
		ResourceName: p.ResourceName(),
		Options:      pluginOptions,
	}, grpc.WaitForReady(true))
	return err
}

func dial(socket string) (*grpc.ClientConn, error) {
	return grpc.Dial("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
}
