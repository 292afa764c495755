package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func (o *options) watchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "watch",
		Short: "Print the plugins' grants, then each change to them",
		Long: `Print the plugins' grants, then each change to them, until interrupted.

If the kubelet restarts, the watch waits for it and begins with a new snapshot.
With -o json each event is one line, and with -o yaml one document.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// A stream has no deadline, so this is what notices a kubelet that hangs.
			if _, err := ask(command, o, (*client.Client).Status); err != nil {
				return err
			}
			return o.watch(command)
		},
	}
}

func (o *options) watch(command *cobra.Command) error {
	ctx := command.Context()
	kubelet, err := client.New(client.SocketPath(o.rootDir))
	if err != nil {
		return err
	}
	defer func() { _ = kubelet.Close() }()

	printer := eventPrinter{format: o.format, out: command.OutOrStdout()}
	connected := true
	for {
		for event, err := range kubelet.Watch(ctx) {
			switch {
			case ctx.Err() != nil:
				return nil
			case err == nil:
				connected = true
				if err := printer.print(event, time.Now()); err != nil {
					return err
				}
			case !errors.Is(err, client.ErrUnreachable):
				return err
			case connected:
				connected = false
				_, _ = fmt.Fprintln(command.ErrOrStderr(), "resourcectl: lost the kubelet; waiting for it to return")
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(500 * time.Millisecond):
		}
	}
}

type eventPrinter struct {
	format format
	out    io.Writer
	// names maps UIDs to pods, since a removal carries only the UID.
	names map[string]string
}

func (e *eventPrinter) print(event *api.WatchEvent, now time.Time) error {
	var text []byte
	var err error
	switch e.format {
	case formatJSON:
		text, err = toJSON(event, "")
	case formatYAML:
		text, err = toYAML(event)
		text = append([]byte("---\n"), text...)
	default:
		var p page
		e.describe(&p, event, now)
		text = p.text.Bytes()
	}
	if err != nil {
		return err
	}
	_, err = e.out.Write(text)
	return err
}

func (e *eventPrinter) describe(p *page, event *api.WatchEvent, now time.Time) {
	line := func(verb, subject, detail string) {
		p.linef("%s  %-11s  %s  %s", now.Format(time.TimeOnly), verb, subject, detail)
	}
	if event.GetSnapshot() || e.names == nil {
		e.names = map[string]string{}
		line("snapshot", fmt.Sprintf("pods with grants: %d", len(event.GetChanged())), "")
	}
	for _, total := range event.GetAllocatable().GetResources() {
		name := total.GetResourceName()
		line("allocatable", name, placed(name, total.GetAggregatedAllocatableQuantity(), total.GetTopologyAwareAllocatableQuantityList()))
	}
	if event.GetAllocatable() != nil && len(event.GetAllocatable().GetResources()) == 0 {
		line("allocatable", "nothing", "")
	}
	for _, uid := range event.GetRemovedPodUids() {
		name, known := e.names[uid]
		if !known {
			name = uid
		}
		line("removed", name, "")
		delete(e.names, uid)
	}
	for _, pod := range event.GetChanged() {
		verb := "changed"
		if _, known := e.names[pod.GetUid()]; !known {
			verb = "added"
		}
		name := podLabel(pod.GetNamespace(), pod.GetName(), pod.GetUid())
		e.names[pod.GetUid()] = name
		for _, container := range pod.GetContainers() {
			var held []string
			for _, granted := range container.GetResources() {
				resource := granted.GetResourceName()
				held = append(held, resource+" "+placed(resource, granted.GetAggregatedQuantity(), granted.GetTopologyAwareQuantityList()))
			}
			line(verb, name+"/"+container.GetName(), strings.Join(held, ", "))
		}
	}
}

// placed reads like "3 (numa0=1 numa1=2)".
func placed(resource string, total float64, quantities []*api.TopologyAwareQuantity) string {
	var parts []string
	for _, quantity := range quantities {
		where := fmt.Sprint(strings.ToLower(quantity.GetTopologyLevel().String()), quantity.GetNode())
		if quantity.GetType() != "" {
			where += "/" + quantity.GetName()
		}
		parts = append(parts, where+"="+amount(resource, quantity.GetResourceValue()))
	}
	if len(parts) == 0 {
		return amount(resource, total)
	}
	return fmt.Sprintf("%s (%s)", amount(resource, total), strings.Join(parts, " "))
}
