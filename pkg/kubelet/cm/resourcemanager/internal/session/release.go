package session

import (
	"time"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// Release calls RemovePod for each hold that is Releasing, until the plugin confirms.
func (s *Session) Release() {
	s.mon.Lock()
	defer s.mon.Unlock()
	for s.ctx.Err() == nil {
		switch p, due := s.nextRelease(); {
		case p == nil:
			s.mon.AwaitProgress(s.ctx, nil)
		case due.After(time.Now()):
			s.mon.AwaitProgress(s.ctx, time.After(time.Until(due)))
		default:
			s.removePod(p)
		}
	}
}

// nextRelease returns the pod for which RemovePod is due first, if there is one, and when.
func (s *Session) nextRelease() (next *record.Pod, due time.Time) {
	for p := range s.store.Ending() {
		h := p.Hold(s.plugin.Name)
		// An Allocate that is still on its way would undo the release.
		if h != nil && h.Phase() == record.Releasing && len(request.Of(p.Asking(), s.plugin.Name)) == 0 && (next == nil || h.Retry.Until.Before(due)) {
			if next, due = p, h.Retry.Until; due.IsZero() {
				break
			}
		}
	}
	return next, due
}

func (s *Session) removePod(p *record.Pod) {
	defer s.mon.Progress()
	h := p.Hold(s.plugin.Name)
	h.Remove()
	var err error
	if !s.checkpoint.Saved(h.AfterVersion) {
		err = s.checkpoint.Save()
	}
	if err == nil {
		s.mon.Unlocked(func() { err = s.endpoint.RemovePod(s.ctx, p.UID) })
	}
	switch {
	case p.Hold(s.plugin.Name) != h:
		// The resource was retired meanwhile.
	case err == nil || endpoint.IsUnimplemented(err):
		s.succeeded(endpoint.MethodRemovePod, nil)
		s.store.Released(p, s.plugin)
	case s.ctx.Err() == nil:
		s.succeeded(endpoint.MethodRemovePod, err)
		h.Retry.Fail(time.Now())
		fallthrough
	default:
		h.RemoveFailed()
	}
}
