package session

import (
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

// PlacementsDelay is how long a new grant puts off the questions about the containers that it has moved.
// They take a call each, which on a small node would take the CPUs from the start of that grant's pod.
const PlacementsDelay = time.Second

// putOffPlacements reports whether those questions have to wait. Grants that come later do not add to the wait.
func (s *Session) putOffPlacements(movedByNewGrant bool) bool {
	switch {
	case s.placementsDue.IsZero() && movedByNewGrant:
		s.placementsDue = time.Now().Add(PlacementsDelay)
	case !time.Now().Before(s.placementsDue):
		s.placementsDue = time.Time{}
	}
	return !s.placementsDue.IsZero()
}

// unplaced returns those of the changed grants that include accepts.
func (s *Session) unplaced(include func(*record.Grant) bool) map[endpoint.Key]*record.Grant {
	stale := map[endpoint.Key]*record.Grant{}
	s.ifServing(func() {
		for p := range s.store.Pods() {
			for slot, g := range p.Grants() {
				if g.PlacementsStale && slot.Resource == s.plugin.Name && !g.InDoubt() && include(g) {
					stale[endpoint.Key{Pod: p.UID, Container: slot.Container}] = g
				}
			}
		}
	})
	return stale
}

// pollPlacements asks where grants are, so that reads never have to.
func (s *Session) pollPlacements(grants map[endpoint.Key]*record.Grant) (failed error) {
	for key, g := range grants {
		placements, err := s.endpoint.Placements(s.ctx, key.Pod, key.Container)
		if err != nil && !endpoint.IsUnimplemented(err) {
			if failed = err; endpoint.KindOf(err) == endpoint.Outage {
				break
			}
			continue
		}
		s.ifServing(func() {
			if p := s.store.Pod(key.Pod); p != nil && s.store.SetPlacements(g, placements) {
				s.store.Changed(p)
			}
		})
	}
	return failed
}
