package fence

import (
	"errors"
	"io/fs"
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
)

type phase int

const (
	created phase = iota
	// starting may be running on the CPUs that it was created with, and can't be moved yet.
	starting
	running
)

// Container is one run of a container.
type Container struct {
	key    Key
	id     string
	phase  phase
	kernel *cgroup.Container
	// stored is what the runtime has, if that is known. suspect means that it should be asked again.
	stored  *string
	suspect bool
	// agreed is the CPUs that the runtime last accepted, until it or systemd is sent others.
	agreed string
	// sending is where the update that is under way may put it, and unanswered where those that timed out may.
	sending, unanswered cpumask.Set

	rule exclusive.Rule
	// now is where it runs, and target where it should. cpus is target, if the runtime must have that.
	now, target cpumask.Set
	cpus        string
	untold      bool
	// lent holds the CPUs that it gets back when they are no longer barred. roams means
	// that it has no cpuset but the Fence's, and so gets every CPU.
	lent  cpumask.Set
	roams bool
	// strayed is where something else had put it, if the Fence has moved it back.
	strayed string
	// seenAt is when now was read from its cgroup.
	seenAt time.Time
	// growsSince is when it began to wait for more CPUs.
	growsSince time.Time
	// kept holds the exclusive CPUs that its plugin has taken back, and that it stays on during that wait.
	kept cpumask.Set
}

// parse reads a cpuset, of which an empty one is no limit.
func (c *Container) parse(cpus string) cpumask.Set {
	if cpus == "" {
		return c.rule.Machine
	}
	return cpumask.Parse(cpus)
}

func (c *Container) unknown() bool {
	return c.phase == running && c.kernel == nil && (c.suspect || c.stored == nil && !c.idle())
}

// reach returns every CPU that the container may be on, now or in a moment.
func (c *Container) reach() cpumask.Set {
	if c.phase == created {
		return cpumask.Set{}
	}
	// One with no cgroup gets onto the exclusive CPUs that it was let onto only when the runtime is told.
	return c.now.Union(c.sending, c.unanswered, c.target.Intersection(c.rule.Firm))
}

func (c *Container) told() bool { return !c.untold && c.stored != nil && *c.stored == c.cpus }

func (c *Container) idle() bool { return c.rule.Idle() && c.lent.IsEmpty() }

// home returns where the container would be if no CPU were barred, and its rule named none.
func (c *Container) home() cpumask.Set {
	if c.roams {
		return c.rule.Machine
	}
	return c.now.Union(c.lent).Intersection(c.rule.Machine)
}

func (c *Container) goal() cpumask.Set { return c.rule.Target(c.now, c.home()) }

// look sets now, and reports whether the container is there to be placed.
func (f *Fence) look(c *Container) bool {
	if c.kernel == nil && c.phase == running {
		c.kernel = f.hooks.Find(c.key, c.id)
	}
	if c.kernel != nil {
		cpus, err := c.kernel.CPUs()
		if errors.Is(err, fs.ErrNotExist) {
			// It has exited.
			c.now, c.target, c.sending, c.unanswered = cpumask.Set{}, cpumask.Set{}, cpumask.Set{}, cpumask.Set{}
			return false
		}
		c.seenAt = time.Now()
		// Offline CPUs stay in the list on cgroup v2.
		if c.now = cpus.Intersection(c.rule.Machine); err != nil || c.now.IsEmpty() {
			c.now = c.rule.Machine
		}
		return true
	}
	if c.stored == nil {
		c.now, c.target = c.rule.Machine, c.rule.Machine
		f.hooks.Tell(c.key)
		return false
	}
	c.now = c.parse(*c.stored)
	return true
}

// place moves a container to its CPUs, except those of its own that it is not on yet. It reports whether there are such.
func (f *Fence) place(c *Container) (grows bool) {
	if c.rule = f.hooks.Rule(c.key); !c.rule.Keeps() {
		c.lent = cpumask.Set{}
	}
	c.rule.Barred = c.rule.Barred.Union(f.keptFrom(c))
	// CPUs that the Fence has chosen are followed until the runtime has them.
	if c.idle() && (c.cpus == "" || c.phase == running && c.told()) {
		c.now, c.target, c.cpus = c.rule.Machine, c.rule.Machine, ""
		return false
	}
	if !f.look(c) {
		return false
	}
	if !c.now.Equals(c.target) && (c.stored == nil || !c.now.Equals(c.parse(*c.stored))) {
		// Something else has chosen its CPUs.
		c.roams, c.lent = false, cpumask.Set{}
	}
	// An earlier kubelet may have narrowed it, too.
	c.roams = c.rule.Ungranted && (c.roams || c.rule.Machine.IsSubsetOf(c.now.Union(c.rule.Barred)))
	target, more := c.goal(), c.gains()
	if more.IsEmpty() {
		c.growsSince = time.Time{}
	} else if target = target.Difference(more); target.IsEmpty() {
		// It leaves all that it has, and has to be somewhere until the new CPUs are free.
		if target = c.now.Difference(c.rule.Barred); target.IsEmpty() {
			target = c.now
		}
	}
	if c.rule.Keeps() {
		c.lent = c.home().Difference(target)
	}
	f.move(c, target)
	return !more.IsEmpty()
}

// held returns the CPUs that others must stay off for as long as the container is on them.
func (c *Container) held() cpumask.Set { return c.kept.Union(c.rule.Firm) }

// gains returns the exclusive CPUs that a container is yet to be let onto.
func (c *Container) gains() cpumask.Set {
	return c.goal().Intersection(c.rule.Own).Difference(c.now.Union(cpumask.Parse(c.cpus)))
}

func (f *Fence) move(c *Container, target cpumask.Set) {
	there, changed := target.Equals(c.now) || c.kernel != nil && target.Intersection(c.rule.Machine).Equals(c.now), !target.Equals(c.target)
	before := c.cpus
	// It may be there already because an earlier kubelet moved it, and ended before it told the runtime.
	narrowed := c.roams && !c.rule.Barred.IsEmpty()
	if c.target = target; c.rule.Granted || !there || c.cpus != "" || narrowed {
		c.cpus = target.String()
	}
	// What something else has changed is left to the audit, which backs off, unless it trespasses.
	if c.kernel != nil && !there && (changed || !c.now.Intersection(c.rule.Barred).IsEmpty()) {
		// If this fails, the runtime tries too, and its error is reported.
		if err := c.kernel.SetCPUs(target); err == nil {
			if !changed {
				c.strayed = c.now.String()
			}
			c.now = target
		}
		// One that is back before the runtime has heard of its move, as when an owner is replaced, needs no update.
		c.untold = (c.untold || changed) && (c.cpus != c.agreed || !c.now.Equals(target))
	}
	if c.phase == running && (c.cpus != before || changed && c.untold) {
		f.hooks.Tell(c.key)
	}
}
