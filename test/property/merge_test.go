package property

import (
	"fmt"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

var upstreamPolicies = []func(*topologymanager.NUMAInfo, topologymanager.PolicyOptions) topologymanager.Policy{
	topologymanager.NewBestEffortPolicy,
	topologymanager.NewRestrictedPolicy,
	topologymanager.NewSingleNumaNodePolicy,
}

// upstreamHints converts a list, keeping nil apart from empty.
func upstreamHints(hints []numa.Hint) []topologymanager.TopologyHint {
	if hints == nil {
		return nil
	}
	converted := make([]topologymanager.TopologyHint, len(hints))
	for i, hint := range hints {
		converted[i].Preferred = hint.Preferred
		if hint.Mask != 0 {
			converted[i].NUMANodeAffinity, _ = bitmask.NewBitMask(hint.Mask.Nodes()...) // A Mask's nodes are in range.
		}
	}
	return converted
}

// mergeByCandidates does what the patched HintMerger does: it ranks the
// candidates with upstream's own code, in place of every combination.
func mergeByCandidates(machine *topologymanager.NUMAInfo, lists [][]numa.Hint, policy string, options topologymanager.PolicyOptions) topologymanager.TopologyHint {
	var converted [][]topologymanager.TopologyHint
	for _, list := range lists {
		converted = append(converted, upstreamHints(list))
	}
	merger := topologymanager.NewHintMerger(machine, converted, policy, options)
	merger.Hints = [][]topologymanager.TopologyHint{upstreamHints(numa.MergeCandidates(lists, numa.MaskOf(machine.Nodes...)))}
	return merger.Merge()
}

// filtered returns a resource's hints as an upstream policy passes them to its HintMerger.
func filtered(hints []numa.Hint, policy string) []numa.Hint {
	if len(hints) == 0 {
		hints = []numa.Hint{{Preferred: hints == nil}}
	}
	if policy != topologymanager.PolicySingleNumaNode {
		return hints
	}
	return slices.DeleteFunc(slices.Clone(hints), func(hint numa.Hint) bool { return !hint.Preferred || hint.Mask.Count() > 1 })
}

// drawMachine draws up to five NUMA nodes, with gaps in their numbers and ties in their distances.
func drawMachine(t *rapid.T) *topologymanager.NUMAInfo {
	const ids = 5
	machine := &topologymanager.NUMAInfo{
		Nodes:         numa.Mask(rapid.Uint64Range(1, uint64(firstNodes(ids))).Draw(t, "nodes")).Nodes(),
		NUMADistances: topologymanager.NUMADistances{},
	}
	for _, node := range machine.Nodes {
		machine.NUMADistances[node] = rapid.SliceOfN(rapid.SampledFrom([]uint64{10, 12, 21}), ids, ids).Draw(t, "distances")
	}
	return machine
}

// drawProviderHints draws any hints, or those of a native provider: every set of
// nodes with enough free, preferred if an empty machine could need no fewer.
func drawProviderHints(t *rapid.T, nodes numa.Mask) []numa.Hint {
	if nodes.Count() > 3 || rapid.Bool().Draw(t, "plugin") {
		// Node 0 may be missing from the machine, which upstream tolerates.
		return hintLists(nodes|firstNodes(1)).Draw(t, "hints")
	}
	const perNode = 4
	free := rapid.SliceOfN(rapid.IntRange(0, perNode), 5, 5).Draw(t, "free")
	request := rapid.IntRange(1, 2*perNode).Draw(t, "request")
	hints := []numa.Hint{}
	bitmask.IterateBitMasks(nodes.Nodes(), func(mask bitmask.BitMask) {
		available := 0
		for _, node := range mask.GetBits() {
			available += free[node]
		}
		if available >= request {
			hints = append(hints, numa.Hint{Mask: numa.MaskOf(mask.GetBits()...), Preferred: mask.Count() == (request+perNode-1)/perNode})
		}
	})
	return hints
}

func TestMergeDecidesAsUpstreamDoes(t *testing.T) {
	checkOften(t, func(t *rapid.T) {
		machine := drawMachine(t)
		var providers []map[string][]topologymanager.TopologyHint
		var lists [][]numa.Hint
		for range rapid.IntRange(0, 3).Draw(t, "providers") {
			provider := map[string][]topologymanager.TopologyHint{}
			for resource := range rapid.IntRange(0, 2).Draw(t, "resources") {
				list := drawProviderHints(t, numa.MaskOf(machine.Nodes...))
				provider[fmt.Sprint(resource)] = upstreamHints(list)
				lists = append(lists, list)
			}
			if len(provider) == 0 {
				lists = append(lists, nil)
			}
			providers = append(providers, provider)
		}

		for _, newPolicy := range upstreamPolicies {
			for _, closest := range []bool{false, true} {
				options := topologymanager.PolicyOptions{PreferClosestNUMA: closest}
				policy := newPolicy(machine, options)
				want, _ := policy.Merge(logr.Discard(), providers)
				if want.NUMANodeAffinity == nil {
					// single-numa-node drops a whole-machine mask after merging.
					want.NUMANodeAffinity = machine.DefaultAffinityMask()
				}

				var input [][]numa.Hint
				for _, list := range lists {
					input = append(input, filtered(list, policy.Name()))
				}
				if got := mergeByCandidates(machine, input, policy.Name(), options); !got.IsEqual(want) {
					t.Fatalf("%s with %+v: got %v, upstream chose %v", policy.Name(), options, got, want)
				}
			}
		}
	})
}

// BenchmarkMerge merges 255 hints a resource on eight nodes. When the resources
// prefer different widths nothing is preferred, and every intersection is a candidate.
func BenchmarkMerge(b *testing.B) {
	const nodes = 8
	machine := &topologymanager.NUMAInfo{Nodes: firstNodes(nodes).Nodes()}
	options := topologymanager.PolicyOptions{}

	for _, resources := range []int{2, 3} {
		provider := map[string][]topologymanager.TopologyHint{}
		for i := range resources {
			provider[fmt.Sprint(i)] = upstreamHints(everyMask(nodes, preferringWidth(1)))
		}
		b.Run(fmt.Sprintf("merge=upstream/preferences=same/resources=%d", resources), func(b *testing.B) {
			policy := topologymanager.NewBestEffortPolicy(machine, options)
			for b.Loop() {
				policy.Merge(logr.Discard(), []map[string][]topologymanager.TopologyHint{provider})
			}
		})
	}
	for _, preferences := range []string{"same", "different"} {
		for _, resources := range []int{2, 3, 4, 8} {
			var lists [][]numa.Hint
			for i := range resources {
				width := 1
				if preferences == "different" {
					width += i
				}
				lists = append(lists, everyMask(nodes, preferringWidth(width)))
			}
			b.Run(fmt.Sprintf("merge=candidates/preferences=%s/resources=%d", preferences, resources), func(b *testing.B) {
				for b.Loop() {
					mergeByCandidates(machine, lists, topologymanager.PolicyBestEffort, options)
				}
			})
		}
	}
}
