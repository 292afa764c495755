package record

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

const cpu = "cpu"

var (
	rules    = request.Rules{Owned: map[string]request.Plugin{cpu: {AllContainers: true}}}
	spec     = &v1.Pod{Spec: v1.PodSpec{InitContainers: []v1.Container{{Name: "init"}}, Containers: []v1.Container{{Name: "main"}}}}
	mainSlot = Slot{Container: "main", Resource: cpu}
)

func podIn(phase Phase) *Pod {
	p := NewPod("uid", 1)
	if phase != Found {
		p.Admit(spec, rules, 2)
	}
	switch phase {
	case Deleted:
		p.SetActive(false)
	case Ended:
		p.End(1)
	case Found, Admitted:
	}
	return p
}

// In these tables, each row gives the phase after a transition from every phase, in their order.

func TestPodPhases(t *testing.T) {
	for name, tc := range map[string]struct {
		transition func(*Pod)
		to         [Ended + 1]Phase
	}{
		"Admit":    {func(p *Pod) { p.Admit(spec, rules, 3) }, [...]Phase{Admitted, Admitted, Admitted, Admitted}},
		"inactive": {func(p *Pod) { p.SetActive(false) }, [...]Phase{Deleted, Deleted, Deleted, Ended}},
		"active":   {func(p *Pod) { p.SetActive(true) }, [...]Phase{Found, Admitted, Admitted, Ended}},
		"End":      {func(p *Pod) { p.End(1) }, [...]Phase{Ended, Ended, Ended, Ended}},
		"Find":     {(*Pod).Find, [...]Phase{Found, Admitted, Deleted, Found}},
		"AddHold":  {func(p *Pod) { p.AddHold(cpu) }, [...]Phase{Found, Admitted, Deleted, Found}},
		"Create":   {func(p *Pod) { p.Create("main") }, [...]Phase{Found, Admitted, Deleted, Ended}},
	} {
		for from, want := range tc.to {
			p := podIn(Phase(from))
			tc.transition(p)
			assert.Equal(t, want, p.Phase(), "%s from phase %d", name, from)
			if want != Deleted {
				assert.Equal(t, want == Admitted, p.Spec() != nil, "the spec after %s from phase %d", name, from)
			}
		}
	}
}

func TestProgress(t *testing.T) {
	for name, tc := range map[string]struct {
		transition func(*Pod)
		to         [Initialized + 1]Progress
	}{
		"Advance":          {func(p *Pod) { p.Advance(Readmitted) }, [...]Progress{Readmitted, Readmitted, Started, Initialized}},
		"Create init":      {func(p *Pod) { p.Create("init") }, [...]Progress{Started, Started, Started, Initialized}},
		"Create main":      {func(p *Pod) { p.Create("main") }, [...]Progress{Initialized, Initialized, Initialized, Initialized}},
		"StartOver init":   {func(p *Pod) { p.StartOver("init") }, [...]Progress{New, Readmitted, Started, Started}},
		"StartOver main":   {func(p *Pod) { p.StartOver("main") }, [...]Progress{New, Readmitted, Started, Initialized}},
		"Create after End": {func(p *Pod) { p.End(1); p.Create("main") }, [...]Progress{New, New, New, New}},
	} {
		for from, want := range tc.to {
			p := podIn(Admitted)
			p.Advance(Progress(from))
			tc.transition(p)
			assert.Equal(t, want, p.progress, "%s from progress %d", name, from)
		}
	}
}

func TestGrantPhases(t *testing.T) {
	for name, tc := range map[string]struct {
		transition func(*Grant)
		to         [Unconfirmed + 1]GrantPhase
	}{
		"Saved":     {(*Grant).Saved, [...]GrantPhase{Granted, Granted, Restored, Unsettled, Unconfirmed}},
		"Confirm":   {func(g *Grant) { g.Confirm() }, [...]GrantPhase{Saving, Granted, Granted, Unsettled, Unconfirmed}},
		"Unsettle":  {func(g *Grant) { g.Unsettle(request.Size{Quantity: 2}) }, [...]GrantPhase{Unsettled, Unsettled, Unsettled, Unsettled, Unconfirmed}},
		"Unconfirm": {func(g *Grant) { g.Unconfirm(request.Size{Quantity: 2}) }, [...]GrantPhase{Unconfirmed, Unconfirmed, Unconfirmed, Unconfirmed, Unconfirmed}},
		"Revert":    {func(g *Grant) { before := *g; g.Unconfirm(request.Size{Quantity: 2}); g.Revert(before) }, [...]GrantPhase{Saving, Granted, Restored, Unsettled, Unconfirmed}},
	} {
		for from, want := range tc.to {
			g := &Grant{phase: GrantPhase(from)}
			tc.transition(g)
			assert.Equal(t, want, g.Phase(), "%s from phase %d", name, from)
		}
	}
}

func TestWhatAGrantsPhaseAllows(t *testing.T) {
	for phase, want := range map[GrantPhase]struct{ starts, meets, enforced bool }{
		Saving: {}, Granted: {true, true, true}, Restored: {starts: true, meets: true}, Unsettled: {starts: true}, Unconfirmed: {},
	} {
		p, g := podIn(Admitted), &Grant{phase: phase}
		p.Create("main")
		p.Replace(map[Slot]*Grant{mainSlot: g}, nil)
		assert.Equal(t, want.starts, g.Usable(), "phase %d", phase)
		assert.Equal(t, want.meets, len(p.Unmet()) == 0, "phase %d", phase)
		assert.Equal(t, want.enforced, g.Enforced(), "phase %d", phase)
	}
}

func TestHoldPhases(t *testing.T) {
	grant := func(p *Pod) { p.Replace(map[Slot]*Grant{mainSlot: {}}, nil) }
	for name, tc := range map[string]struct {
		transition func(*Pod)
		to         [Removing + 1]HoldPhase
	}{
		"AddHold":                {func(p *Pod) { p.AddHold(cpu) }, [...]HoldPhase{Held, Releasing, Removing}},
		"Release":                {func(p *Pod) { p.Release(cpu, 1) }, [...]HoldPhase{Releasing, Releasing, Removing}},
		"End":                    {func(p *Pod) { p.End(1) }, [...]HoldPhase{Releasing, Releasing, Removing}},
		"ReleaseUnused":          {func(p *Pod) { p.ReleaseUnused() }, [...]HoldPhase{Releasing, Releasing, Removing}},
		"ReleaseUnused, granted": {func(p *Pod) { grant(p); p.ReleaseUnused() }, [...]HoldPhase{Held, Releasing, Removing}},
		"Remove":                 {func(p *Pod) { p.Hold(cpu).Remove() }, [...]HoldPhase{Held, Removing, Removing}},
		"RemoveFailed":           {func(p *Pod) { p.Hold(cpu).RemoveFailed() }, [...]HoldPhase{Held, Releasing, Releasing}},
	} {
		for from, want := range tc.to {
			p := podIn(Admitted)
			p.holds[cpu] = &Hold{phase: HoldPhase(from)}
			tc.transition(p)
			assert.Equal(t, want, p.Hold(cpu).Phase(), "%s from phase %d", name, from)
		}
	}
}

func TestAnEndedPodIsGoneAfterItsAttemptAndItsReleases(t *testing.T) {
	p := podIn(Admitted)
	p.BeginAttempt(p.Needs())
	p.AddHold(cpu)
	p.Replace(map[Slot]*Grant{mainSlot: {}}, nil)
	p.End(7)
	assert.True(t, p.AttemptAbandoned())
	assert.Nil(t, p.Grant(mainSlot))
	assert.Equal(t, uint64(7), p.Hold(cpu).AfterVersion)

	p.EndAttempt()
	assert.False(t, p.Gone())
	p.DropHold(cpu)
	assert.True(t, p.Gone())
}
