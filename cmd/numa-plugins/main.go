// Command numa-plugins serves the bundled cpu, memory, nic, pcie and disk resource plugins.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/disk"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pcie"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/static"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

type config struct {
	// APIVersion and Kind are for tools that expect them in every file. They are not read.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`

	CPU    cpuConfig            `json:"cpu"`
	Memory pinning.MemoryConfig `json:"memory"`
	NIC    nic.Config           `json:"nic"`
	PCIe   pcie.Config          `json:"pcie"`
	Disk   disk.Config          `json:"disk"`
}

type options struct {
	plugins    []string
	configFile string
	rootDir    string
	stateDir   string
	hostRoot   string
	// probe is what to ask the plugins at healthAddress, instead of serving.
	healthAddress, metricsAddress, probe string
	// kubeletConfig is the file to translate instead of serving.
	kubeletConfig string
	check         bool
	verbose       bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "numa-plugins:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string, stdout io.Writer) (options, error) {
	var o options
	flags := pflag.NewFlagSet("numa-plugins", pflag.ContinueOnError)
	flags.SetOutput(stdout)
	flags.StringSliceVar(&o.plugins, "plugins", []string{"cpu", "memory"}, "plugins to serve: cpu, memory (which includes huge pages), nic, pcie and disk")
	flags.StringVar(&o.configFile, "config", "", "YAML or JSON file of settings")
	flags.StringVar(&o.rootDir, "kubelet-root-dir", resourceplugin.DefaultKubeletRootDir, "the kubelet's --root-dir")
	flags.StringVar(&o.stateDir, "state-dir", "", "where allocations are kept (default plugins/numa-plugins under the kubelet's root)")
	flags.StringVar(&o.hostRoot, "host-root", "/", "where the host's proc, sys and run are, for cpu.isolation, and its dev/disk")
	flags.StringVar(&o.kubeletConfig, "from-kubelet-config", "", "print the settings that match the static managers in a kubelet's configuration file, and exit")
	flags.BoolVar(&o.check, "check", false, "check the settings against this machine, print what would be offered, and exit")
	flags.StringVar(&o.metricsAddress, "metrics-address", "", "serve Prometheus metrics at /metrics on this address, such as :9464")
	flags.StringVar(&o.healthAddress, "health-address", "", "serve /healthz and /readyz on this address, or on the Unix socket at this absolute path")
	flags.StringVar(&o.probe, "probe", "", "ask the plugins at --health-address whether they are live or ready, and exit")
	flags.BoolVar(&o.verbose, "verbose", false, "log each allocation and release")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	if len(o.plugins) == 0 {
		return o, errors.New("--plugins: want at least one of cpu, memory, nic, pcie and disk")
	}
	for _, name := range o.plugins {
		if !slices.Contains([]string{"cpu", "memory", "nic", "pcie", "disk"}, name) {
			return o, fmt.Errorf("--plugins: unknown plugin %q: want cpu, memory, nic, pcie or disk", name)
		}
	}
	if o.stateDir == "" {
		o.stateDir = filepath.Join(o.rootDir, "plugins", "numa-plugins")
	}
	return o, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	if o.probe != "" {
		return probe(ctx, o.probe, o.healthAddress)
	}
	level := slog.LevelInfo
	if o.verbose {
		level = slog.LevelDebug
	}
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level}))
	hardware, err := machine.Follow(os.DirFS("/sys"))
	if err != nil {
		return err
	}
	topology := hardware.Current()
	if o.kubeletConfig != "" {
		settings, err := static.Translate(o.kubeletConfig, topology)
		if err == nil {
			_, err = io.WriteString(stdout, settings)
		}
		return err
	}
	c, err := loadConfig(o.configFile)
	if err != nil {
		return err
	}
	s, err := newService(o, c, hardware, logger)
	if err != nil {
		return err
	}
	host := isolate(s.plugins, c.CPU.Isolation, o, hardware.Current, logger)
	if o.check {
		return errors.Join(printZones(stdout, s.plugins), s.checkPCIe(stdout), pinning.CheckNodeIDs(topology), host.Check(ctx))
	}
	if err := pinning.CheckNodeIDs(topology); err != nil {
		logger.Error("Serving without some NUMA nodes", "err", err)
	}
	stopIsolating := host.Start(ctx)
	defer stopIsolating()
	return s.run(ctx)
}

func loadConfig(path string) (c config, err error) {
	if path == "" {
		return c, nil
	}
	if err := configfile.Load(path, &c); err != nil {
		// The decoder counts the struct that cpuConfig embeds as a key.
		return c, errors.New(strings.Replace(err.Error(), `"cpu.Config.`, `"cpu.`, 1))
	}
	return c, nil
}

func newService(o options, c config, hardware *machine.Follower, logger *slog.Logger) (*service, error) {
	cpu, memory := &c.CPU.Config, &c.Memory
	if !slices.Contains(o.plugins, "cpu") {
		cpu = nil
	}
	if !slices.Contains(o.plugins, "memory") {
		memory = nil
	}
	pinner, err := pinning.New(hardware.Current, cpu, memory)
	if err != nil {
		return nil, err
	}
	s := &service{
		options:  resourceplugin.Options{KubeletRootDir: o.rootDir, StateDir: o.stateDir, Logger: logger, HealthAddress: o.healthAddress, MetricsAddress: o.metricsAddress},
		hardware: hardware, period: machinePeriod, pinner: pinner, plugins: pinner.Plugins(),
	}
	if err := s.addPCIe(o, c.PCIe); err != nil {
		return nil, err
	}
	if err := s.addDisks(o, c.Disk); err != nil {
		return nil, err
	}
	if err := s.addNICs(o, c.NIC); err != nil {
		return nil, err
	}
	return s, nil
}
