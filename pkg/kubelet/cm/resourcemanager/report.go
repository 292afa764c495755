package resourcemanager

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
)

// report is all that a plugin says it holds: one poll, or the sum of a stream's updates.
type report struct {
	// began is when the poll was sent or the stream opened, by the manager's clock.
	began      uint64
	pushed     bool
	revision   uint64
	containers map[endpoint.Key]endpoint.Reported
	// behind means that a stream has yet to reach the revision of some grant.
	behind bool
}

// covers reports whether the report is at least as new as a grant.
func (r *report) covers(g *grant) bool {
	return r.began > g.grantedAt || r.pushed && g.revision != 0 && r.revision >= g.revision
}

func (pl *plugin) streaming() bool { return pl.report != nil && pl.report.pushed }

// hasReported reports whether the manager has heard from the plugin since a grant.
func (pl *plugin) hasReported(g *grant) bool {
	if pl.streaming() {
		return g.revision == 0 || pl.report.covers(g)
	}
	return pl.polledAt > g.grantedAt
}

// applyReportLocked brings a pod's grants from a plugin up to its latest report.
func (m *Manager) applyReportLocked(pl *plugin, p *pod) {
	r := pl.report
	if r == nil {
		return
	}
	changed := false
	for s, g := range p.grants {
		if s.resource != pl.name || g.Unconfirmed {
			continue
		}
		reported, listed := r.containers[endpoint.Key{Pod: p.uid, Container: s.container}]
		switch {
		// A stream whose plugin sends no revision trailer is believed, but not about omissions.
		case listed && (r.covers(g) || r.pushed && g.revision == 0):
			changed = m.updateGrantLocked(pl, p, s, reported) || changed
		case !r.covers(g):
			r.behind = r.behind || g.revision != 0
		case g.Entries != nil:
			m.forgottenLocked(p, s)
			changed = true
		}
	}
	if changed {
		m.refreshLocked(p)
	}
}

// forgottenLocked has a plugin asked again about a container that it no longer lists.
func (m *Manager) forgottenLocked(p *pod, s slot) {
	g := p.grants[s]
	g.Unconfirmed = true
	m.changedLocked()
	p.retry.until = time.Time{}
	if g.omissions.fail(); g.omissions.failures == 1 {
		m.plugins[s.resource].doubtedSince = time.Now()
	} else {
		p.retry.until = g.omissions.until
		p.setbacks[s.resource] = &failure{ignorable: true, err: fmt.Errorf("resource plugin %q keeps leaving out container %q when it lists its allocations", s.resource, s.container)}
	}
	m.logger.Info("A resource plugin has forgotten a container", "resourceName", s.resource, "pod", klog.KRef(p.namespace, p.name), "containerName", s.container)
}

// updateGrantLocked takes what is usable from a report, and says whether anything changed.
func (m *Manager) updateGrantLocked(pl *plugin, p *pod, s slot, reported endpoint.Reported) bool {
	g := p.grants[s]
	if why := m.reserved().forEntries(reported.Entries); why != "" {
		m.standByLocked(pl, why)
		return false
	}
	g.omissions = backoff{}
	entries := reportedEntries(g.Entries, reported.Entries)
	topic := s.container + "/" + s.resource
	method := endpoint.MethodPoll
	if pl.report.pushed {
		method = endpoint.MethodWatch
	}
	err := cmp.Or(reported.Err, pl.endpoint.Invalid(method, conflict(s, entries, p.grants)))
	if complaint := cmp.Or(err, pl.endpoint.Invalid(method, emptiedCpuset(g.Entries, reported.Entries))); complaint != nil {
		m.podEventLocked(p, topic, ReasonInvalidAnswer, fmt.Sprintf("Container %q keeps its last good values: %v", s.container, complaint))
	} else {
		delete(p.lastEvents, topic)
	}
	if err != nil {
		return false
	}

	changed := !g.vouched
	g.vouched = true
	if !reflect.DeepEqual(entries, g.Entries) {
		g.Entries, g.placementsStale, changed = entries, true, true
		m.changedLocked()
	}
	if pl.report.pushed {
		g.placementsStale = false
		if !reflect.DeepEqual(reported.Placements, g.Placements) {
			g.Placements, changed = reported.Placements, true
			m.changedLocked()
		}
	}
	return changed
}
