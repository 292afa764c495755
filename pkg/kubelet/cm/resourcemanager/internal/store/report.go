package store

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// Report is all that a plugin says it holds: one poll, or the sum of a stream's updates.
type Report struct {
	// Began is the tick at which the poll was sent or the stream opened.
	Began      uint64
	Pushed     bool
	Revision   uint64
	Containers map[endpoint.Key]endpoint.Reported
	// Behind holds the pods with a grant whose revision a stream has yet to reach.
	Behind sets.Set[types.UID]
}

// covers reports whether the report is at least as new as a grant.
func (r *Report) covers(g *record.Grant) bool {
	return r.Began > g.GrantedAt || r.Pushed && g.Revision != 0 && r.Revision >= g.Revision
}

// Streaming reports whether the plugin's pushes are arriving.
func (pl *Plugin) Streaming() bool { return pl.Report != nil && pl.Report.Pushed }

// HasReported reports whether the manager has heard from the plugin since a grant, which went into
// its pod's record at the tick recordedAt. A round of polls from before that has not asked where it is.
func (pl *Plugin) HasReported(g *record.Grant, recordedAt uint64) bool {
	if pl.Streaming() {
		return g.Revision == 0 || pl.Report.covers(g)
	}
	return pl.PolledAt > recordedAt
}

// ApplyReport brings a pod's grants from a plugin up to its latest report.
func (s *Store) ApplyReport(pl *Plugin, p *record.Pod) {
	r, changed := pl.Report, false
	if r == nil {
		return
	}
	for slot, g := range p.Grants() {
		if slot.Resource != pl.Name || g.InDoubt() {
			continue
		}
		reported, listed := r.Containers[endpoint.Key{Pod: p.UID, Container: slot.Container}]
		switch {
		// A stream whose plugin sends no revision trailer is believed, but not about omissions.
		case listed && (r.covers(g) || r.Pushed && g.Revision == 0):
			changed = s.updateGrant(pl, p, slot, reported) || changed
		case !r.covers(g):
			if r.Pushed && g.Revision != 0 {
				r.Behind.Insert(p.UID)
			}
		case g.Entries != nil:
			s.forgotten(pl, p, slot)
			changed = true
		}
	}
	if changed {
		s.Changed(p)
	}
}

// forgotten has a plugin asked again about a container that it no longer lists.
func (s *Store) forgotten(pl *Plugin, p *record.Pod, slot record.Slot) {
	g := p.Grant(slot)
	g.Unconfirm(g.Size)
	s.checkpoint.Changed()
	if g.Omissions.Fail(time.Now()); g.Omissions.Failures == 1 {
		p.Retry.Until, pl.restoringSince = time.Time{}, time.Now()
	} else {
		p.Retry.Until = g.Omissions.Until
		p.Failures[pl.Name] = &record.Failure{Cause: record.Outage, Err: fmt.Errorf("resource plugin %q keeps leaving out container %q when it lists its grants", pl.Name, slot.Container)}
	}
	s.notifier.Log(p).Info("A resource plugin has forgotten a container", "resourceName", pl.Name, "containerName", slot.Container)
}

// updateGrant takes what is usable from a report, and says whether anything changed.
func (s *Store) updateGrant(pl *Plugin, p *record.Pod, slot record.Slot, reported endpoint.Reported) bool {
	if s.StandsBy(pl, reported.Entries) {
		return false
	}
	g, topic, method := p.Grant(slot), slot.Container+"/"+slot.Resource, endpoint.MethodPoll
	if pl.Report.Pushed {
		method = endpoint.MethodWatch
	}
	g.Omissions = record.Backoff{}
	// Values that come with another quantity are not applied, so they need not be good.
	if reported.Err == nil && s.doubts(pl, p, slot, reported) {
		return true
	}
	// What is in force has been checked.
	if reported.Err == nil && !pl.Report.Pushed && g.Listed && g.Phase() == record.Granted && record.Repeats(g.Entries, reported.Entries) {
		s.notifier.Resolved(p, topic)
		return false
	}
	entries := record.ReportedEntries(g.Entries, reported.Entries)
	err := cmp.Or(reported.Err, pl.endpoint.Invalid(method, record.Conflict(slot, entries, p.Grants())))
	// A policy that was made lenient since no longer binds.
	if err == nil && g.Confined && s.config.Topology.For(&p.Wishes).Strict() {
		err = pl.endpoint.Invalid(method, s.config.Topology.For(&p.Wishes).Check(record.ValuesOf(entries), g.Hint.Mask))
	}
	if complaint := cmp.Or(err, pl.endpoint.Invalid(method, record.EmptiedCpuset(g.Entries, reported.Entries))); complaint != nil {
		s.notifier.Pod(p, topic, policy.ReasonInvalidAnswer, fmt.Sprintf("Container %q keeps its last good values: %v", slot.Container, complaint))
	} else {
		s.notifier.Resolved(p, topic)
	}
	if err != nil {
		return false
	}

	changed := g.Confirm()
	if !g.Listed {
		g.Listed, changed = true, true
	}
	if !reflect.DeepEqual(entries, g.Entries) {
		g.PlacementsStale, changed = true, true
		s.checkpoint.Changed()
	}
	g.Entries = entries
	return pl.Report.Pushed && s.SetPlacements(g, reported.Placements) || changed
}

// doubts has a plugin asked again if it reports another quantity than it granted, as after it has
// lost a resize. Some plugins do mean to change a quantity, so one that does it again is believed.
func (s *Store) doubts(pl *Plugin, p *record.Pod, slot record.Slot, reported endpoint.Reported) bool {
	g := p.Grant(slot)
	entry, found := reported.Entries[pl.Name]
	granted := g.Entries[pl.Name].Quantity
	if !found || entry.Quantity == granted {
		g.Doubted = false
		return false
	}
	// The quantity of a shared container may be that of its pool, which is free to change.
	_, exclusive := g.Cpusets()
	matters := exclusive != "" || entry.Exclusive != "" || granted == g.Size.Quantity && granted != 0 && entry.Quantity != 0
	if !matters || g.Doubted {
		return false
	}
	// The attempt that saves it applies the report again when it ends.
	if g.Phase() == record.Saving {
		return true
	}
	g.Doubted, p.Retry.Until, pl.restoringSince = true, time.Time{}, time.Now()
	g.Unsettle(g.Size)
	s.checkpoint.Changed()
	s.notifier.Pod(p, notify.Mismatch+slot.Container+"/"+pl.Name, notify.Mismatch, fmt.Sprintf(
		"Resource plugin %q reports %v for container %q, to which it granted %v; asking it again", pl.Name, entry.Quantity, slot.Container, granted))
	return true
}

// SetPlacements takes where a plugin says that a grant is, and reports whether that is news.
func (s *Store) SetPlacements(g *record.Grant, placements map[string]state.Placement) bool {
	g.PlacementsStale = false
	if reflect.DeepEqual(g.Placements, placements) {
		return false
	}
	g.Placements = placements
	s.checkpoint.Changed()
	return true
}

// FindOrphans records what a plugin lists without the manager knowing that it is
// held: after a lost checkpoint, or an Allocate that outlived its release.
func (s *Store) FindOrphans(pl *Plugin) {
	// A poll from before a release still lists that pod.
	if pl.Report == nil || !pl.Report.Pushed && pl.Report.Began < pl.releasedAt {
		return
	}
	for key := range pl.Report.Containers {
		if pl.releasedEarly.Has(key.Pod) {
			continue
		}
		p := s.Find(key.Pod)
		if p.InAttempt() || !p.AddHold(pl.Name) {
			continue
		}
		if version := s.checkpoint.Changed(); pl.standingBy != "" {
			p.Release(pl.Name, version)
			s.noteEnding(p)
		} else if p.Spec() != nil {
			s.ReleaseUnused(p)
		}
	}
}
