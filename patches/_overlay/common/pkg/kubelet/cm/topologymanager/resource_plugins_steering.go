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
	"maps"
	"slices"

	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/numa"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// Policies holds the node's policy, and those that a pod can ask for.
type Policies struct {
	byName map[string]Policy
	// err is why there are no others. Under the policy none, nothing has checked the machine or the options.
	err error
}

// NewPolicies takes the node's policy and options, and a function that calls NewNUMAInfo for this machine.
func NewPolicies(logger klog.Logger, own Policy, options map[string]string, machine func(PolicyOptions) (*NUMAInfo, error)) Policies {
	p := Policies{byName: map[string]Policy{}}
	p.err = p.addStandard(logger, options, machine)
	p.byName[own.Name()] = own
	return p
}

func (p Policies) addStandard(logger klog.Logger, options map[string]string, machine func(PolicyOptions) (*NUMAInfo, error)) error {
	opts, err := NewPolicyOptions(logger, options)
	if err != nil {
		return fmt.Errorf("this node's topologyManagerPolicyOptions: %w", err)
	}
	info, err := machine(opts)
	if err != nil {
		return err
	}
	if len(info.Nodes) > opts.MaxAllowableNUMANodes {
		return fmt.Errorf("this node has %d NUMA nodes, and its topology manager's %s is %d", len(info.Nodes), MaxAllowableNUMANodes, opts.MaxAllowableNUMANodes)
	}
	for _, policy := range []Policy{NewBestEffortPolicy(info, opts), NewRestrictedPolicy(info, opts), NewSingleNumaNodePolicy(info, opts)} {
		p.byName[policy.Name()] = policy
	}
	return nil
}

// Get returns a policy, or why the node cannot give it.
func (p Policies) Get(name string) (Policy, error) {
	if policy, found := p.byName[name]; found {
		return policy, nil
	}
	return nil, p.err
}

// Steering is what takes a Manager's merges over.
type Steering struct {
	Policies Policies
	// Scope is the configured one, which the policy none has ignored.
	Scope string
	// ProviderName names a provider for operators.
	ProviderName func(HintProvider) string
	// Merge decides each merge. It names only policies that Policies has.
	Merge func([]numa.Offer, numa.Merger) (numa.Hint, bool)
}

// Steer puts the steering in the place of a Manager's policy. It must come after the last
// AddHintProvider, and before any admission. Under the policy none the Manager then merges
// too, so Steer returns a handler that admits as it did before. Otherwise it returns nil.
func (s Steering) Steer(m Manager) (unaligned lifecycle.PodAdmitHandler) {
	impl := m.(*manager)
	before, own := stateOf(impl.scope), impl.GetPolicy()
	if own.Name() == PolicyNone {
		unaligned = &manager{scope: impl.scope}
		if impl.scope = NewContainerScope(own); s.Scope != impl.scope.Name() {
			impl.scope = NewPodScope(own)
		}
	}
	state := stateOf(impl.scope)
	state.name, state.hintProviders = before.name, before.hintProviders
	state.policy = steeredPolicy{own, s, before.hintProviders}
	return unaligned
}

func (s *scope) state() *scope { return s }

func stateOf(s Scope) *scope { return s.(interface{ state() *scope }).state() }

// steeredPolicy is the node's policy in all but its merges.
type steeredPolicy struct {
	Policy
	steering  Steering
	providers []HintProvider
}

func (p steeredPolicy) Merge(logger klog.Logger, providersHints []map[string][]TopologyHint) (TopologyHint, bool) {
	var offers []numa.Offer
	for i, hints := range providersHints {
		for _, resource := range slices.Sorted(maps.Keys(hints)) {
			if hints[resource] != nil {
				offers = append(offers, numa.Offer{Provider: p.steering.ProviderName(p.providers[i]), Resource: resource, Hints: plainHints(hints[resource])})
			}
		}
	}
	// A plain hint has no room for all that a release may put in the result.
	results := map[numa.Hint]TopologyHint{}
	affinity, admit := p.steering.Merge(offers, func(policy string, keep func(numa.Mask) bool) (numa.Hint, bool) {
		result, admit := p.steering.Policies.byName[policy].Merge(logger, thinned(providersHints, keep))
		results[result.Plain()] = result
		return result.Plain(), admit
	})
	return results[affinity], admit
}

// thinned returns the hints whose nodes keep accepts, or all if keep is nil.
func thinned(providersHints []map[string][]TopologyHint, keep func(numa.Mask) bool) []map[string][]TopologyHint {
	if keep == nil {
		return providersHints
	}
	kept := make([]map[string][]TopologyHint, len(providersHints))
	for i, hints := range providersHints {
		kept[i] = map[string][]TopologyHint{}
		for resource, list := range hints {
			// Both calls keep a nil list apart from an empty one.
			kept[i][resource] = slices.DeleteFunc(slices.Clone(list), func(hint TopologyHint) bool { return !keep(hint.Plain().Mask) })
		}
	}
	return kept
}
