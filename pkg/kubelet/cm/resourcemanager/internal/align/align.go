// Package align chooses the NUMA nodes for one round of plugins' hints.
//
// During admission the topology manager merges the hints, so that devices and the
// kubelet's own managers have their say. Afterwards they have had it, in the
// container's saved affinity, and the hints are merged with that.
package align

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// The topology manager's names that the manager has to tell apart.
const (
	PolicyNone       = "none"
	PolicyNumeric    = "numeric"
	PolicySingleNode = "single-numa-node"
	ScopePod         = "pod"

	policyBestEffort = "best-effort"
	policyRestricted = "restricted"
)

// PluginsProvider is the name of the manager among the topology manager's providers.
const PluginsProvider = "resource plugin"

// Merge merges hints, by resource, under one policy.
type Merge = func(hints map[string][]numa.Hint) (affinity numa.Hint, admit bool)

// savedAffinityName stands for a container's saved affinity in a merge. No resource can have it.
const savedAffinityName = "(affinity)"

// Topology is the machine, and how the topology manager is configured.
type Topology struct {
	Nodes          numa.Mask
	Machine        *machine.Follower
	Policy, Scope  string
	NumericAligned []string
	// Scored means that Merge reads the hints' scores.
	Scored bool
	Merge  Merge
	// Under returns the Merge of a policy that a pod asks for. It may be nil.
	Under func(policy string) (Merge, error)
}

// Verdict is the topology manager's.
type Verdict struct {
	Affinity numa.Hint
	Admit    bool
}

// Round is what is to be aligned.
type Round struct {
	// Container is empty for the whole pod.
	Container string
	// Hints holds those of each plugin that has a preference.
	Hints map[string][]numa.Hint
	// Verdict is set if the topology manager has merged them.
	Verdict *Verdict
	Saved   numa.Hint
	Near    Near
	// Started means that the pod has run, and Regrant that it asks for no more than it had.
	Started, Regrant bool
}

// Alignment is the outcome of a Round.
type Alignment struct {
	// Affinity has a zero mask if any nodes will do.
	Affinity numa.Hint
	// Swayed is as in Choice.
	Swayed bool
	hints  map[string]numa.Hint
}

// HintFor returns what a plugin is told in Allocate: no nodes, if it had no preference.
func (a Alignment) HintFor(resource string) numa.Hint {
	if hint, found := a.hints[resource]; found {
		return hint
	}
	return numa.Hint{Preferred: a.Affinity.Preferred}
}

// Align chooses, or says why the policy accepts no choice.
func (t Topology) Align(r Round) (Alignment, error) {
	if len(r.Hints) == 0 {
		return Alignment{Affinity: numa.Hint{Preferred: true}}, nil
	}
	if choice := t.choose(r); choice.Admit {
		if hints, ok := t.hintsWithin(choice.Affinity, r.Hints); ok {
			return Alignment{t.Narrow(choice.Affinity), choice.Swayed, hints}, nil
		}
	}
	return Alignment{}, t.errUnaligned(r)
}

// Offers returns the round's hints, with the saved affinity among them.
func (r Round) Offers() []numa.Offer {
	offers := r.pluginOffers()
	if r.Saved.Mask != 0 {
		offers = append(offers, numa.Offer{Provider: "earlier placement", Hints: []numa.Hint{r.Saved}})
	}
	return offers
}

func (r Round) pluginOffers() (offers []numa.Offer) {
	for _, resource := range slices.Sorted(maps.Keys(r.Hints)) {
		offers = append(offers, numa.Offer{Provider: PluginsProvider, Resource: resource, Hints: r.Hints[resource]})
	}
	return offers
}

// Subject names a container, or with no name the whole pod.
func Subject(container string) string {
	if container == "" {
		return "the pod"
	}
	return fmt.Sprintf("container %q", container)
}

func (t Topology) choose(r Round) Choice {
	if r.Verdict != nil {
		return Choice{Verdict: *r.Verdict}
	}
	// What a container already has is not moved for its devices.
	if r.Saved.Mask != 0 || r.Regrant {
		r.Near = Near{}
	}
	return r.Near.Choose(r.Offers(), func(keep func(numa.Mask) bool) (numa.Hint, bool) {
		thin := r
		thin.Hints = thinned(r.Hints, keep)
		return t.merge(thin)
	})
}

func (t Topology) merge(r Round) (affinity numa.Hint, admit bool) {
	switch {
	case t.Policy == PolicyNumeric:
		choice, ok := numa.NumericWithin(r.Saved.Mask, r.Hints, t.NumericAligned)
		return choice.Aligned, ok
	case r.Saved.Mask == 0:
		if affinity, admit = t.Merge(r.Hints); !admit && r.Regrant && allFit(r.pluginOffers(), t.Nodes) {
			return numa.Hint{Mask: t.Nodes}, true
		}
		return affinity, admit
	// The policy was satisfied when the pod got its nodes. Part of it, or a
	// smaller size, may now prefer fewer, which is no reason to refuse it.
	case (r.Started || r.Regrant) && allFit(r.pluginOffers(), r.Saved.Mask):
		return r.Saved, true
	}
	pinned := maps.Clone(r.Hints)
	pinned[savedAffinityName] = []numa.Hint{r.Saved}
	return t.Merge(pinned)
}

// hintsWithin derives each plugin's own hint from the merged one.
func (t Topology) hintsWithin(affinity numa.Hint, hints map[string][]numa.Hint) (map[string]numa.Hint, bool) {
	if t.Policy == PolicyNumeric {
		choice, ok := numa.NumericWithin(affinity.Mask, hints, t.NumericAligned)
		return choice.ByResource, ok
	}
	own := map[string]numa.Hint{}
	for resource, list := range hints {
		hint := affinity
		// single-numa-node turns the whole machine into no affinity, but on a
		// one-node machine a plugin that offered that node needs to be given it.
		if hint.Mask == 0 && slices.ContainsFunc(list, func(offered numa.Hint) bool { return offered.Mask == t.Nodes }) {
			hint.Mask = t.Nodes
		}
		own[resource] = hint
	}
	return own, true
}

// Narrow turns an affinity of all nodes into no preference.
func (t Topology) Narrow(affinity numa.Hint) numa.Hint {
	if affinity.Mask == t.Nodes {
		affinity.Mask = 0
	}
	return affinity
}

func (t Topology) errUnaligned(r Round) error {
	var offers []string
	for _, resource := range slices.Sorted(maps.Keys(r.Hints)) {
		offers = append(offers, describeHints(resource, r.Hints[resource]))
	}
	if r.Saved.Mask != 0 {
		offers = append(offers, fmt.Sprintf("it is already bound to NUMA nodes {%s}", r.Saved.Mask))
	}
	if r.Near.Nodes != 0 && r.Near.binding() {
		offers = append(offers, fmt.Sprintf("its claimed devices are on NUMA nodes {%s}", r.Near.Nodes))
	}
	return fmt.Errorf("no NUMA placement for %s satisfies topology policy %s: %s", Subject(r.Container), t.Policy, strings.Join(offers, "; "))
}

func describeHints(resource string, hints []numa.Hint) string {
	if len(hints) == 0 {
		return fmt.Sprintf("resource plugin %q has room on no NUMA node", resource)
	}
	return fmt.Sprintf("resource plugin %q offers NUMA nodes %s", resource, ListHints(hints))
}

// ListHints writes the first few hints for a message.
func ListHints(hints []numa.Hint) string {
	const shown = 8
	var offered []string
	for _, hint := range hints[:min(len(hints), shown)] {
		text := fmt.Sprintf("{%s}", hint.Mask.OrAny())
		if !hint.Preferred {
			text += " (not preferred)"
		}
		offered = append(offered, text)
	}
	if len(hints) > shown {
		offered = append(offered, fmt.Sprintf("%d more", len(hints)-shown))
	}
	return strings.Join(offered, ", ")
}
