package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Nodes names a set of NUMA nodes.
func Nodes(nodes numa.Mask) string {
	switch nodes.Count() {
	case 0:
		return "any NUMA node"
	case 1:
		return "NUMA node " + nodes.String()
	}
	return "NUMA nodes " + nodes.String()
}

// Sentence makes one of a clause that begins with a word of ours.
func Sentence(clause string) string {
	return strings.ToUpper(clause[:1]) + strings.TrimSuffix(clause[1:], ".") + "."
}

// String says what was decided and why, as a clause.
func (e Entry) String() string {
	if !e.Admit {
		return fmt.Sprintf("%s has no placement under topology policy %s, because %s", align.Subject(e.Container), e.Policy, e.Why)
	}
	return fmt.Sprintf("%s is on %s under topology policy %s, %s", align.Subject(e.Container), Nodes(e.Affinity.Mask), e.Policy, e.Why)
}

// why expects each offer's best hints first.
func (m Merge) why() string {
	if !m.Admit {
		return m.whyRefused()
	}
	all, devices := m.names(func(numa.Offer) bool { return true }), Nodes(m.Near.Nodes)
	switch {
	case len(m.Offers) == 0:
		return "as it asks for nothing that could be put beside its claimed devices on " + devices
	case m.Near.Nodes != 0 && m.Near.Beside(m.Affinity.Mask):
		return "beside its claimed devices on " + devices
	case m.Near.Nodes != 0:
		lacking := m.names(func(o numa.Offer) bool { return !slices.ContainsFunc(m.acceptable(o), m.beside) })
		if lacking == "" {
			return fmt.Sprintf("away from its claimed devices on %s, where %s do not fit together", devices, all)
		}
		return fmt.Sprintf("away from its claimed devices on %s, where there is no room for %s", devices, lacking)
	case !m.Affinity.Preferred:
		return "as the nearest thing to a placement that suits " + all
	}
	return "the best placement that suits " + all
}

func (m Merge) whyRefused() string {
	if m.Near.Split() {
		return "its claimed devices are on " + Nodes(m.Near.Nodes)
	}
	for _, offer := range m.Offers {
		switch {
		case len(offer.Hints) == 0:
			return "no NUMA node has room for " + name(offer)
		case len(m.acceptable(offer)) > 0:
		case offer.Hints[0].Preferred:
			return fmt.Sprintf("%s is too large for one NUMA node", name(offer))
		default:
			return fmt.Sprintf("what is free of %s is scattered: it fits on no fewer than %s", name(offer), Nodes(offer.Hints[0].Mask))
		}
	}
	var places []string
	for _, offer := range m.Offers {
		places = append(places, fmt.Sprintf("%s fits on %s", name(offer), align.ListHints(m.acceptable(offer))))
	}
	if m.Near.Nodes != 0 {
		places = append(places, fmt.Sprintf("its claimed devices are on {%s}", m.Near.Nodes))
	}
	return "no set of NUMA nodes suits all that it needs: " + strings.Join(places, "; ")
}

// acceptable returns the hints of an offer that the policy could be satisfied with.
func (m Merge) acceptable(offer numa.Offer) []numa.Hint {
	return slices.DeleteFunc(slices.Clone(offer.Hints), func(hint numa.Hint) bool {
		return !hint.Preferred && m.Policy != align.PolicyNumeric || m.Policy == align.PolicySingleNode && hint.Mask.Count() > 1
	})
}

func (m Merge) beside(hint numa.Hint) bool { return m.Near.Beside(hint.Mask) }

func (m Merge) names(include func(numa.Offer) bool) string {
	var names []string
	for _, offer := range m.Offers {
		if include(offer) {
			names = append(names, name(offer))
		}
	}
	return strings.Join(names, " and ")
}

func name(offer numa.Offer) string {
	if offer.Resource == "" {
		return "its " + offer.Provider
	}
	return offer.Resource
}
