package main

import (
	"strings"

	"github.com/spf13/cobra"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func (o *options) pluginsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "plugins",
		Short: "List the resources that plugins own, and each plugin's state",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := ask(command, o, (*client.Client).Status)
			if err != nil {
				return err
			}
			return o.format.print(command.OutOrStdout(), items[*api.ResourceStatus](status.GetResources()), func(p *page) {
				describePlugins(p, status.GetResources())
			})
		},
	}
}

func describePlugins(p *page, resources []*api.ResourceStatus) {
	if len(resources) == 0 {
		p.linef("No plugin has registered with this kubelet.")
		return
	}
	var rows [][]string
	for _, resource := range resources {
		endpoints := resource.GetEndpoints()
		if len(endpoints) == 0 {
			endpoints = []*api.EndpointStatus{nil}
		}
		for _, endpoint := range endpoints {
			rows = append(rows, []string{
				resource.GetName(), stateOf(resource, endpoint), resource.GetFailurePolicy(),
				optionsOf(resource.GetOptions()), endpoint.GetSocket(), resource.GetLastError(),
			})
		}
	}
	p.table("RESOURCE STATE ON-FAILURE OPTIONS SOCKET LAST-ERROR", rows)
	for _, resource := range resources {
		if why := resource.GetStandingBy(); why != "" {
			p.linef("")
			p.linef("%s stands by, because %s. No pod waits or fails for it.", resource.GetName(), why)
		}
	}
}

func stateOf(resource *api.ResourceStatus, endpoint *api.EndpointStatus) string {
	switch {
	case endpoint == nil:
		return "Absent"
	case !endpoint.GetConnected():
		return "Disconnected"
	case !endpoint.GetServing():
		return "Standby"
	case resource.GetStandingBy() != "":
		return "StandingBy"
	case endpoint.GetSlow():
		return "Slow"
	default:
		return "Serving"
	}
}

func optionsOf(options *api.PluginOptions) string {
	var names []string
	for _, option := range []struct {
		name string
		set  bool
	}{
		{"hints", options.GetWithTopologyAlignment()},
		{"reconcile", options.GetNeedReconcile()},
		{"push", options.GetPushesUpdates()},
		{"pre-start", options.GetPreStartRequired()},
		{"all-containers", options.GetAllContainers()},
	} {
		if option.set {
			names = append(names, option.name)
		}
	}
	return strings.Join(names, ",")
}
