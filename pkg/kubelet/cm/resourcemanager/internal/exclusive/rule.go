package exclusive

import "github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"

// Rule decides where one container runs.
type Rule struct {
	// Own is its exclusive CPUs. Firm is those of them that it keeps even if a plugin gives them to another.
	Own, Firm cpumask.Set
	// Barred is what it must stay off.
	Barred cpumask.Set
	// Granted means that its CPUs come from a grant, which the runtime must know even if it changes nothing.
	Granted bool
	// Ungranted means that no plugin has given it any.
	Ungranted bool
	// Machine is what it can run on with no cpuset.
	Machine cpumask.Set

	// wanted is empty if it is to keep what it has.
	wanted cpumask.Set
	// stated is the part of Barred that it must leave even if it has nothing else, and spare where it then goes.
	stated, spare cpumask.Set
	// noWider means that any CPU which it lacks may be another's.
	noWider bool
}

// Idle reports whether the container is left as it is, wherever that is.
func (r Rule) Idle() bool { return r.wanted.IsEmpty() && r.Barred.IsEmpty() && r.Own.IsEmpty() }

// Keeps reports whether the container stays on the CPUs that it has, but for those that are barred.
func (r Rule) Keeps() bool { return r.wanted.IsEmpty() }

// Target returns the CPUs for a container that is on these now, and would be on home if none were barred.
func (r Rule) Target(now, home cpumask.Set) cpumask.Set {
	wanted := firstOf(r.wanted, home)
	// An owner that must leave all that it has was on its way to its own when the kubelet restarted.
	target := firstOf(wanted.Difference(r.Barred), wanted.Difference(r.stated), r.Firm, r.spare, wanted)
	if r.noWider {
		return firstOf(target.Intersection(now), target)
	}
	return target
}

// Birth returns the cpuset to create the container with, or "" if it needs none.
func (r Rule) Birth() string {
	if r.Idle() {
		return ""
	}
	if target := r.Target(r.Machine, r.Machine); r.Granted || !target.Equals(r.Machine) {
		return target.String()
	}
	return ""
}

func firstOf(sets ...cpumask.Set) cpumask.Set {
	for _, set := range sets {
		if !set.IsEmpty() {
			return set
		}
	}
	return cpumask.Set{}
}
