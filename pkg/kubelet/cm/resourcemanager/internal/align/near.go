package align

import (
	"fmt"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Near draws a container to the NUMA nodes of its claimed devices.
//
// Such devices offer no hints of their own, since the topology manager prefers only
// equal masks, and so would refuse two CPUs beside GPUs on two nodes. They thin out
// the other providers' hints instead.
type Near struct {
	Nodes numa.Mask
	// policy is the one that the pod asks for. The node's own never makes devices binding.
	policy string
}

// Binds reports whether a pod is refused if it cannot be beside its devices.
func Binds(w *record.Wishes) bool { return Near{policy: w.Policy}.binding() }

// Near returns what draws one of a pod's containers, or with no name the whole pod.
func (t Topology) Near(w *record.Wishes, container string) Near {
	if t.Scope == ScopePod {
		container = ""
	}
	if w.Yielded() {
		return Near{}
	}
	return Near{Nodes: w.DeviceNodes(container), policy: w.Policy}
}

func (n Near) binding() bool { return stricter(n.policy, policyBestEffort) }

// Split reports whether the devices are on more NUMA nodes than the pod's policy allows.
func (n Near) Split() bool { return n.policy == PolicySingleNode && n.Nodes.Count() > 1 }

// Beside reports whether a placement has no node without a device, or else has every device's.
func (n Near) Beside(nodes numa.Mask) bool { return n.Nodes.Contains(nodes) || nodes.Contains(n.Nodes) }

// Check complains of a placement that was chosen before the devices were found.
func (n Near) Check(nodes numa.Mask) error {
	if n.binding() && (n.Split() || !n.Beside(nodes)) {
		return fmt.Errorf("its claimed devices are on NUMA nodes {%s}, and its other resources on {%s}, which topology policy %s does not allow", n.Nodes, nodes.OrAny(), n.policy)
	}
	return nil
}

// Choice is the outcome of a merge.
type Choice struct {
	Verdict
	// Swayed means that a mere preference for the devices' nodes has changed it.
	Swayed bool
}

// Choose merges offers, beside the devices if that makes the result no worse.
func (n Near) Choose(offers []numa.Offer, merge func(keep func(numa.Mask) bool) (numa.Hint, bool)) Choice {
	usual, admit := merge(nil)
	if !admit || n.Split() || n.Beside(usual.Mask) {
		return Choice{Verdict: Verdict{usual, admit && !n.Split()}}
	}
	// A merge that is not preferred is an intersection, in which a resource may not fit.
	near, admit := merge(n.Beside)
	if admit && n.Beside(near.Mask) && (near.Preferred || !usual.Preferred && allFit(offers, near.Mask)) {
		return Choice{Verdict{near, true}, !n.binding()}
	}
	return Choice{Verdict: Verdict{usual, !n.binding()}}
}

func allFit(offers []numa.Offer, nodes numa.Mask) bool {
	return !slices.ContainsFunc(offers, func(offer numa.Offer) bool { return !fitsWithin(offer.Hints, nodes) })
}

func fitsWithin(hints []numa.Hint, nodes numa.Mask) bool {
	return slices.ContainsFunc(hints, func(hint numa.Hint) bool { return nodes.Contains(hint.Mask) })
}

// thinned returns the hints whose nodes keep accepts, or all if keep is nil.
func thinned(hints map[string][]numa.Hint, keep func(numa.Mask) bool) map[string][]numa.Hint {
	if keep == nil {
		return hints
	}
	kept := map[string][]numa.Hint{}
	for resource, list := range hints {
		kept[resource] = slices.DeleteFunc(slices.Clone(list), func(hint numa.Hint) bool { return !keep(hint.Mask) })
	}
	return kept
}
