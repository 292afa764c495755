package resourcemanager

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// settleTimeout bounds the wait for plugins to report a grant's effects, such
// as a smaller shared pool, so that one checkpoint write can hold both.
const settleTimeout = 200 * time.Millisecond

// recordIntent stores, before the first Allocate, that the plugins may come to
// hold something for the pod, and that its present grants may change.
func (a *attempt) recordIntent() bool {
	if a.intended {
		return true
	}
	a.intended = true
	a.dropReplacedPlugins()
	if a.over() {
		return false
	}
	for _, need := range a.needs {
		if a.dropped.Has(need.Resource) {
			continue
		}
		if a.p.holds[need.Resource] == nil {
			a.p.holds[need.Resource] = &hold{}
			a.newHolds.Insert(need.Resource)
			a.m.changedLocked()
		}
		if g := a.p.grants[slotOf(need)]; g != nil && (!g.Unconfirmed || a.resize != nil) {
			g.Unconfirmed = true
			if a.resize != nil {
				g.Request = need.Quantity
			}
			a.m.changedLocked()
		}
	}
	var err error
	a.m.unlocked(func() { err = a.m.save() })
	if err != nil {
		a.checkpointFailed(err)
	}
	return err == nil
}

func (a *attempt) checkpointFailed(err error) {
	f := failure{err: err, ignorable: true, noCheckpoint: true}
	for _, pl := range a.plugins {
		f.resources = append(f.resources, pl.name)
	}
	a.fail(f, true)
	clear(a.results)
}

// dropReplacedPlugins gives up on plugins whose endpoint has changed: the new
// one may not know what the old one granted.
func (a *attempt) dropReplacedPlugins() {
	for _, pl := range a.plugins {
		if pl.standingBy != "" {
			maps.DeleteFunc(a.results, func(s slot, _ *grant) bool { return s.resource == pl.name })
			a.dropped.Insert(pl.name)
		} else if pl.endpoint != a.endpoints[pl] {
			maps.DeleteFunc(a.results, func(s slot, _ *grant) bool { return s.resource == pl.name })
			a.fail(failure{resources: []string{pl.name}, ignorable: true, err: fmt.Errorf("resource plugin %q went away during the allocation", pl.name)}, true)
		}
	}
}

// commit puts the results in force once they are on disk.
func (a *attempt) commit() {
	if a.over() || len(a.results) == 0 {
		return
	}
	m, p := a.m, a.p
	m.unlocked(m.lockCheckpoint)
	defer m.unlockCheckpoint()
	a.dropReplacedPlugins()
	if !p.ran {
		// What a plugin gave before it failed is released with the rest.
		maps.DeleteFunc(a.results, func(s slot, _ *grant) bool { return a.dropped.Has(s.resource) && !p.hasGrantFrom(s.resource) })
	}
	if a.over() || len(a.results) == 0 {
		return
	}

	oldGrants, oldAffinity := maps.Clone(p.grants), maps.Clone(p.affinity)
	for s, g := range a.results {
		g.pending = true
		p.grants[s] = g
		if affinity, found := a.affinity[s.container]; found {
			p.affinity[s.container] = affinity
		}
	}
	m.changedLocked()
	a.settle()
	err := m.writeLocked()

	if err != nil {
		a.checkpointFailed(err)
	}
	if (err != nil || a.over()) && !a.abandoned {
		p.grants, p.affinity = oldGrants, oldAffinity
		maps.DeleteFunc(p.grants, func(s slot, _ *grant) bool {
			return m.plugins[s.resource] == nil || m.plugins[s.resource].standingBy != ""
		})
		m.changedLocked()
		return
	}
	for _, g := range a.results {
		g.pending = false
	}
	a.committed = true
}

func (a *attempt) settle() {
	for _, pl := range a.plugins {
		// A push may have overtaken the reply that it follows.
		a.m.applyReportLocked(pl, a.p)
		if !pl.streaming() {
			pl.pollWanted.send()
		}
	}
	ctx, cancel := context.WithTimeout(a.m.ctx, settleTimeout)
	defer cancel()
	a.m.awaitLocked(ctx, func() bool {
		for s, g := range a.results {
			if pl := a.m.plugins[s.resource]; pl != nil && !pl.hasReported(g) {
				return false
			}
		}
		return true
	})
}

// finish undoes what was not committed, decides the pod's fate and frees the turns.
func (a *attempt) finish() {
	m, p := a.m, a.p
	for _, pl := range a.plugins {
		if pl.turn == a {
			pl.turn = nil
		}
	}
	p.attempt = nil
	if !a.abandoned && m.ctx.Err() == nil {
		a.rollBack()
		a.conclude()
	}
	m.refreshLocked(p)
	m.progressLocked()
}

// rollBack takes back the intent where no call followed it, and releases the rest.
func (a *attempt) rollBack() {
	if !a.intended {
		return
	}
	for s, before := range a.before {
		if g := a.p.grants[s]; g != nil && !a.asked.Has(s) && (g.Request != before.Request || g.Unconfirmed != before.Unconfirmed) {
			g.Request, g.Unconfirmed = before.Request, before.Unconfirmed
			a.m.changedLocked()
		}
	}
	for s := range a.asked {
		a.newHolds.Delete(s.resource)
	}
	for resource := range a.newHolds {
		if h := a.p.holds[resource]; h != nil && !h.releasing {
			delete(a.p.holds, resource)
			a.m.changedLocked()
		}
	}
	a.m.releaseUnusedLocked(a.p)
	// Reports were not applied while the grants were in doubt.
	for _, pl := range a.plugins {
		a.m.applyReportLocked(pl, a.p)
	}
}

func (a *attempt) conclude() {
	m, p := a.m, a.p
	if a.resize != nil {
		a.concludeResize()
		return
	}
	if a.fatal != nil {
		if rejection := m.judgeLocked(p, *a.fatal, a.began); rejection != nil && m.failLocked(p, rejection) {
			return
		}
	}
	lacking := sets.New[string]()
	for _, need := range p.unmet() {
		lacking.Insert(need.Resource)
	}
	maps.DeleteFunc(p.setbacks, func(resource string, _ *failure) bool { return !lacking.Has(resource) })
	if !slices.ContainsFunc(a.needs, func(need request.Need) bool { return !a.committed || a.results[slotOf(need)] == nil }) {
		p.retry.failures = 0
		return
	}
	p.retry.fail()
	if until := p.throttled.Until; until.After(time.Now()) && until.Before(p.retry.until) {
		p.retry.until = until
	}
	if p.admission == nil {
		m.reportSetbacksLocked(p)
	}
}

// reportSetbacksLocked tells a pod's owner what it lacks, and whether it waits for that.
func (m *Manager) reportSetbacksLocked(p *pod) {
	for _, need := range p.unmet() {
		switch err := m.reasonLocked(p, need.Resource); {
		case err == nil:
		case m.excusedLocked(p, need.Resource):
			m.podEventLocked(p, need.Resource, eventIgnored, "Going on without an allocation: "+err.Error())
		case !p.exempt(need.Resource):
			m.podEventLocked(p, need.Resource, eventWaiting, "Waiting for an allocation: "+err.Error()+p.throttleNote())
		}
	}
}
