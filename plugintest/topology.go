package plugintest

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

type merge = func(hints map[string][]numa.Hint) (affinity numa.Hint, admit bool)

// newMerge returns the topology policy: ours if it is numeric, and otherwise upstream's.
func newMerge(config resourcemanager.Config) (merge, error) {
	if scope := config.TopologyScope; scope != topologymanager.ContainerTopologyScope && scope != topologymanager.PodTopologyScope {
		return nil, fmt.Errorf("TopologyScope: want container or pod, not %q", scope)
	}
	if config.TopologyPolicy == resourcemanager.PolicyNumeric {
		return func(hints map[string][]numa.Hint) (numa.Hint, bool) {
			choice, admit := numa.Numeric(hints, config.Settings.NumericAligned)
			return choice.Aligned, admit
		}, nil
	}
	var nodes []cadvisor.Node
	for _, id := range config.NUMANodes.Nodes() {
		nodes = append(nodes, cadvisor.Node{Id: id})
	}
	manager, err := topologymanager.NewManager(logr.Discard(), nodes, config.TopologyPolicy, config.TopologyScope,
		map[string]string{topologymanager.MaxAllowableNUMANodes: fmt.Sprint(numa.MaxNodes)})
	if err != nil {
		return nil, fmt.Errorf("TopologyPolicy: %w", err)
	}
	return func(hints map[string][]numa.Hint) (numa.Hint, bool) {
		provided := map[string][]topologymanager.TopologyHint{}
		for i, list := range shorten(hints, config) {
			provided[fmt.Sprint(i)] = upstreamHints(list)
		}
		merged, admit := manager.GetPolicy().Merge(logr.Discard(), []map[string][]topologymanager.TopologyHint{provided})
		affinity := numa.Hint{Preferred: merged.Preferred}
		if merged.NUMANodeAffinity != nil {
			affinity.Mask = numa.MaskOf(merged.NUMANodeAffinity.GetBits()...)
		}
		return affinity, admit
	}, nil
}

// shorten returns lists of hints that merge to the same. The patches do as much: unpatched,
// the policy tries every combination, which takes seconds for three plugins on eight nodes.
func shorten(hints map[string][]numa.Hint, config resourcemanager.Config) (lists [][]numa.Hint) {
	for _, list := range hints {
		if list != nil {
			lists = append(lists, list)
		}
	}
	if len(lists) < 2 {
		return lists
	}
	// Only best-effort admits a hint that is not preferred, and it ranks those by the lists that they came from.
	candidates := numa.MergeCandidates(lists, config.NUMANodes)
	if config.TopologyPolicy == topologymanager.PolicyBestEffort && !slices.ContainsFunc(candidates, func(hint numa.Hint) bool { return hint.Preferred }) {
		return lists
	}
	return [][]numa.Hint{candidates}
}

func upstreamHints(list []numa.Hint) []topologymanager.TopologyHint {
	hints := make([]topologymanager.TopologyHint, len(list))
	for i, hint := range list {
		if hints[i].Preferred = hint.Preferred; hint.Mask != 0 {
			// It fails only for a node that a numa.Mask cannot hold either.
			hints[i].NUMANodeAffinity, _ = bitmask.NewBitMask(hint.Mask.Nodes()...)
		}
	}
	return hints
}
