// Package fence keeps containers off each other's exclusive CPUs.
//
// A runtime takes tens of milliseconds to move one container, and for ever if that
// one's shim is stuck. So the Fence writes each container's CPUs to the kernel
// itself, and its owner tells the runtime afterwards. It also knows where each
// container could be put by a start or an update that is under way, and lets a
// container onto its exclusive CPUs only when no other can be on them.
package fence

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
)

// Patience is how long an owner waits for a container that should leave its CPUs.
const Patience = 5 * time.Second

// LookLasts is how long an owner trusts what was last seen of a cgroup. The hand-over has usually just read them all.
const LookLasts = 500 * time.Millisecond

// Key names a container across its restarts.
type Key struct {
	Pod       types.UID
	Container string
}

// Hooks are how the Fence reaches its owner. They may call Changed, ChangedAll and Remove.
type Hooks struct {
	Rule func(Key) exclusive.Rule
	// Find returns a container's cgroup, or nil.
	Find func(key Key, id string) *cgroup.Container
	// Tell asks that the runtime be told a container's CPUs, or be asked for them.
	Tell func(Key)
	// Crowded reports that an owner has waited for its CPUs for as long as it may.
	Crowded func(owner Key, crowd Crowd)
}

// Fence follows a node's containers.
type Fence struct {
	hooks  Hooks
	wanted monitor.Signal

	// work guards the containers' fields and the next two. It is held across hooks and
	// writes to the kernel, but never across a call to the runtime, and is taken before mu.
	work sync.Mutex
	// growing holds the containers that wait for more CPUs.
	growing sets.Set[*Container]
	// progress is closed and replaced whenever an owner may be able to go on.
	progress chan struct{}

	mu         sync.Mutex
	containers sets.Set[*Container]
	// outdated holds the containers whose rule or cgroup may have changed.
	outdated sets.Set[*Container]
}

// New returns a Fence, which must be Run.
func New(hooks Hooks) *Fence {
	return &Fence{
		hooks: hooks, wanted: monitor.NewSignal(), progress: make(chan struct{}),
		growing: sets.New[*Container](), containers: sets.New[*Container](), outdated: sets.New[*Container](),
	}
}

// Run works until ctx ends.
func (f *Fence) Run(ctx context.Context) { f.wanted.Serve(ctx, func() { f.with(func() {}) }) }

// Created adds a container that was created with these CPUs, and has yet to start.
func (f *Fence) Created(key Key, id, cpus string) *Container {
	return f.add(&Container{key: key, id: id, phase: created, cpus: cpus, stored: &cpus, agreed: cpus, roams: true})
}

// Found adds a container that runs.
func (f *Fence) Found(key Key, id string) *Container {
	return f.add(&Container{key: key, id: id, phase: running})
}

func (f *Fence) add(c *Container) *Container {
	f.mu.Lock()
	f.containers.Insert(c)
	f.mu.Unlock()
	f.Changed(c)
	return c
}

// Remove forgets a container that has ended.
func (f *Fence) Remove(c *Container) {
	f.mu.Lock()
	f.containers.Delete(c)
	f.mu.Unlock()
	f.Changed(c)
}

// Changed says that a container's rule may have changed.
func (f *Fence) Changed(c *Container) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outdated.Insert(c)
	f.wanted.Send()
}

// ChangedAll says that every container's may have.
func (f *Fence) ChangedAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(f.outdated, f.containers)
	f.wanted.Send()
}

// with runs do when every container is where it should be, as far as it can be.
func (f *Fence) with(do func()) {
	f.work.Lock()
	defer f.work.Unlock()
	f.catchUp()
	do()
}

// catchUp moves containers out first, and only then lets others in.
func (f *Fence) catchUp() {
	moved := false
	for outdated := f.takeOutdated(); len(outdated) > 0; outdated = f.takeOutdated() {
		// Owners go first, since they may keep CPUs that the rules give to the rest.
		for c := range outdated {
			if !c.held().IsEmpty() {
				outdated.Delete(c)
				f.settle(c)
			}
		}
		for c := range outdated {
			f.settle(c)
		}
		moved = true
	}
	if !moved {
		return
	}
	f.grow()
	close(f.progress)
	f.progress = make(chan struct{})
}

// settle places a container, and notes whether it has to wait.
func (f *Fence) settle(c *Container) {
	held := c.held()
	if f.growing.Delete(c); f.has(c) && f.place(c) {
		f.growing.Insert(c)
		f.keep(c, held.Intersection(c.target).Difference(c.rule.Own))
	} else {
		f.keep(c, cpumask.Set{})
	}
}

func (f *Fence) takeOutdated() sets.Set[*Container] {
	f.mu.Lock()
	defer f.mu.Unlock()
	outdated := f.outdated
	f.outdated = sets.New[*Container]()
	return outdated
}

func (f *Fence) has(c *Container) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.containers.Has(c)
}

// Starting is called just before the runtime is asked to start a container. If its CPUs are outdated, it needs
// a Send and another call. It must not start either if a rival has got onto its exclusive CPUs since Await.
func (f *Fence) Starting(c *Container) (outdated bool, crowd Crowd) {
	f.Changed(c)
	f.with(func() {
		crowd, _ = f.crowdOn(c.rule.Own.Intersection(c.now), c.key)
		if outdated = c.cpus != *c.stored; !outdated && !crowd.Rival {
			c.phase = starting
		}
	})
	return outdated, crowd
}

// Started is called when the runtime has answered that, whatever it said.
func (f *Fence) Started(c *Container) {
	f.update(c, func() { c.phase = running })
}

// Stored takes the CPUs that the runtime has for a container.
func (f *Fence) Stored(c *Container, cpus string) {
	f.update(c, func() { c.stored, c.agreed, c.suspect = &cpus, "", false })
}

// Status returns what the runtime should be told of a container, or asked.
func (f *Fence) Status(c *Container) (status Status) {
	f.with(func() {
		status = Status{CPUs: c.cpus, Untold: c.untold, InPlace: c.untold && c.reach().Equals(c.target), Unknown: c.unknown()}
	})
	return status
}

// Status is a container's standing with the runtime.
type Status struct {
	// CPUs is what the runtime should have, or "" if that does not matter.
	CPUs string
	// Untold means that the kernel has them from the Fence, and so says nothing about the runtime.
	Untold bool
	// InPlace means that, besides, it can be on no others, so that no owner waits for the runtime to be told.
	InPlace bool
	// Unknown means that there is no cgroup to look at, and the Fence needs Stored or Remove.
	Unknown bool
}

// Strayed returns, once, the CPUs on which the Fence has found a container that should not have been on them.
func (f *Fence) Strayed(c *Container) (cpus string) {
	f.with(func() { cpus, c.strayed = c.strayed, "" })
	return cpus
}

// Send runs an update of a container in the runtime, which writes the CPUs that it is passed or else
// its stored ones. If it times out, they count as the container's until a later one is answered.
func (f *Fence) Send(c *Container, send func(cpus string) error) (err error) {
	f.Write(c, func(cpus string) {
		err = send(cpus)
		f.work.Lock()
		defer f.work.Unlock()
		if status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) {
			c.unanswered = c.unanswered.Union(c.sending)
		} else {
			c.unanswered = cpumask.Set{}
		}
		if err == nil && cpus != "" {
			c.stored, c.agreed, c.untold = &cpus, cpus, c.untold && c.cpus != cpus
		}
	})
	return err
}

// Write runs a call by which something else may write a container's CPUs. Those that
// it is passed count as the container's until it returns.
func (f *Fence) Write(c *Container, write func(cpus string)) {
	var cpus string
	f.with(func() {
		if cpus, c.sending = c.cpus, c.parse(c.cpus); cpus != c.agreed {
			c.agreed = ""
		}
	})
	write(cpus)
	f.update(c, func() { c.sending = cpumask.Set{} })
	// What the call left is no drift.
	f.Strayed(c)
}

func (f *Fence) update(c *Container, change func()) {
	f.work.Lock()
	defer f.work.Unlock()
	change()
	f.Changed(c)
	f.catchUp()
}
