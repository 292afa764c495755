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
	// A second signal ends a command that is stuck in a read or a write.
	context.AfterFunc(ctx, stop)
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
		// Cobra's own error for an unknown command spans lines, which would be escaped.
		Args: cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			return advised{fmt.Errorf("unknown command %q", args[0]), "Run 'resourcectl --help' for the commands."}
		},
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return advised{err, fmt.Sprintf("Run '%s --help' for the flags.", command.CommandPath())}
	})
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
		o.explainCommand(),
		o.topologyCommand(),
		o.auditCommand(),
		o.watchCommand(),
		o.checkpointCommand(),
		o.retireCommand(),
		o.checkCommand(),
	)
	return root
}

// oneArgument accepts exactly one, and otherwise says what it should be.
func oneArgument(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one %s, and got %d", command.Name(), what, len(args))
		}
		return nil
	}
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
