package resourcemanager

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrNotOwned is returned by Retire for a resource that no plugin owns.
	ErrNotOwned = errors.New("no resource plugin owns it")
	// ErrInUse is returned by Retire for a resource that would be owned again at once.
	ErrInUse = errors.New("it is in use")
)

// Retire ends a resource's ownership. Pods stop waiting for it, and running
// containers keep its values until they restart.
func (m *Manager) Retire(ctx context.Context, resource string) error {
	if err := m.awaitStart(ctx); err != nil {
		return err
	}
	m.mon.Lock()
	defer m.mon.Unlock()
	switch pl := m.store.Plugin(resource); {
	case pl == nil:
		return fmt.Errorf("cannot retire %.317q: %w", resource, ErrNotOwned)
	case pl.Endpoint() != nil:
		return fmt.Errorf("cannot retire %q: %w: stop the plugin at %s first", resource, ErrInUse, pl.Endpoint().Registration.Socket)
	case m.config.Settings.FailurePolicies[resource] != "":
		return fmt.Errorf("cannot retire %q: %w: take it out of qosResourceManagerFailurePolicies and restart the kubelet first", resource, ErrInUse)
	}
	m.store.Retire(resource)
	m.mon.Progress()
	if err := m.checkpoint.Save(); err != nil {
		return fmt.Errorf("%s is retired, but a restart would undo that: %w", resource, err)
	}
	return nil
}
