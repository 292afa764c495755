package fence

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
)

// waitingForEachOther returns the containers that can only grow together, as when two trade places.
func (f *Fence) waitingForEachOther() sets.Set[*Container] {
	circle := f.growing.Clone()
	for len(circle) > 0 {
		unblocked, awaited := sets.New[*Container](), sets.New[*Container]()
		for c := range circle {
			gains := c.gains()
			_, members := f.crowdOn(gains, c.key)
			if !slices.ContainsFunc(members, func(member *Container) bool { return f.blocks(member, c, gains, circle) }) {
				unblocked.Insert(c)
				awaited.Insert(members...)
			}
		}
		// One that nobody waits for can follow afterwards, if its CPUs are free then.
		if needed := unblocked.Intersection(awaited); len(needed) < len(circle) {
			circle = needed
		} else if c := contender(circle); c != nil {
			circle.Delete(c)
		} else {
			break
		}
	}
	return circle
}

// blocks reports whether a member of the crowd on a container's gains would keep it waiting even if the whole circle moved.
func (f *Fence) blocks(member, c *Container, gains cpumask.Set, circle sets.Set[*Container]) bool {
	if !circle.Has(member) {
		return time.Since(c.growsSince) < Patience || f.rivals(member, gains, c.key)
	}
	return !member.goal().Union(member.sending, member.unanswered).Intersection(gains).IsEmpty()
}

// contender returns a container that would gain a CPU which is exclusive to another pod in the circle too, or nil.
func contender(circle sets.Set[*Container]) *Container {
	for c := range circle {
		gains := c.gains()
		for other := range circle {
			if other.key.Pod != c.key.Pod && !gains.Intersection(other.rule.Firm).IsEmpty() {
				return c
			}
		}
	}
	return nil
}
