package resourcemanager

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/session"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const socketName = "kubelet.sock"

// SocketPath returns where the kubelet must serve the Registration service.
func (m *Manager) SocketPath() string { return filepath.Join(m.config.Dir, socketName) }

func (m *Manager) awaitStart(ctx context.Context) error {
	select {
	case <-m.started:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the kubelet is still starting: %w", ctx.Err())
	}
}

// ValidatePlugin checks what a plugin says of itself, before any connection is made.
func (m *Manager) ValidatePlugin(resource, socket string, versions []string) error {
	err := answer.ResourceName(resource)
	switch mapped, found := m.config.Settings.NamesMap[resource]; {
	case err != nil:
	case !slices.Contains(versions, pluginapi.Version):
		err = fmt.Errorf("it speaks %.32q, and the kubelet speaks %q", versions[:min(len(versions), 8)], pluginapi.Version)
	case !filepath.IsAbs(socket) || slices.Contains(strings.Split(socket, "/"), ".."):
		err = fmt.Errorf("its endpoint %.128q must be an absolute path free of \"..\"", socket)
	case found && mapped != resource:
		err = fmt.Errorf("the kubelet's names map sends that resource to %q", mapped)
	case m.kubelet.DeviceResources().Has(resource):
		err = errNameConflict(resource)
		m.notifier.Node(v1.EventTypeWarning, notify.NameConflict, err.Error())
	}
	return m.refusePlugin(resource, err)
}

func (m *Manager) refusePlugin(resource string, cause error) error {
	if cause == nil {
		return nil
	}
	err := fmt.Errorf("resource plugin %.317q cannot register: %w", resource, cause)
	m.notifier.Node(v1.EventTypeWarning, notify.Rejected, err.Error())
	return err
}

// RegisterPlugin connects to a plugin that the plugin watcher found and ValidatePlugin accepted.
func (m *Manager) RegisterPlugin(resource, socket string) error {
	return m.register(endpoint.Registration{Resource: resource, Socket: socket})
}

// DeregisterPlugin disconnects from a plugin whose socket is gone.
func (m *Manager) DeregisterPlugin(resource, socket string) { m.endpoints.Remove(resource, socket) }

// Register connects to a plugin that calls the Registration service.
func (m *Manager) Register(ctx context.Context, r *pluginapi.RegisterRequest) error {
	if err := m.awaitStart(ctx); err != nil {
		return err
	}
	if name := r.Endpoint; !filepath.IsLocal(name) || name != filepath.Base(name) || name == "." || name == socketName {
		return m.refusePlugin(r.ResourceName, fmt.Errorf("its endpoint %.128q must be the name of its own socket in %s", name, m.config.Dir))
	}
	socket := filepath.Join(m.config.Dir, r.Endpoint)
	if err := m.ValidatePlugin(r.ResourceName, socket, []string{r.Version}); err != nil {
		return err
	}
	return m.register(endpoint.Registration{Resource: r.ResourceName, Socket: socket, Direct: true, Options: r.Options})
}

func (m *Manager) register(registration endpoint.Registration) error {
	if err := m.endpoints.Add(m.mon.Context(), registration); err != nil {
		return m.refusePlugin(registration.Resource, err)
	}
	metrics.Registrations.WithLabelValues(registration.Resource).Inc()
	m.notifier.Node(v1.EventTypeNormal, notify.Registered, fmt.Sprintf("Resource plugin %q registered at %q", registration.Resource, registration.Socket))
	if err := checkName(registration.Resource, m.config.Settings.names()); err != nil {
		m.notifier.Node(v1.EventTypeWarning, notify.NameConflict, fmt.Sprintf("The kubelet's settings do not apply to resource plugin %q: %v", registration.Resource, err))
	}
	// Ownership must outlast a crash. A failure is reported and retried.
	m.mon.Locked(func() { _ = m.checkpoint.Save() })
	return nil
}

// endpointsChanged has the newest of a resource's endpoints serve it.
func (m *Manager) endpointsChanged(resource string) {
	m.mon.Lock()
	defer m.mon.Unlock()
	if m.mon.Stopped() {
		return
	}
	switch pl, endpoints := m.store.Plugin(resource), m.endpoints.List(resource); {
	case len(endpoints) > 0 && (pl == nil || pl.Endpoint() != endpoints[0]):
		pl = m.store.Own(resource)
		s := session.New(m.store.Connect(pl, endpoints[0]), m.mon, m.store, m.checkpoint, m.notifier, pl)
		m.mon.Go(func() { s.Reconcile(m.config.Settings.ReconcilePeriod) })
		m.mon.Go(s.Release)
		associated := pl.AssociatedDevices
		m.mon.Go(func() { s.SendDevices(m.config.Devices, associated, m.config.Settings.ReconcilePeriod) })
		m.queue.PluginChanged()
	case len(endpoints) == 0 && pl != nil && pl.Endpoint() != nil:
		m.store.Disconnect(pl)
		m.queue.PluginChanged()
	}
	m.mon.Progress()
}

// redialDirectPlugins reconnects to plugins that registered with an earlier
// kubelet process, and so need not notice that it has been replaced. The lock must be held.
func (m *Manager) redialDirectPlugins() {
	for _, pl := range m.store.Plugins() {
		if pl.DirectSocket == "" {
			continue
		}
		options := &pluginapi.ResourcePluginOptions{
			PreStartRequired: pl.Options.PreStart, WithTopologyAlignment: pl.Options.Hints, NeedReconcile: pl.Options.Reconcile, AssociatedDevices: pl.AssociatedDevices,
		}
		registration := endpoint.Registration{Resource: pl.Name, Socket: pl.DirectSocket, Direct: true, Options: options}
		m.mon.Go(func() {
			if err := m.endpoints.Add(m.mon.Context(), registration); err != nil {
				m.logger.V(2).Info("A resource plugin is no longer at its socket", "resourceName", registration.Resource, "socket", registration.Socket, "err", err)
			}
		})
	}
}

// removeDirectSockets is the signal to register again for plugins that call
// Register. It is needed only when no checkpoint says which socket is whose.
func (m *Manager) removeDirectSockets() {
	// With no folder there is nothing to remove.
	files, _ := os.ReadDir(m.config.Dir)
	for _, file := range files {
		if file.Type()&fs.ModeSocket == 0 {
			continue
		}
		if err := os.Remove(filepath.Join(m.config.Dir, file.Name())); err != nil {
			m.logger.Error(err, "Cannot ask a resource plugin to register again")
		}
	}
}
