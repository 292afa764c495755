package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// stuckAfter is twice the longest that the kubelet waits for a call.
const stuckAfter = time.Minute

var errStopped = errors.New("the server has stopped")

// RegistrationError is the kubelet's refusal of a plugin. The server keeps running
// and keeps offering the plugin, so a kubelet that is put right will take it.
type RegistrationError struct {
	Resource string
	// Reason is the kubelet's own text.
	Reason string
}

func (e *RegistrationError) Error() string {
	text := fmt.Sprintf("the kubelet refused the plugin for %s: %s", e.Resource, e.Reason)
	// This is all that upstream's plugin watcher says.
	if strings.Contains(e.Reason, "no handler registered") {
		text += " (it needs the resource plugin patches and the QoSResourceManager feature gate)"
	}
	return text
}

// Live returns nil unless only a restart can help: the server has stopped, or one
// of the plugins' functions has run for over a minute. It does not depend on the kubelet.
func (s *Server) Live() error {
	if err := s.stopCause(); err != nil {
		return err
	}
	if since := s.ledger.busySince.Load(); since != nil && time.Since(*since) > stuckAfter {
		return fmt.Errorf("a plugin's function has not returned for %v, and holds up all calls", time.Since(*since).Round(time.Second))
	}
	return nil
}

// Ready returns nil if the server is live and the kubelet has accepted all of its
// plugins. For each that the kubelet has refused, the error wraps a [*RegistrationError].
func (s *Server) Ready() error {
	if err := s.Live(); err != nil {
		return err
	}
	var errs []error
	for _, e := range s.endpoints {
		errs = append(errs, e.accepted())
	}
	return errors.Join(errs...)
}

// WaitReady waits until the kubelet has accepted every plugin or refused one, the
// server stops, or ctx ends. It returns what [Server.Ready] does then.
func (s *Server) WaitReady(ctx context.Context) error {
	for {
		verdict := s.verdicts.next()
		err := s.Ready()
		if _, refused := errors.AsType[*RegistrationError](err); err == nil || refused || s.stopCause() != nil {
			return err
		}
		select {
		case <-verdict:
		case <-s.stopping:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

func (s *Server) stopCause() error {
	select {
	case <-s.stopping:
		return errors.Join(errStopped, s.Err())
	default:
		return nil
	}
}
