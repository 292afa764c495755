package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// maxCheckpointBytes stops a mistyped path, such as a disk's, from filling memory.
const maxCheckpointBytes = 256 << 20

func (o *options) checkpointCommand() *cobra.Command {
	var verifyOnly bool
	command := &cobra.Command{
		Use:   "checkpoint [FILE]",
		Short: "Verify and show a checkpoint file, with no kubelet",
		Long: `Verify and show a checkpoint file, with no kubelet.

FILE is this node's checkpoint unless given, and - is standard input. The file is
only read. The exit status is 1 if a kubelet of this release could not use it as it is.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			path := filepath.Join(o.rootDir, "resource-plugins", state.FileName)
			if len(args) == 1 {
				path = args[0]
			}
			contents, err := readCheckpoint(path, command.InOrStdin())
			if errors.Is(err, fs.ErrNotExist) && len(args) == 0 {
				return advised{err, "The kubelet writes it once a plugin has registered. If it has a --root-dir, give the same one as --kubelet-root-dir."}
			}
			if err != nil {
				return err
			}
			checkpoint, err := state.Decode(contents)
			if err != nil {
				return advised{fmt.Errorf("%s: %w", path, err), checkpointAdvice(err)}
			}
			if verifyOnly {
				return nil
			}
			return o.format.print(command.OutOrStdout(), checkpoint, func(p *page) { describeCheckpoint(p, checkpoint) })
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	command.Flags().BoolVar(&verifyOnly, "verify", false, "print nothing if the file is sound")
	return command
}

func readCheckpoint(path string, stdin io.Reader) ([]byte, error) {
	source := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	contents, err := io.ReadAll(io.LimitReader(source, maxCheckpointBytes+1))
	if len(contents) > maxCheckpointBytes {
		return nil, fmt.Errorf("%s: larger than %d MiB, so not a checkpoint", path, maxCheckpointBytes>>20)
	}
	return contents, err
}

func checkpointAdvice(err error) string {
	switch {
	case errors.Is(err, state.ErrForeign):
		return "Leave it there: the kubelet takes its list of pods, keeps a copy, and asks the plugins for the rest."
	case errors.Is(err, state.ErrNewer):
		return "Read it with that release's resourcectl. A kubelet of this release sets it aside and asks the plugins."
	default:
		return "A kubelet that finds this file sets it aside and asks the plugins. Running containers are not touched."
	}
}

func describeCheckpoint(p *page, checkpoint *state.Checkpoint) {
	p.linef("Checksum:   correct")
	p.linef("Boot ID:    %s", checkpoint.BootID)
	p.linef("Resources:  %s", strings.Join(slices.Sorted(maps.Keys(checkpoint.Resources)), ", "))
	p.linef("Pods:       %d", len(checkpoint.Pods))

	var rows [][]string
	for uid, pod := range checkpoint.Pods {
		name := podLabel(pod.Namespace, pod.Name, string(uid))
		ungranted := slices.Clone(pod.Holders)
		for containerName, container := range pod.Containers {
			for resource, grant := range container.Grants {
				ungranted = slices.DeleteFunc(ungranted, func(holder string) bool { return holder == resource })
				standing, cgroup := "Granted", map[string]string{}
				if grant.Unconfirmed {
					standing = "Unconfirmed"
				}
				for _, entry := range grant.Entries {
					if entry.Property != "" && entry.Value != "" {
						cgroup[entry.Property] = entry.Value
					}
				}
				rows = append(rows, []string{
					name, containerName, resource, amount(resource, grant.Request), numbers(grant.Hint.Mask.Nodes()), standing, pairs(cgroup),
				})
			}
		}
		for _, resource := range ungranted {
			if !slices.Contains(pod.Releasing, resource) {
				rows = append(rows, []string{name, "", resource, "", "", "Asked", "the plugin may hold something"})
			}
		}
		if len(pod.Releasing) > 0 {
			rows = append(rows, releasingRow(name, pod.Releasing))
		}
	}
	if len(rows) > 0 {
		slices.SortFunc(rows, slices.Compare)
		p.linef("")
		p.table(podsHeader, rows)
	}
}
