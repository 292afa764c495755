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
	"math/rand/v2"
	"testing"

	"github.com/go-logr/logr"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/numa"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/wrappertest"
)

// mergeCaseNodes bounds the NUMA node IDs of a mergeCase.
const mergeCaseNodes = 5

// mergeCase is what providers say about one container.
type mergeCase struct {
	machine   *NUMAInfo
	providers []map[string][]TopologyHint
}

// newMergeCase makes a machine with gaps in its nodes' numbers and ties in their distances.
func newMergeCase(random *rand.Rand) mergeCase {
	nodes := numa.Mask(1 + random.IntN(1<<mergeCaseNodes-1))
	c := mergeCase{machine: &NUMAInfo{Nodes: nodes.Nodes(), NUMADistances: NUMADistances{}}}
	for _, node := range c.machine.Nodes {
		for range mergeCaseNodes {
			c.machine.NUMADistances[node] = append(c.machine.NUMADistances[node], []uint64{10, 12, 21}[random.IntN(3)])
		}
	}
	// One resource for each, since a map's order would decide between scores.
	for resource := range random.IntN(5) {
		// Node 0 may be missing from the machine, which the policies tolerate.
		hints := randomPluginHints(random, nodes|numa.MaskOf(0))
		if nodes.Count() <= 3 && random.IntN(2) == 0 {
			hints = randomNativeHints(random, nodes)
		}
		for i := range hints {
			hints[i] = hints[i].withScore(25 * random.Int64N(5))
		}
		c.providers = append(c.providers, map[string][]TopologyHint{fmt.Sprint(resource): hints})
	}
	if random.IntN(2) == 0 {
		c.providers = append(c.providers, nil)
	}
	return c
}

// randomPluginHints returns no preference, no fit, or any few hints.
func randomPluginHints(random *rand.Rand, nodes numa.Mask) []TopologyHint {
	switch random.IntN(16) {
	case 0, 1:
		return nil
	case 2:
		return []TopologyHint{}
	}
	hints := make([]TopologyHint, 1+random.IntN(6))
	for i := range hints {
		mask := numa.Mask(random.Uint64()) & nodes
		if random.IntN(2) == 0 {
			mask = numa.MaskOf(nodes.Nodes()[random.IntN(nodes.Count())])
		}
		hints[i] = HintFromPlain(numa.Hint{Mask: mask, Preferred: random.IntN(2) == 0})
	}
	return hints
}

// randomNativeHints returns every set of nodes with enough free, preferred if
// an empty machine could need no fewer, as the kubelet's own managers do.
func randomNativeHints(random *rand.Rand, nodes numa.Mask) []TopologyHint {
	const perNode = 4
	var free [mergeCaseNodes]int
	for node := range free {
		free[node] = random.IntN(perNode + 1)
	}
	request, hints := 1+random.IntN(2*perNode), []TopologyHint{}
	for mask := numa.Mask(1); mask <= nodes; mask++ {
		available := 0
		for _, node := range mask.Nodes() {
			available += free[node]
		}
		if nodes.Contains(mask) && available >= request {
			hints = append(hints, HintFromPlain(numa.Hint{Mask: mask, Preferred: mask.Count() == (request+perNode-1)/perNode}))
		}
	}
	return hints
}

// decisions returns what each policy makes of the case.
func (c mergeCase) decisions() (decisions []string) {
	for _, newPolicy := range []func(*NUMAInfo, PolicyOptions) Policy{NewBestEffortPolicy, NewRestrictedPolicy, NewSingleNumaNodePolicy} {
		for _, options := range mergeOptions {
			policy := newPolicy(c.machine, options)
			hint, admit := policy.Merge(logr.Discard(), c.providers)
			decisions = append(decisions, fmt.Sprintf("%s, %+v: %v, admit=%t", policy.Name(), options, hint.Plain(), admit))
		}
	}
	return decisions
}

// With the gate off, the merge walks every permutation.
func TestResourcePluginsMergeDecidesAsWithTheGateOff(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	cases, want := make([]mergeCase, 5000), make([][]string, 5000)
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.QoSResourceManager, false)
	for i := range cases {
		cases[i] = newMergeCase(random)
		want[i] = cases[i].decisions()
	}
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.QoSResourceManager, true)
	for i, c := range cases {
		for j, got := range c.decisions() {
			if got != want[i][j] {
				t.Fatalf("%v on %+v:\n got %s\nwant %s", c.providers, c.machine, got, want[i][j])
			}
		}
	}
}

// BenchmarkResourcePluginsMerge merges 255 hints a resource on eight nodes. When the resources
// prefer different widths nothing is preferred, and every intersection is a candidate.
func BenchmarkResourcePluginsMerge(b *testing.B) {
	const nodes = numa.Mask(1<<8 - 1)
	policy := NewBestEffortPolicy(&NUMAInfo{Nodes: nodes.Nodes()}, PolicyOptions{})
	for _, c := range []struct {
		gate, sameWidth bool
		resources       []int
	}{{false, true, []int{2, 3}}, {true, true, []int{2, 3, 4, 8}}, {true, false, []int{2, 3, 4, 8}}} {
		for _, resources := range c.resources {
			provider := map[string][]TopologyHint{}
			for i := range resources {
				name, width := fmt.Sprint(i), 1
				if !c.sameWidth {
					width += i
				}
				for mask := numa.Mask(1); mask <= nodes; mask++ {
					provider[name] = append(provider[name], HintFromPlain(numa.Hint{Mask: mask, Preferred: mask.Count() == width}))
				}
			}
			b.Run(fmt.Sprintf("gate=%t/sameWidth=%t/resources=%d", c.gate, c.sameWidth, resources), func(b *testing.B) {
				featuregatetesting.SetFeatureGateDuringTest(b, utilfeature.DefaultFeatureGate, features.QoSResourceManager, c.gate)
				for b.Loop() {
					policy.Merge(logr.Discard(), []map[string][]TopologyHint{provider})
				}
			})
		}
	}
}

func TestResourcePluginsSteeringKnowsEveryMethod(t *testing.T) {
	wrappertest.Check[Policy, steeredPolicy](t, wrappertest.Methods{Overridden: `Merge`, PassedThrough: `Name UsesHintScores`})
}
