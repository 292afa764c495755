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
	"fmt"
	"slices"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/numa"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
)

// PolicyNumeric picks one hint for each resource instead of one for the container.
const PolicyNumeric string = "numeric"

// NumericPolicy is the Policy named PolicyNumeric.
type NumericPolicy struct {
	// Aligned lists the resources that must get the same NUMA nodes. It must be
	// set before any pod is admitted.
	Aligned []string
}

// Name implements Policy.
func (p *NumericPolicy) Name() string { return PolicyNumeric }

// Merge returns the mask of the aligned resources. The resource manager derives
// each plugin's own hint from it.
func (p *NumericPolicy) Merge(_ klog.Logger, providersHints []map[string][]TopologyHint) (TopologyHint, bool) {
	hints, aligned := map[string][]numa.Hint{}, slices.Clone(p.Aligned)
	for i, provider := range providersHints {
		for resource, list := range provider {
			// The CPU manager and a resource plugin can both speak of cpu.
			name := resource
			if hints[name] != nil {
				name = fmt.Sprintf("%s (provider %d)", resource, i)
				if slices.Contains(aligned, resource) {
					aligned = append(aligned, name)
				}
			}
			hints[name] = plainHints(list)
		}
	}
	choice, admit := numa.Numeric(hints, aligned)
	return HintFromPlain(choice.Aligned), admit
}

// mergeCandidates returns one list of hints with the same best merge as these lists,
// if scores do not count. Walking that list costs little, whereas walking every
// permutation multiplies the work with each resource, and each plugin adds one.
func (m HintMerger) mergeCandidates(lists [][]TopologyHint) []TopologyHint {
	plain := make([][]numa.Hint, len(lists))
	for i, list := range lists {
		plain[i] = plainHints(list)
	}
	return HintsFromPlain(numa.MergeCandidates(plain, numa.MaskOf(m.NUMAInfo.Nodes...)))
}

// Plain converts a hint to the resource manager's form.
func (th *TopologyHint) Plain() numa.Hint {
	hint := numa.Hint{Preferred: th.Preferred}
	if th.NUMANodeAffinity != nil {
		hint.Mask = numa.MaskOf(th.NUMANodeAffinity.GetBits()...)
	}
	return hint
}

func plainHints(list []TopologyHint) []numa.Hint {
	if list == nil {
		return nil
	}
	hints := make([]numa.Hint, 0, len(list))
	for _, hint := range list {
		// An empty mask can win no merge, but a zero one would mean any nodes.
		if hint.NUMANodeAffinity == nil || !hint.NUMANodeAffinity.IsEmpty() {
			hints = append(hints, hint.Plain())
		}
	}
	return hints
}

// HintFromPlain converts a hint from the resource manager's form.
func HintFromPlain(hint numa.Hint) TopologyHint {
	if hint.Mask == 0 {
		return TopologyHint{Preferred: hint.Preferred}
	}
	// It fails only for a node that a numa.Mask cannot hold either.
	mask, _ := bitmask.NewBitMask(hint.Mask.Nodes()...)
	return (&TopologyHint{NUMANodeAffinity: mask, Preferred: hint.Preferred}).withScore(hint.Score)
}

// HintsFromPlain converts a list, keeping a nil one apart from an empty one.
func HintsFromPlain(list []numa.Hint) []TopologyHint {
	if list == nil {
		return nil
	}
	hints := make([]TopologyHint, len(list))
	for i, hint := range list {
		hints[i] = HintFromPlain(hint)
	}
	return hints
}
