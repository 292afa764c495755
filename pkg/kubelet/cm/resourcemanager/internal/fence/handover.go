package fence

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
)

// Crowd is the other containers that can be on an owner's CPUs.
type Crowd struct {
	CPUs       cpumask.Set
	Containers []Key
	// Rival means that the CPUs are exclusive to one of those too, so the owner may not go on however long it waits.
	Rival bool
}

// crowdOn returns who keeps an owner from some CPUs.
func (f *Fence) crowdOn(cpus cpumask.Set, owner Key) (crowd Crowd, members []*Container) {
	if cpus.IsEmpty() {
		return crowd, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.containers {
		on := c.reach().Intersection(cpus)
		if c.key == owner || on.IsEmpty() {
			continue
		}
		// A plugin that names no exclusive CPUs may mean the two to share.
		unwanted := on.Difference(c.goal()).Union(on.Intersection(c.rule.Barred))
		if c.key.Pod == owner.Pod {
			unwanted = unwanted.Difference(c.rule.Own)
		} else {
			unwanted = unwanted.Union(on.Intersection(c.rule.Firm))
		}
		if !unwanted.IsEmpty() {
			crowd.Rival = crowd.Rival || f.rivals(c, cpus, owner)
			crowd.CPUs, crowd.Containers, members = crowd.CPUs.Union(unwanted), append(crowd.Containers, c.key), append(members, c)
		}
	}
	slices.SortFunc(crowd.Containers, func(a, b Key) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Container, b.Container)) })
	return crowd, members
}

// rivals reports whether a member of the crowd on some CPUs has a right to them.
func (f *Fence) rivals(member *Container, cpus cpumask.Set, owner Key) bool {
	firm := member.reach().Intersection(cpus).Intersection(member.rule.Firm)
	// An owner that waits for other CPUs has not given up those that it is on.
	return f.growing.Has(member) || member.key.Pod != owner.Pod && !firm.IsEmpty()
}

// suspect has the runtime asked about containers that may have exited unseen.
func (f *Fence) suspect(containers []*Container) {
	for _, c := range containers {
		if c.kernel == nil {
			c.suspect = true
			f.hooks.Tell(c.key)
		}
	}
}

// grow lets containers onto the CPUs that they gain, if they need wait no longer.
func (f *Fence) grow() {
	for grown := true; grown; {
		grown = false
		for c := range f.growing {
			if crowd, members := f.crowdOn(c.gains(), c.key); len(members) == 0 || f.givesUp(c, crowd, members) {
				f.letIn(c)
				grown = true
			}
		}
		if grown {
			continue
		}
		for c := range f.waitingForEachOther() {
			f.letIn(c)
			grown = true
		}
	}
}

func (f *Fence) letIn(c *Container) {
	f.growing.Delete(c)
	c.growsSince = time.Time{}
	f.move(c, c.goal())
	f.keep(c, cpumask.Set{})
}

func (f *Fence) keep(c *Container, cpus cpumask.Set) {
	if !c.kept.Equals(cpus) {
		c.kept = cpus
		f.ChangedAll()
	}
}

// keptFrom returns the CPUs that other pods' owners have yet to leave. A container waits for its own instead.
func (f *Fence) keptFrom(c *Container) (kept cpumask.Set) {
	for other := range f.growing {
		if other.key.Pod != c.key.Pod {
			kept = kept.Union(other.kept)
		}
	}
	return kept.Difference(c.rule.Own)
}

// givesUp reports whether a container stops waiting for a crowd, and grows in spite of it.
func (f *Fence) givesUp(c *Container, crowd Crowd, members []*Container) bool {
	if c.growsSince.IsZero() {
		c.growsSince = time.Now()
		time.AfterFunc(Patience, func() { f.Changed(c) })
		f.suspect(members)
	}
	if time.Since(c.growsSince) < Patience {
		return false
	}
	f.hooks.Crowded(c.key, crowd)
	return !crowd.Rival
}

// lookAgain finds the containers that something else has moved onto some CPUs, and those on them that have exited.
func (f *Fence) lookAgain(cpus cpumask.Set) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for c := range f.containers {
		if time.Since(c.seenAt) >= LookLasts || !c.reach().Intersection(cpus).IsEmpty() {
			f.outdated.Insert(c)
		}
	}
	f.wanted.Send()
}

// Await waits until no other container can be on the exclusive CPUs of one that is to be
// created, or for Patience. It returns who still can.
func (f *Fence) Await(ctx context.Context, owner Key, rule exclusive.Rule) Crowd {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	f.with(func() { f.lookAgain(rule.Own) })
	for first := true; ; first = false {
		var (
			crowd    Crowd
			members  []*Container
			progress <-chan struct{}
		)
		f.with(func() {
			if crowd, members = f.crowdOn(rule.Own, owner); first {
				f.suspect(members)
			}
			progress = f.progress
		})
		if len(members) == 0 {
			return Crowd{}
		}
		if ctx.Err() != nil {
			f.hooks.Crowded(owner, crowd)
			return crowd
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}
