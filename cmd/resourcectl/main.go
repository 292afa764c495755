// Command resourcectl shows an operator what the kubelet's resource plugins are
// doing on this node.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, newCommand())
	stop()
	os.Exit(status)
}

func run(ctx context.Context, command *cobra.Command) int {
	err := command.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintln(command.ErrOrStderr(), "resourcectl:", printable(err.Error()))
	if advice := adviceFor(err); advice != "" {
		_, _ = fmt.Fprintln(command.ErrOrStderr(), advice)
	}
	return 1
}

// options holds the flags that every subcommand takes.
type options struct {
	rootDir string
	timeout time.Duration
	format  format
}

func newCommand() *cobra.Command {
	o := &options{format: formatTable}
	root := &cobra.Command{
		Use:           "resourcectl",
		Short:         "Show what the kubelet's resource plugins are doing on this node",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return advised{err, fmt.Sprintf("Run '%s --help' for the flags.", command.CommandPath())}
	})
	// The default suggestion spans lines, which an error's escaping would mangle.
	root.DisableSuggestions = true
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)

	flags := root.PersistentFlags()
	flags.StringVar(&o.rootDir, "kubelet-root-dir", client.DefaultRootDir, "the kubelet's --root-dir")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "how long to wait for the kubelet's answer")
	flags.VarP(&o.format, "output", "o", "table, json or yaml")
	cobra.CheckErr(root.MarkPersistentFlagDirname("kubelet-root-dir"))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))

	root.AddCommand(
		o.pluginsCommand(),
		o.podsCommand(),
		o.topologyCommand(),
		o.watchCommand(),
		o.checkpointCommand(),
		o.retireCommand(),
	)
	return root
}

// ask calls the kubelet within the timeout.
func ask[T any](command *cobra.Command, o *options, call func(*client.Client, context.Context) (T, error)) (T, error) {
	kubelet, err := client.New(client.SocketPath(o.rootDir))
	if err != nil {
		var none T
		return none, err
	}
	defer func() { _ = kubelet.Close() }()
	ctx, cancel := context.WithTimeout(command.Context(), o.timeout)
	defer cancel()
	return call(kubelet, ctx)
}
