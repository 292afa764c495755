// Package store holds the records of the node's pods and plugins, and makes the
// changes that concern both.
package store

import (
	"cmp"
	"iter"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// Config is the part of the manager's configuration that the Store uses.
type Config struct {
	NamesMap        map[string]string
	FailurePolicies map[string]string
	Reserved        policy.Reserved
	BootID          string
	Topology        align.Topology
	// HasDevices means that there is a device manager.
	HasDevices bool
	Claimed    func(pod *v1.Pod, container string) v1.ResourceList
}

// Hooks are how the parts that build on the Store hear of changes.
type Hooks struct {
	PodChanged      func(*record.Pod)
	SuppliesChanged func()
	// RulesChanged follows a change that may move any container to other CPUs.
	RulesChanged func()
	// RetryNow follows a change that may let waiting pods or deferred resizes through.
	RetryNow func()
}

// Store is the manager's knowledge of the node.
type Store struct {
	// RuntimeListed is set once the runtime has said which pods predate this kubelet process.
	RuntimeListed bool
	// SourcesReady is set once the kubelet's active pods are complete.
	SourcesReady bool

	config     Config
	hooks      Hooks
	mon        *monitor.Monitor
	checkpoint *checkpointer.Checkpointer
	notifier   *notify.Notifier

	pods    map[types.UID]*record.Pod
	plugins map[string]*Plugin
	// ending holds every pod that has a hold which is Ending, and some that had one.
	ending    sets.Set[*record.Pod]
	claims    *exclusive.Ledger
	graceEnds time.Time
}

// New returns a Store that holds what a checkpoint does. It calls no hook before Start.
func New(config Config, hooks Hooks, mon *monitor.Monitor, checkpoint *checkpointer.Checkpointer, notifier *notify.Notifier, stored *state.Checkpoint) *Store {
	s := &Store{config: config, hooks: hooks, mon: mon, checkpoint: checkpoint, notifier: notifier, pods: map[types.UID]*record.Pod{}, plugins: map[string]*Plugin{}, ending: sets.New[*record.Pod](), claims: exclusive.NewLedger()}
	for name := range config.FailurePolicies {
		s.Own(name)
	}
	for name, resource := range stored.Resources {
		pl := s.Own(name)
		pl.Resource, pl.stored = resource, true
		if stored.BootID != config.BootID {
			// A node that has lost its memory would keep even the plugin's own pod from starting.
			pl.Defaults.Mems = ""
		}
	}
	for uid, pod := range stored.Pods {
		p := s.Find(uid)
		p.Restore(pod, stored.Resources, config.Topology.Nodes, stored.BootID != config.BootID)
		for _, resource := range p.Holders() {
			s.Own(resource)
		}
		// A static manager may have been turned on since.
		for slot, g := range p.Grants() {
			pl := s.Own(slot.Resource)
			pl.standingBy = cmp.Or(pl.standingBy, config.Reserved.ForEntries(g.Entries))
		}
		s.claims.Update(p, s.statesExclusive)
		s.noteEnding(p)
	}
	checkpoint.Changed()
	return s
}

// Start begins the time that plugins have to register, and announces those that stand by.
func (s *Store) Start() {
	s.graceEnds = time.Now().Add(policy.RegistrationGrace)
	for _, pl := range s.Plugins() {
		s.standBy(pl, pl.standingBy)
	}
}

// GraceEnds returns when the time that plugins have to register is up.
func (s *Store) GraceEnds() time.Time { return s.graceEnds }

// Checkpoint returns all that is to be stored.
func (s *Store) Checkpoint() *state.Checkpoint {
	checkpoint := &state.Checkpoint{BootID: s.config.BootID, Resources: map[string]state.Resource{}, Pods: map[types.UID]state.Pod{}}
	for name, pl := range s.plugins {
		if pl.stored {
			checkpoint.Resources[name] = pl.Resource
		}
	}
	for uid, p := range s.pods {
		if stored, found := p.Stored(); found {
			checkpoint.Pods[uid] = stored
		}
	}
	return checkpoint
}

// Pod returns a pod's record, or nil.
func (s *Store) Pod(uid types.UID) *record.Pod { return s.pods[uid] }

// Pods yields every record.
func (s *Store) Pods() iter.Seq[*record.Pod] { return maps.Values(s.pods) }

// Find returns a pod's record, which it makes if need be.
func (s *Store) Find(uid types.UID) *record.Pod {
	if s.pods[uid] == nil {
		s.pods[uid] = record.NewPod(uid, s.mon.Tick())
	}
	return s.pods[uid]
}

// Admit makes the manager responsible for a pod that has come at least this far, or gives it a new spec.
func (s *Store) Admit(spec *v1.Pod, progress record.Progress) *record.Pod {
	p := s.Find(spec.UID)
	p.Admit(spec, s.Rules(), s.mon.Tick())
	p.Advance(progress)
	s.Changed(p)
	return p
}

// End releases all that a pod holds.
func (s *Store) End(p *record.Pod) {
	p.End(s.checkpoint.Changed())
	s.notifier.Forget(p.UID)
	s.Changed(p)
}

// StartAfresh has a plugin release a running pod, and then grant it again before any new pod.
// The protocol has no other way to take something back.
func (s *Store) StartAfresh(p *record.Pod, pl *Plugin) {
	p.StartAfresh(pl.Name, s.checkpoint.Changed())
	pl.restoringSince = time.Now()
	s.noteEnding(p)
}

// ReleaseUnused makes sure that a waiting pod holds nothing. RemovePod takes all
// of a pod's containers, so one that has run keeps what it may have.
func (s *Store) ReleaseUnused(p *record.Pod) {
	if !p.InAttempt() && !s.MayHaveRun(p) && p.ReleaseUnused() {
		s.checkpoint.Changed()
		s.noteEnding(p)
	}
}

// Changed must follow a change to a record. It updates all that is derived from it.
func (s *Store) Changed(p *record.Pod) {
	if s.pods[p.UID] != p {
		return
	}
	p.DropIntents()
	s.noteEnding(p)
	if p.Gone() {
		delete(s.pods, p.UID)
		s.notifier.Forget(p.UID)
	}
	if s.claims.Update(p, s.statesExclusive) {
		s.hooks.RulesChanged()
	}
	s.hooks.PodChanged(p)
}

// Rules says which requests go to which plugins.
func (s *Store) Rules() request.Rules {
	rules := request.Rules{NamesMap: s.config.NamesMap, Claimed: s.config.Claimed, Owned: map[string]request.Plugin{}}
	for name, pl := range s.plugins {
		if pl.standingBy == "" {
			rules.Owned[name] = request.Plugin{
				AllContainers: pl.Options.AllContainers, SeesLimits: pl.Options.PodRequests, SeesDaemonSets: pl.Options.DaemonSets, Associated: pl.AssociatedDevices,
			}
		}
	}
	return rules
}

// FailurePolicy returns a resource's failure policy.
func (s *Store) FailurePolicy(resource string) policy.FailurePolicy {
	return cmp.Or(policy.FailurePolicy(s.config.FailurePolicies[resource]), policy.Wait)
}

// MayHaveRun errs on the side of keeping a pod and what it holds.
func (s *Store) MayHaveRun(p *record.Pod) bool { return p.Reached(record.Started) || !s.RuntimeListed }

// Facts returns how a pod that has a spec stands with a resource's plugin.
func (s *Store) Facts(p *record.Pod, resource string) policy.Facts {
	f := policy.Facts{
		Resource:  resource,
		Treatment: policy.Treat(p.Spec(), p.Needs(), resource, s.FailurePolicy(resource)),
		Static:    policy.IsStatic(p.Spec()),
		Started:   p.Reached(record.Started),
		New:       !p.Reached(record.Readmitted) && s.RuntimeListed,
		Down:      true,
		Failure:   p.Failures[resource],
	}
	if pl := s.plugins[resource]; pl != nil {
		f.Down, f.Slow, f.PreStart = pl.endpoint == nil, pl.Slow(), pl.Options.PreStart
		f.Registering = pl.phase == Unregistered && time.Now().Before(s.graceEnds)
	}
	return f
}

// Circumstances returns those of a failure in a pod's attempt, which began at a tick.
func (s *Store) Circumstances(p *record.Pod, f *record.Failure, began uint64) policy.Circumstances {
	// Until the sources are ready, nothing is released.
	c := policy.Circumstances{MayHaveRun: s.MayHaveRun(p), RoomMayAppear: !s.SourcesReady}
	for _, resource := range f.Resources {
		c.FailsInOutage = c.FailsInOutage || s.Facts(p, resource).FailsInOutage()
		if pl := s.plugins[resource]; pl != nil && pl.releasedAt > began {
			c.RoomMayAppear = true
		}
		for _, other := range s.pods {
			if h := other.Hold(resource); other != p && h != nil && (h.Ending() || other.Phase() != record.Admitted || other.InAttempt() || len(other.Departed()) > 0) {
				c.RoomMayAppear = true
				break
			}
		}
	}
	return c
}

// ShareOutage spares the pods under the Ignore policy the wait for a call of their own to time out.
func (s *Store) ShareOutage(resource string, f *record.Failure) {
	for _, p := range s.pods {
		if !p.InAttempt() && p.Failures[resource] == nil && p.Lacks(resource) && s.Facts(p, resource).Treatment == policy.StartsIfRefused {
			p.Failures[resource] = f
			s.Changed(p)
		}
	}
}

// Released notes that a plugin has confirmed a pod's release.
func (s *Store) Released(p *record.Pod, pl *Plugin) {
	p.DropHold(pl.Name)
	if pl.phase == Syncing {
		pl.releasedEarly.Insert(p.UID)
	}
	s.freed(pl)
	s.notifier.Released(p, pl.Name)
	s.Changed(p)
	if p.Phase() == record.Ended {
		s.hooks.RetryNow()
	}
}

// Vacated notes that a plugin has been told that a container has left its pod.
func (s *Store) Vacated(p *record.Pod, pl *Plugin, container string) {
	p.Vacated(record.Slot{Container: container, Resource: pl.Name})
	s.freed(pl)
	s.notifier.Log(p).V(2).Info("Released a resource", "containerName", container, "resourceName", pl.Name)
	s.hooks.RetryNow()
}

func (s *Store) freed(pl *Plugin) {
	pl.releasedAt = s.mon.Tick()
	// Its shared pool may have grown.
	pl.PollWanted.Send()
	s.checkpoint.Changed()
}

// Ending yields at least the pods that have a hold which is Ending.
func (s *Store) Ending() iter.Seq[*record.Pod] { return maps.Keys(s.ending) }

// noteEnding must follow a hold's release, unless Changed does.
func (s *Store) noteEnding(p *record.Pod) {
	if p.HasEndingHold() {
		s.ending.Insert(p)
	} else {
		s.ending.Delete(p)
	}
}

// Releasing reports whether a connected plugin is about to have room that another pod held.
func (s *Store) Releasing(pl *Plugin) bool {
	for p := range s.ending {
		if h := p.Hold(pl.Name); pl.endpoint != nil && h.Ending() && h.Retry.Failures == 0 && !p.InAttempt() {
			return true
		}
	}
	return false
}
