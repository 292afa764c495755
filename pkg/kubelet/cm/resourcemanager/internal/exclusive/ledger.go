package exclusive

import (
	"maps"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Ledger holds the claims of a node's pods.
type Ledger struct {
	pods map[types.UID]map[string]claim
	// atLeast holds the CPUs that are claimed with each strength or more.
	atLeast [stated + 1]cpumask.Set
	// unaccounted holds the running pods whose claims are not known yet.
	unaccounted sets.Set[types.UID]
}

// NewLedger returns a Ledger with no claims.
func NewLedger() *Ledger {
	return &Ledger{pods: map[types.UID]map[string]claim{}, unaccounted: sets.New[types.UID]()}
}

// Update takes a pod's claims from its record, and reports whether other pods' rules may have changed.
// states says whether a resource's plugin names exclusive CPUs itself.
func (l *Ledger) Update(p *record.Pod, states func(resource string) bool) bool {
	held := len(l.unaccounted) > 0
	if l.unaccounted.Delete(p.UID); p.Unaccounted() {
		l.unaccounted.Insert(p.UID)
	}
	claims := claimsOf(p, states)
	if maps.EqualFunc(claims, l.pods[p.UID], func(a, b claim) bool { return a.strength == b.strength && a.cpus.Equals(b.cpus) }) {
		return held != (len(l.unaccounted) > 0)
	}
	if delete(l.pods, p.UID); len(claims) > 0 {
		l.pods[p.UID] = claims
	}
	for least := range l.atLeast {
		l.atLeast[least] = l.claimed(strength(least), "")
	}
	return true
}

func (l *Ledger) claimed(least strength, except types.UID) cpumask.Set {
	var all []cpumask.Set
	for uid, claims := range l.pods {
		for _, c := range claims {
			if uid != except && c.strength >= least {
				all = append(all, c.cpus)
			}
		}
	}
	return cpumask.Set{}.Union(all...)
}

// Taken returns the CPUs that no plugin may give a pod, because they are another's.
func (l *Ledger) Taken(from types.UID) cpumask.Set { return l.claimed(unheard, from) }

// Own returns a container's exclusive CPUs, and whether they are so even if a plugin gives them to another.
func (l *Ledger) Own(p *record.Pod, container string) (cpus cpumask.Set, firm bool) {
	c := l.pods[p.UID][p.StandIn(container)]
	return c.cpus, c.strength >= unheard
}

// Rule returns what decides a container's CPUs. Only the grants that include accepts are forced on it.
// defaults is the plugins' choice for a container with no grant, if they have one, and machine all that is online.
func (l *Ledger) Rule(p *record.Pod, container string, include func(*record.Grant) bool, defaults, machine cpumask.Set) Rule {
	own, firm := l.Own(p, container)
	r := Rule{Own: own, Machine: machine, noWider: len(l.unaccounted) > 0}
	if firm {
		r.Firm = own
	}
	r.Barred, r.stated = l.atLeast[unheard].Difference(r.Own), l.atLeast[stated].Difference(r.Own)
	r.spare = firstOf(defaults.Difference(l.atLeast[presumed]), machine.Difference(l.atLeast[presumed]))
	r.wanted = cpumask.Parse(p.Values(container, include)[pluginapi.PropertyCpusetCpus])
	if r.wanted.IsEmpty() && firm {
		// A grant can fall into doubt before its owner has got onto the CPUs, which are the only ones kept for it.
		r.wanted = cpumask.Parse(p.Values(container, (*record.Grant).LastWord)[pluginapi.PropertyCpusetCpus])
	}
	r.Granted = !r.wanted.IsEmpty()
	if r.Granted {
		return r
	}
	switch {
	// No word of its plugin's can be put against a presumed claim.
	case p.Values(container, (*record.Grant).InDoubt)[pluginapi.PropertyCpusetCpus] != "":
		r.Barred = l.atLeast[presumed].Difference(r.Own)
	case p.Granted(container).CPUs == "" && r.Own.IsEmpty():
		r.Barred, r.Ungranted = l.atLeast[presumed], true
		// One that was found running may have been pinned by something else.
		if p.Spec() != nil && p.Inherited(container).CPUs == "" {
			r.wanted = defaults
		}
	}
	return r
}
