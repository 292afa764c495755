/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package topologymanager

import (
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
)

// UsesHintScores implements Policy.
func (p *NumericPolicy) UsesHintScores() bool { return false }

// withDistinctOutcomes returns a merger that chooses as m does, from fewer permutations.
func (m HintMerger) withDistinctOutcomes(logger klog.Logger) HintMerger {
	if !utilfeature.DefaultFeatureGate.Enabled(features.QoSResourceManager) {
		return m
	}
	if m.AllocationStrategy == NUMAAllocationStrategyNone {
		lists := make([][]TopologyHint, len(m.Hints))
		for i, resource := range m.Hints {
			lists[i] = resource.hints
		}
		m.Hints = []resourceHints{{hints: m.mergeCandidates(lists)}}
	} else if preferred := m.preferredMerges(logger, nil, nil); len(preferred) > 0 {
		// With scores the ranking is no total order, so these keep theirs. Any of them outranks all
		// of the other permutations. With none, every permutation is walked.
		m.Hints, m.ScoreWeights = []resourceHints{{hints: preferred}}, map[string]int{"": 1}
	}
	return m
}

// preferredMerges returns, in order, the preferred merges of the permutations that begin
// with some hints. Those of them that name NUMA nodes all name the agreed ones.
func (m HintMerger) preferredMerges(logger klog.Logger, begun []TopologyHint, agreed bitmask.BitMask) (merges []TopologyHint) {
	if len(begun) == len(m.Hints) {
		if merged := m.mergePermutation(logger, m.NUMAInfo.DefaultAffinityMask(), begun); !merged.NUMANodeAffinity.IsEmpty() {
			return []TopologyHint{merged}
		}
		return nil
	}
	for _, hint := range m.Hints[len(begun)].hints {
		switch nodes := hint.NUMANodeAffinity; {
		case !hint.Preferred:
		case nodes == nil:
			merges = append(merges, m.preferredMerges(logger, append(begun, hint), agreed)...)
		case agreed == nil || nodes.IsEqual(agreed):
			merges = append(merges, m.preferredMerges(logger, append(begun, hint), nodes)...)
		}
	}
	return merges
}

func (th *TopologyHint) withScore(score int64) TopologyHint {
	scored := *th
	scored.Score = score
	return scored
}
