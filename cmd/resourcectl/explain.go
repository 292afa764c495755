package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func (o *options) explainCommand() *cobra.Command {
	var namespace string
	command := &cobra.Command{
		Use:   "explain [NAMESPACE/]POD",
		Short: "Show why a pod is where it is, waits or was refused",
		Args:  oneArgument("pod's name"),
		RunE: func(command *cobra.Command, args []string) error {
			name := args[0]
			if before, after, qualified := strings.Cut(name, "/"); qualified {
				namespace, name = before, after
			}
			pods, err := ask(command, o, func(kubelet *client.Client, ctx context.Context) ([]*api.Explanation, error) {
				return kubelet.Explain(ctx, namespace, name)
			})
			if err != nil {
				return err
			}
			if len(pods) == 0 {
				return advised{
					fmt.Errorf("this node has no pod %q", args[0]),
					"The kubelet forgets a pod that has ended, and remembers the last 256 that it refused until it restarts.",
				}
			}
			return o.format.print(command.OutOrStdout(), items[*api.Explanation](pods), func(p *page) {
				for i, pod := range pods {
					if i > 0 {
						p.linef("")
					}
					describeExplanation(p, pod)
				}
			})
		},
		ValidArgsFunction: o.complete(func(status *api.GetStatusResponse) (names []string) {
			for _, pod := range status.GetPods() {
				if pod.GetName() != "" && cmp.Or(namespace, pod.GetNamespace()) == pod.GetNamespace() {
					names = append(names, pod.GetName())
				}
			}
			return names
		}),
	}
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "look in one namespace, rather than all")
	return command
}

func describeExplanation(p *page, e *api.Explanation) {
	pod, state := e.GetPod(), e.GetState()
	if e.GetReason() != "" {
		state += " (" + e.GetReason() + ")"
	}
	p.linef("Pod:     %s", podLabel(pod.GetNamespace(), pod.GetName(), pod.GetUid()))
	p.linef("State:   %s", state)
	p.linef("Policy:  %s, in %s scope", e.GetTopologyPolicy(), e.GetTopologyScope())
	p.linef("Why:     %s", e.GetSummary())
	if devices := pod.GetClaimedDevices(); len(devices) > 0 {
		var rows [][]string
		for _, device := range devices {
			rows = append(rows, []string{device.GetName(), numbers(device.GetNumaNodes()), strings.Join(device.GetContainers(), ",")})
		}
		p.linef("")
		p.table("CLAIMED-DEVICE NUMA CONTAINERS", rows)
	}
	for _, merge := range e.GetMerges() {
		p.linef("")
		describeMerge(p, merge)
	}
	if len(pod.GetContainers()) > 0 {
		p.linef("")
		describePods(p, []*api.PodStatus{pod})
	}
}

func describeMerge(p *page, merge *api.Merge) {
	subject, result := "The pod", "no placement"
	if merge.GetContainer() != "" {
		subject = "Container " + merge.GetContainer()
	}
	if merge.GetAdmitted() {
		result = hintText(merge.GetResult())
	}
	p.linef("%s (%s), under %s: %s", subject, merge.GetOccasion(), merge.GetPolicy(), result)
	var rows [][]string
	for _, offer := range merge.GetOffers() {
		var hints []string
		for _, hint := range offer.GetHints() {
			hints = append(hints, hintText(hint))
		}
		if offer.GetOmittedHints() > 0 {
			hints = append(hints, fmt.Sprint(offer.GetOmittedHints(), " more"))
		}
		rows = append(rows, []string{offer.GetProvider(), offer.GetResource(), cmp.Or(strings.Join(hints, ", "), "no room")})
	}
	if nodes := merge.GetDeviceNodes(); len(nodes) > 0 {
		rows = append(rows, []string{"DRA", "claimed devices", "{" + numbers(nodes) + "}"})
	}
	p.table("PROVIDER RESOURCE NUMA-NODES", rows)
}

func hintText(hint *api.Hint) string {
	text := "{" + cmp.Or(numbers(hint.GetNumaNodes()), "any") + "}"
	if !hint.GetPreferred() {
		text += " not preferred"
	}
	return text
}
