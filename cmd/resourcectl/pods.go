package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

const podsHeader = "POD CONTAINER RESOURCE REQUEST NUMA STATE DETAIL"

// podFilter selects among the pods that have dealings with a plugin.
type podFilter struct {
	namespace string
	names     []string
	waiting   bool
}

func (o *options) podsCommand() *cobra.Command {
	var filter podFilter
	command := &cobra.Command{
		Use:   "pods [NAME...]",
		Short: "List what each container holds or waits for",
		RunE: func(command *cobra.Command, names []string) error {
			status, err := ask(command, o, (*client.Client).Status)
			if err != nil {
				return err
			}
			filter.names = names
			pods := filter.apply(status.GetPods())
			return o.format.print(command.OutOrStdout(), items[*api.PodStatus](pods), func(p *page) { describePods(p, pods) })
		},
		ValidArgsFunction: o.complete(func(status *api.GetStatusResponse) (names []string) {
			for _, pod := range filter.apply(status.GetPods()) {
				names = append(names, pod.GetName())
			}
			return names
		}),
	}
	command.Flags().StringVarP(&filter.namespace, "namespace", "n", "", "show one namespace, rather than all")
	command.Flags().BoolVar(&filter.waiting, "waiting", false, "show only the pods that wait for a grant")
	return command
}

// complete offers the shell some names from the kubelet's status.
func (o *options) complete(names func(*api.GetStatusResponse) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		// Without a kubelet there is just nothing to offer.
		status, _ := ask(command, o, (*client.Client).Status)
		var completions []cobra.Completion
		for _, name := range names(status) {
			completions = append(completions, printable(name))
		}
		return completions, cobra.ShellCompDirectiveNoFileComp
	}
}

func (f podFilter) apply(pods []*api.PodStatus) []*api.PodStatus {
	var kept []*api.PodStatus
	for _, pod := range pods {
		if (len(pod.GetContainers()) > 0 || len(pod.GetReleasing()) > 0) &&
			(f.namespace == "" || f.namespace == pod.GetNamespace()) &&
			(len(f.names) == 0 || slices.Contains(f.names, pod.GetName())) &&
			(!f.waiting || waits(pod)) {
			kept = append(kept, pod)
		}
	}
	return kept
}

func waits(pod *api.PodStatus) bool {
	for _, container := range pod.GetContainers() {
		for _, allocation := range container.GetAllocations() {
			if allocation.GetWaitingFor() != "" {
				return true
			}
		}
	}
	return false
}

func describePods(p *page, pods []*api.PodStatus) {
	if len(pods) == 0 {
		p.linef("No pods found.")
		return
	}
	var rows [][]string
	for _, pod := range pods {
		name := podLabel(pod.GetNamespace(), pod.GetName(), pod.GetUid())
		for _, container := range pod.GetContainers() {
			for _, allocation := range container.GetAllocations() {
				state, detail := "Granted", pairs(allocation.GetCgroup())
				if allocation.GetWaitingFor() != "" {
					state, detail = "Waiting", allocation.GetWaitingFor()
				}
				rows = append(rows, []string{
					name, container.GetName(), allocation.GetResource(), amount(allocation.GetResource(), allocation.GetRequest()),
					numbers(allocation.GetNumaNodes()), state, detail,
				})
			}
		}
		if releasing := pod.GetReleasing(); len(releasing) > 0 {
			rows = append(rows, releasingRow(name, releasing))
		}
	}
	p.table(podsHeader, rows)
}

func releasingRow(pod string, resources []string) []string {
	return []string{pod, "", strings.Join(resources, ","), "", "", "Releasing", "the plugin has yet to confirm"}
}

// podLabel falls back on the UID, which is all that is known of a pod that only
// a plugin remembers.
func podLabel(namespace, name, uid string) string {
	if name == "" {
		return uid
	}
	return namespace + "/" + name
}
