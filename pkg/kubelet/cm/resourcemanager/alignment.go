package resourcemanager

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// The topology manager's names that the manager has to tell apart.
const (
	policyNone = "none"
	// PolicyNumeric is the topology policy that picks a hint for each resource.
	PolicyNumeric = "numeric"
	scopePod      = "pod"
)

// savedAffinityName stands for a container's saved affinity in a merge. No resource can have it.
const savedAffinityName = "(affinity)"

// alignment is the outcome of one step's hints.
type alignment struct {
	// affinity has a zero mask if any nodes will do.
	affinity numa.Hint
	// constrainedBy lists the plugins that had a preference.
	constrainedBy []string
	hints         map[string]numa.Hint
}

// hintFor returns what a plugin is told in Allocate: no nodes, if it had no preference.
func (al alignment) hintFor(resource string) numa.Hint {
	if hint, found := al.hints[resource]; found {
		return hint
	}
	return numa.Hint{Preferred: al.affinity.Preferred}
}

// align merges a step's hints. During admission the topology manager does
// that, so that devices and the kubelet's own managers have their say.
// Afterwards they have had it, in the container's saved affinity.
func (a *attempt) align(s step, hints map[string][]numa.Hint) (alignment, bool) {
	maps.DeleteFunc(hints, func(_ string, list []numa.Hint) bool { return list == nil })
	chosen := alignment{affinity: numa.Hint{Preferred: true}, constrainedBy: sortedKeys(hints)}
	container := cmp.Or(s.container.Name, request.MainContainer(a.spec))
	verdict, saved := a.consultAdmission(s, hints), a.p.affinity[container]
	if len(hints) == 0 || a.over() {
		return chosen, true
	}
	if a.admission != nil && s.container.BeforeMain {
		saved = a.m.narrow(a.admission.affinity[container])
	}

	var ok bool
	switch {
	case verdict != nil:
		chosen.affinity, ok = verdict.affinity, verdict.admit
	case a.m.config.TopologyPolicy == PolicyNumeric:
		choice, merged := numa.NumericWithin(saved.Mask, hints, a.m.config.Settings.NumericAligned)
		chosen.affinity, ok = choice.Aligned, merged
	case saved.Mask == 0:
		chosen.affinity, ok = a.m.config.Merge(hints)
		if !ok && a.regrants(s) && allFitWithin(hints, a.m.config.NUMANodes) {
			chosen.affinity, ok = numa.Hint{Mask: a.m.config.NUMANodes}, true
		}
	// The policy was satisfied when the pod got its nodes. Part of it, or a
	// smaller size, may now prefer fewer, which is no reason to refuse it.
	case (a.p.ran || a.regrants(s)) && allFitWithin(hints, saved.Mask):
		chosen.affinity, ok = saved, true
	default:
		pinned := maps.Clone(hints)
		pinned[savedAffinityName] = []numa.Hint{saved}
		chosen.affinity, ok = a.m.config.Merge(pinned)
	}
	if ok {
		chosen.hints, ok = a.m.hintsWithin(chosen.affinity, hints)
	}
	if !ok {
		a.fail(failure{resources: chosen.constrainedBy, reason: ReasonUnaligned, err: a.m.errUnaligned(s, hints, saved)}, !a.p.ran || s.container.Type == pluginapi.ContainerType_MAIN)
		chosen.affinity = numa.Hint{}
	}
	chosen.affinity = a.m.narrow(chosen.affinity)
	return chosen, ok
}

// regrants reports whether a step only asks again for what was granted before.
func (a *attempt) regrants(s step) bool {
	return !slices.ContainsFunc(s.needs, func(need request.Need) bool {
		before, found := a.before[slotOf(need)]
		return !found || before.Request < need.Quantity
	})
}

func allFitWithin(hints map[string][]numa.Hint, nodes numa.Mask) bool {
	for _, list := range hints {
		if !slices.ContainsFunc(list, func(hint numa.Hint) bool { return nodes.Contains(hint.Mask) }) {
			return false
		}
	}
	return true
}

// hintsWithin derives each plugin's own hint from the merged one.
func (m *Manager) hintsWithin(affinity numa.Hint, hints map[string][]numa.Hint) (map[string]numa.Hint, bool) {
	if m.config.TopologyPolicy == PolicyNumeric {
		choice, ok := numa.NumericWithin(affinity.Mask, hints, m.config.Settings.NumericAligned)
		return choice.ByResource, ok
	}
	own := map[string]numa.Hint{}
	for resource, list := range hints {
		hint := affinity
		// single-numa-node turns the whole machine into no affinity, but on a
		// one-node machine a plugin that offered that node needs to be given it.
		if hint.Mask == 0 && slices.ContainsFunc(list, func(offered numa.Hint) bool { return offered.Mask == m.config.NUMANodes }) {
			hint.Mask = m.config.NUMANodes
		}
		own[resource] = hint
	}
	return own, true
}

// narrow turns an affinity of all nodes into no preference.
func (m *Manager) narrow(affinity numa.Hint) numa.Hint {
	if affinity.Mask == m.config.NUMANodes {
		affinity.Mask = 0
	}
	return affinity
}

func (m *Manager) errUnaligned(s step, hints map[string][]numa.Hint, saved numa.Hint) error {
	var offers []string
	for _, resource := range sortedKeys(hints) {
		offers = append(offers, describeHints(resource, hints[resource]))
	}
	if saved.Mask != 0 {
		offers = append(offers, fmt.Sprintf("it is already bound to NUMA nodes {%s}", saved.Mask))
	}
	subject := "the pod"
	if !s.wholePod() {
		subject = fmt.Sprintf("container %q", s.container.Name)
	}
	return fmt.Errorf("no NUMA placement for %s satisfies topology policy %s: %s", subject, m.config.TopologyPolicy, strings.Join(offers, "; "))
}

func describeHints(resource string, hints []numa.Hint) string {
	const shown = 8
	if len(hints) == 0 {
		return fmt.Sprintf("resource plugin %q has room on no NUMA node", resource)
	}
	var offered []string
	for _, hint := range hints[:min(len(hints), shown)] {
		text := fmt.Sprintf("{%s}", cmp.Or(hint.Mask.String(), "any"))
		if !hint.Preferred {
			text += " (not preferred)"
		}
		offered = append(offered, text)
	}
	if len(hints) > shown {
		offered = append(offered, fmt.Sprintf("%d more", len(hints)-shown))
	}
	return fmt.Sprintf("resource plugin %q offers NUMA nodes %s", resource, strings.Join(offered, ", "))
}
