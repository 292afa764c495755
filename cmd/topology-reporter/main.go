// Command topology-reporter publishes a node's sockets, NUMA nodes and devices,
// and what pods hold of them, for topology-aware schedulers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/reporter"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func main() {
	err := run(os.Args[1:])
	klog.Flush()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		_, _ = fmt.Fprintln(os.Stderr, "topology-reporter:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	s, err := parseFlags(args)
	if err != nil {
		return err
	}
	apiConfig, err := loadAPIConfig(s.kubeconfig)
	if err != nil {
		return err
	}
	if s.API, err = dynamic.NewForConfig(apiConfig); err != nil {
		return err
	}
	hardware, err := machine.Follow(os.DirFS("/sys"))
	if err != nil {
		return err
	}
	s.Machine = hardware.Current
	if s.Kubelet, err = client.New(client.SocketPath(s.rootDir)); err != nil {
		return err
	}
	defer func() { _ = s.Kubelet.Close() }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	klog.FromContext(ctx).Info("Reporting the node's topology", "node", s.NodeName, "numaNodes", len(s.Machine().Nodes))
	reporter.Run(ctx, s.Config)
	return nil
}

type settings struct {
	reporter.Config
	kubeconfig string
	rootDir    string
}

func parseFlags(args []string) (settings, error) {
	var s settings
	flags := pflag.NewFlagSet("topology-reporter", pflag.ContinueOnError)
	flags.StringVar(&s.NodeName, "node-name", os.Getenv("NODE_NAME"), "the name of this Node; defaults to $NODE_NAME")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "how to reach the API server; a pod needs none")
	flags.StringVar(&s.rootDir, "kubelet-root-dir", client.DefaultRootDir, "the kubelet's --root-dir")
	publish := flags.StringSlice("publish", reporter.KindNames(), "the kinds of object to publish")
	flags.DurationVar(&s.PollPeriod, "poll-period", 10*time.Second, "how often to read the kubelet when it announces no change")
	flags.DurationVar(&s.RestartGrace, "restart-grace", 30*time.Second, "how long to keep the last report while a restarted kubelet gives a different one")
	flags.BoolVar(&s.WatchPods, "watch-pods", true, "watch the node's pods on the API server, so that the fingerprint matches the scheduler's")
	var logFlags flag.FlagSet
	klog.InitFlags(&logFlags)
	flags.AddGoFlag(logFlags.Lookup("v"))
	if err := flags.Parse(args); err != nil {
		return s, err
	}

	switch problems := validation.IsDNS1123Subdomain(s.NodeName); {
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case s.NodeName == "":
		return s, errors.New("set --node-name or NODE_NAME")
	case len(problems) > 0:
		return s, fmt.Errorf("--node-name %q: %s", s.NodeName, problems[0])
	case s.PollPeriod < time.Second:
		return s, fmt.Errorf("--poll-period %v: must be at least 1s", s.PollPeriod)
	case s.RestartGrace < 0:
		return s, fmt.Errorf("--restart-grace %v: must not be negative", s.RestartGrace)
	case len(*publish) == 0:
		return s, errors.New("--publish: name at least one kind")
	}
	for i, name := range *publish {
		kind, err := reporter.KindNamed(name)
		if err != nil {
			return s, fmt.Errorf("--publish: %w", err)
		}
		if !slices.ContainsFunc((*publish)[:i], func(earlier string) bool { return strings.EqualFold(earlier, name) }) {
			s.Kinds = append(s.Kinds, kind)
		}
	}
	return s, nil
}

func loadAPIConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig: %w", err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("not running in a pod: set --kubeconfig")
	}
	return config, err
}
