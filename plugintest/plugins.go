package plugintest

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// plugins is the process that serves a node's plugins.
type plugins struct {
	last []resourceplugin.Plugin
	// server is nil while they are stopped.
	server *resourceplugin.Server
	conns  map[string]*grpc.ClientConn
	// registered lists the resources that the latest kubelet has accepted.
	registered []string
	// zonesRead has a value once the SDK has called Zones.
	zonesRead chan struct{}
}

// StartPlugins serves the plugins, or with none those that it served last. They have the state that
// the last ones left. A plugin that the kubelet refuses fails the test.
func (n *Node) StartPlugins(plugins ...resourceplugin.Plugin) {
	n.t.Helper()
	p := &n.plugins
	if p.server != nil {
		n.t.Fatalf("plugintest: the plugins are running already")
	}
	if len(plugins) > 0 {
		p.last = slices.Clone(plugins)
	}
	server, err := resourceplugin.Start(context.Background(),
		resourceplugin.Options{KubeletRootDir: n.root, StateDir: n.stateDir(), Logger: n.options.Logger}, p.observed()...)
	n.must(err)
	p.server, p.conns = server, map[string]*grpc.ClientConn{}
	for _, plugin := range p.last {
		conn, err := grpc.NewClient("unix://"+server.Socket(plugin.Resource), grpc.WithTransportCredentials(insecure.NewCredentials()))
		n.must(err)
		p.conns[plugin.Resource] = conn
	}
	if n.kubelet.running() {
		n.registerPlugins()
		n.Sync()
	}
}

// observed returns the plugins, of which the first signals zonesRead.
func (p *plugins) observed() []resourceplugin.Plugin {
	plugins, read := slices.Clone(p.last), make(chan struct{}, 1)
	if p.zonesRead = read; len(plugins) > 0 && plugins[0].Zones != nil {
		zones := plugins[0].Zones
		plugins[0].Zones = func() []resourceplugin.Zone {
			select {
			case read <- struct{}{}:
			default:
			}
			return zones()
		}
	}
	return plugins
}

// StopPlugins ends the plugins, if they run. New pods are then treated by their failure policies.
func (n *Node) StopPlugins() {
	p := &n.plugins
	if p.server == nil {
		return
	}
	for resource, conn := range p.conns {
		if n.kubelet.running() {
			n.kubelet.manager.DeregisterPlugin(resource, p.server.Socket(resource))
		}
		_ = conn.Close()
	}
	p.server.Stop()
	p.server, p.conns, p.registered = nil, nil, nil
}

// RestartPlugins is StopPlugins and then StartPlugins. Pass a new version of the plugins to test an upgrade.
func (n *Node) RestartPlugins(plugins ...resourceplugin.Plugin) {
	n.t.Helper()
	n.StopPlugins()
	n.StartPlugins(plugins...)
}

// LoseState restarts the plugins without their state, so that the kubelet asks again for each container.
func (n *Node) LoseState() {
	n.t.Helper()
	n.StopPlugins()
	n.must(os.RemoveAll(n.stateDir()))
	n.StartPlugins()
}

// Refresh is [resourceplugin.Server.Refresh], and waits for what follows from it.
func (n *Node) Refresh() {
	n.t.Helper()
	server := n.Server()
	select {
	case <-n.plugins.zonesRead:
	default:
	}
	server.Refresh()
	select {
	case <-n.plugins.zonesRead:
	case <-time.After(patience):
		n.t.Fatalf("plugintest: the plugins are still busy after %v", patience)
	}
	if n.kubelet.running() {
		n.Sync()
	}
}

// Server returns the running plugins' server, for its metrics or its sockets.
func (n *Node) Server() *resourceplugin.Server {
	n.t.Helper()
	if n.plugins.server == nil {
		n.t.Fatalf("plugintest: the plugins are stopped; call StartPlugins first")
	}
	return n.plugins.server
}

func (n *Node) stateDir() string { return filepath.Join(n.root, "plugins", "state") }

// registerPlugins does the part of the kubelet's plugin watcher. It lets the kubelet
// finish with each plugin, so that the outcome does not depend on timing.
func (n *Node) registerPlugins() {
	n.t.Helper()
	p := &n.plugins
	if p.registered = nil; p.server == nil {
		return
	}
	for _, plugin := range p.last {
		n.must(n.register(registration.NewRegistrationClient(p.conns[plugin.Resource]), p.server.Socket(plugin.Resource)))
		p.registered = append(p.registered, plugin.Resource)
		n.awaitIdle()
	}
}

func (n *Node) register(plugin registration.RegistrationClient, socket string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	info, err := plugin.GetInfo(ctx, &registration.InfoRequest{})
	if err != nil {
		return err
	}
	refusal := n.kubelet.manager.ValidatePlugin(info.Name, socket, info.SupportedVersions)
	if refusal == nil {
		refusal = n.kubelet.manager.RegisterPlugin(info.Name, socket)
	}
	verdict := &registration.RegistrationStatus{PluginRegistered: refusal == nil}
	if refusal != nil {
		verdict.Error = refusal.Error()
	}
	_, err = plugin.NotifyRegistrationStatus(ctx, verdict)
	return errors.Join(refusal, err)
}

// activity differs after any change in a plugin, and after any call to the runtime.
type activity struct {
	revisions    map[string]uint64
	runtimeCalls int
}

func (a activity) equal(other activity) bool {
	return a.runtimeCalls == other.runtimeCalls && maps.Equal(a.revisions, other.revisions)
}

func (n *Node) activity() activity {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	now := activity{revisions: map[string]uint64{}, runtimeCalls: n.runtime.callCount()}
	for _, resource := range n.plugins.registered {
		// A stream's first update waits for the call that the plugins are in.
		stream, err := extension.NewUpdatesClient(n.plugins.conns[resource]).WatchUpdates(ctx, &extension.WatchUpdatesRequest{})
		n.must(err)
		update, err := stream.Recv()
		n.must(err)
		now.revisions[resource] = update.Revision
	}
	return now
}
