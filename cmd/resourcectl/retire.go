package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func (o *options) retireCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retire RESOURCE",
		Short: "Tell the kubelet that a resource's plugin is gone for good",
		Long: `Tell the kubelet that a resource's plugin is gone for good.

Pods stop waiting for the resource, and start without it. The kubelet refuses
while a plugin for it is connected, or while qosResourceManagerFailurePolicies
lists it. A plugin that registers later owns the resource again.`,
		Args: oneArgument("resource name"),
		RunE: func(command *cobra.Command, args []string) error {
			resource := args[0]
			_, err := ask(command, o, func(kubelet *client.Client, ctx context.Context) (struct{}, error) {
				return struct{}{}, kubelet.Retire(ctx, resource)
			})
			refusal := fmt.Errorf("cannot retire %s: %s", resource, status.Convert(err).Message())
			switch status.Code(err) {
			case codes.OK:
				return o.format.print(command.OutOrStdout(), map[string]string{"retired": resource}, func(p *page) {
					p.linef("Retired %s.", resource)
				})
			case codes.NotFound:
				return advised{refusal, "'resourcectl plugins' lists the resources that plugins own."}
			case codes.FailedPrecondition:
				return advised{refusal, "Its plugin must be stopped, and the kubelet's qosResourceManagerFailurePolicies must not list it."}
			default:
				return err
			}
		},
		ValidArgsFunction: o.complete(func(status *api.GetStatusResponse) (names []string) {
			for _, resource := range status.GetResources() {
				names = append(names, resource.GetName())
			}
			return names
		}),
	}
}
