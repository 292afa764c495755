package attempt

import (
	"fmt"
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
)

// recordIntent stores, before the first Allocate, that the plugins may come to
// hold something for the pod, and that its present grants may change.
func (a *Attempt) recordIntent() bool {
	if a.intended {
		return true
	}
	a.intended = true
	if a.dropReplacedPlugins(); a.over() {
		return false
	}
	onDisk := true
	for _, pl := range a.plan.Plugins {
		if !a.active(pl) {
			continue
		}
		version, intended := a.pod.Intent(pl.Name)
		a.parties[pl].newHold = a.pod.AddHold(pl.Name)
		changed := a.parties[pl].newHold && !intended
		for _, need := range request.Of(a.plan.Needs, pl.Name) {
			if g := a.pod.Grant(record.SlotOf(need)); g == nil && a.resizing() {
				changed = a.pod.Expect(need) || changed
			} else if g != nil && a.resizing() {
				changed = g.Unsettle(need.Size) || changed
			} else if g != nil && !g.InDoubt() {
				changed = g.Unconfirm(g.Size) || changed
			}
		}
		if changed {
			a.checkpoint.Changed()
		}
		onDisk = onDisk && intended && !changed && a.checkpoint.Saved(version)
	}
	if onDisk {
		return true
	}
	// Each write is of the whole node, so one that has to be made serves the pods that follow too.
	for p, plugins := range a.plan.Upcoming {
		for _, pl := range plugins {
			if _, intended := p.Intent(pl.Name); !intended {
				p.Intend(pl.Name, a.checkpoint.Changed())
			}
		}
	}
	return a.saved(a.checkpoint.Save())
}

// saved takes the result of a checkpoint write.
func (a *Attempt) saved(err error) bool {
	if err != nil {
		f := &record.Failure{Cause: record.NoCheckpoint, Err: err}
		for _, pl := range a.plan.Plugins {
			f.Resources = append(f.Resources, pl.Name)
		}
		a.fail(f, true)
	}
	return err == nil
}

// dropReplacedPlugins gives up on plugins whose endpoint has changed: the new
// one may not know what the old one granted.
func (a *Attempt) dropReplacedPlugins() {
	for _, pl := range a.plan.Plugins {
		if a.replaced(pl) && pl.StandingBy() == "" {
			a.drop(pl, record.Outage, fmt.Errorf("resource plugin %q went away during the attempt", pl.Name))
		}
	}
}

func (a *Attempt) replaced(pl *store.Plugin) bool { return pl.Endpoint() != a.parties[pl].endpoint }

// discards reports whether a plugin's results go unused. What it gave a new pod before it failed is released with the rest.
func (a *Attempt) discards(pl *store.Plugin) bool {
	return a.replaced(pl) || pl.StandingBy() != "" || a.parties[pl].dropped && !a.started() && !a.pod.HasGrantFrom(pl.Name)
}

// commit puts the results in force once they are on disk.
func (a *Attempt) commit() {
	if a.over() || len(a.results) == 0 {
		return
	}
	if !a.resizing() {
		// No call is left to make, and the pods that follow can share the write.
		a.turns.release(a)
		a.mon.Progress()
	}
	var (
		undo       func()
		recordedAt uint64
	)
	takeBack := func() {
		if undo != nil && !a.pod.AttemptAbandoned() {
			undo()
			a.checkpoint.Changed()
		}
		undo = nil
	}
	a.saved(a.checkpoint.Commit(checkpointer.Change{
		Make: func() bool {
			undo, recordedAt = a.putResults(), a.mon.Tick()
			return undo != nil
		},
		Settled: func() bool { return a.reported(recordedAt) },
		Undo:    takeBack,
	}))
	if undo != nil && a.resizing() && !a.over() && !a.plan.Accepted() {
		// No call is left to make, and the kubelet may be busy with a pod that needs these turns. But
		// no pod may get what this one gives up, since the resize may yet be taken back.
		if a.parked = slices.ContainsFunc(a.plan.Needs, a.shrinks); !a.parked {
			a.turns.release(a)
		}
		a.mon.Progress()
		a.mon.Await(a.mon.Context(), func() bool { return a.over() || a.plan.Accepted() })
	}
	if undo == nil || a.over() {
		takeBack()
		return
	}
	for s, g := range a.results {
		g.Saved()
		a.notifier.Granted(a.pod, s, g)
	}
	a.outcome.Granted += len(a.results)
}

// putResults puts those that still count in the record. It returns how to undo that, or nil if there are none.
func (a *Attempt) putResults() (undo func()) {
	a.dropReplacedPlugins()
	maps.DeleteFunc(a.results, func(s record.Slot, _ *record.Grant) bool { return a.discards(a.plugin(s.Resource)) })
	if a.over() || len(a.results) == 0 {
		return nil
	}
	undo = a.pod.Replace(a.results, a.affinity)
	a.checkpoint.Changed()
	for _, pl := range a.plan.Plugins {
		// A push may have overtaken the reply that it follows.
		a.store.ApplyReport(pl, a.pod)
		if !pl.Streaming() {
			pl.PollWanted.Send()
		}
	}
	return undo
}

// reported is true once the plugins have reported the results, and so their effects, such as a smaller shared pool.
func (a *Attempt) reported(recordedAt uint64) bool {
	for s, g := range a.results {
		if pl := a.store.Plugin(s.Resource); pl != nil && !pl.HasReported(g, recordedAt) {
			return false
		}
	}
	return true
}

// rollBack takes back the intent where no call followed it, and releases what was not committed.
func (a *Attempt) rollBack() {
	if !a.intended {
		return
	}
	for s, before := range a.before {
		if g := a.pod.Grant(s); g != nil && !a.asked.Has(s) && g.Revert(before) {
			a.checkpoint.Changed()
		}
	}
	for pl, party := range a.parties {
		if party.newHold {
			a.pod.DropHold(pl.Name)
			a.checkpoint.Changed()
		} else if party.startAfresh {
			a.store.StartAfresh(a.pod, pl)
		}
	}
	a.store.ReleaseUnused(a.pod)
	// Reports were not applied while the grants were unconfirmed.
	for _, pl := range a.plan.Plugins {
		a.store.ApplyReport(pl, a.pod)
	}
}
