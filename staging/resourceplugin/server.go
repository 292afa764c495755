package resourceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// DefaultKubeletRootDir is the default of the kubelet's --root-dir.
const DefaultKubeletRootDir = "/var/lib/kubelet"

const (
	// stopGrace is how long calls in flight get before they are cancelled.
	stopGrace = 5 * time.Second
	// maintenanceRetry paces the attempts to use a state file that is failing.
	maintenanceRetry = 5 * time.Second
)

var resourceName = regexp.MustCompile(`^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)

// Options configures [Start]. The zero value suits a default kubelet.
type Options struct {
	// KubeletRootDir is where the plugin sees the kubelet's --root-dir. Sockets go in
	// its plugins_registry folder.
	KubeletRootDir string
	// StateDir holds the grants. It must be on a local disk and outlive the plugin's
	// pod. The default is plugins/NAME under KubeletRootDir, where NAME is the first
	// plugin's resource with "_" for "/".
	StateDir string
	// Logger defaults to slog's default.
	Logger *slog.Logger

	// HealthAddress, if set, serves [Server.Live] at /healthz and [Server.Ready] at
	// /readyz. It is a TCP address such as ":8081", or the absolute path of a Unix socket.
	HealthAddress string
	// MetricsAddress, if set, serves [Server.Metrics] and Prometheus's default registry
	// at /metrics. It has the same form, and may be the same address. If it is another,
	// and in use, the plugins serve regardless and take it over once it is free.
	MetricsAddress string
	// Interceptors may be nil.
	Interceptors *Interceptors
}

// Interceptors wrap every gRPC call on the plugins' sockets, those of registration
// included. The first of each list is the outermost.
type Interceptors struct {
	Unary  []grpc.UnaryServerInterceptor
	Stream []grpc.StreamServerInterceptor
}

// Server is a set of running plugins.
type Server struct {
	ledger    *ledger
	endpoints []*endpoint
	sites     []*site
	metrics   *metrics
	watcher   *fsnotify.Watcher
	logger    *slog.Logger
	changed   signal
	refresh   signal
	verdicts  broadcast
	cancel    context.CancelFunc
	stopping  <-chan struct{}
	stopped   chan struct{}
	failure   atomic.Pointer[error]
}

// Start serves the plugins until ctx ends, Stop is called or the server fails; see
// [Server.Err]. The kubelet finds them whenever it runs; it need not be up yet.
// [Server.WaitReady] tells whether it has accepted them.
func Start(ctx context.Context, options Options, plugins ...Plugin) (*Server, error) {
	plugins = completeChoosers(plugins)
	if err := validatePlugins(plugins); err != nil {
		return nil, err
	}
	root := cmp.Or(options.KubeletRootDir, DefaultKubeletRootDir)
	stateDir := cmp.Or(options.StateDir, filepath.Join(root, "plugins", strings.ReplaceAll(plugins[0].Resource, "/", "_")))
	logger := cmp.Or(options.Logger, slog.Default())
	ledger, err := newLedger(filepath.Clean(stateDir), plugins, logger)
	if err != nil {
		return nil, err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch for file changes (is fs.inotify.max_user_instances used up?): %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &Server{
		ledger: ledger, watcher: watcher, logger: logger, cancel: cancel, stopping: ctx.Done(),
		changed: make(signal, 1), refresh: make(signal, 1), stopped: make(chan struct{}),
	}
	ledger.fail, s.metrics = s.fail, newMetrics(s, plugins)
	for _, plugin := range plugins {
		s.endpoints = append(s.endpoints, s.newEndpoint(ctx, plugin, filepath.Join(root, "plugins_registry"), cmp.Or(options.Interceptors, &Interceptors{})))
	}
	if err := s.open(ctx, options); err != nil {
		cancel()
		s.close()
		return nil, err
	}
	go s.run(ctx)
	return s, nil
}

// Socket returns the path on which a resource is served now, or "" if it is not ours.
func (s *Server) Socket(resource string) string {
	for _, e := range s.endpoints {
		if e.resource == resource {
			return e.socket()
		}
	}
	return ""
}

// Refresh has Zones and Adjust called again soon, and pushes what changed. It
// does not block, and may be called from anywhere.
func (s *Server) Refresh() { s.refresh.raise() }

// Wait returns once the server has stopped and its sockets are gone.
func (s *Server) Wait() { <-s.stopped }

// Err returns why the server stopped by itself, or nil. It does so when only a
// new process can help, as when a folder is removed from under its mount.
func (s *Server) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Server) fail(err error) {
	if s.failure.CompareAndSwap(nil, &err) {
		s.logger.Error("Stopping", "err", err)
		s.cancel()
	}
}

// Stop stops the server and waits for that. Grants stay on disk.
func (s *Server) Stop() {
	s.cancel()
	s.Wait()
}

func validatePlugins(plugins []Plugin) error {
	if len(plugins) == 0 {
		return errors.New("no plugin to start")
	}
	seen := map[string]bool{}
	for _, plugin := range plugins {
		switch {
		case !resourceName.MatchString(plugin.Resource):
			return fmt.Errorf("%q is not a resource name, such as example.com/queues", plugin.Resource)
		case seen[plugin.Resource]:
			return fmt.Errorf("two plugins for %s", plugin.Resource)
		case plugin.Zones == nil || plugin.Allocate == nil:
			return fmt.Errorf("the plugin for %s needs both Zones and Allocate", plugin.Resource)
		}
		seen[plugin.Resource] = true
	}
	return validateChoosers(plugins)
}

func (s *Server) newEndpoint(ctx context.Context, plugin Plugin, dir string, interceptors *Interceptors) *endpoint {
	logger := s.logger.With("resource", plugin.Resource)
	e := &endpoint{
		resource: plugin.Resource, dir: dir, logger: logger, wake: make(signal, 1),
		server: grpc.NewServer(grpc.WaitForHandlers(true),
			// The metrics are outermost, so that they show what the kubelet sees.
			grpc.UnaryInterceptor(s.metrics.unaryInterceptor(plugin.Resource)), grpc.ChainUnaryInterceptor(interceptors.Unary...),
			grpc.StreamInterceptor(s.metrics.streamInterceptor(plugin.Resource)), grpc.ChainStreamInterceptor(interceptors.Stream...)),
		judged: s.verdicts.raise,
		watch:  func() error { return s.watcher.Add(dir) },
		fail:   s.fail,
	}
	calls := &service{plugin: plugin, ledger: s.ledger, logger: logger, stopping: ctx.Done()}
	registration.RegisterRegistrationServer(e.server, e)
	api.RegisterResourcePluginServer(e.server, calls)
	extension.RegisterFeaturesServer(e.server, calls)
	extension.RegisterUpdatesServer(e.server, calls)
	return e
}

func (s *Server) open(ctx context.Context, options Options) error {
	if err := s.ledger.locked(ctx, func(*State) error {
		s.ledger.publish()
		return s.watchState()
	}); err != nil {
		return err
	}
	// First, so that the kubelet never moves to an instance that then fails to start.
	if err := s.openSites(ctx, options); err != nil {
		return err
	}
	for _, e := range s.endpoints {
		if err := e.listen(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) watchState() error { return s.watcher.Add(filepath.Dir(s.ledger.journal.Path())) }

func (s *Server) run(ctx context.Context) {
	var tasks sync.WaitGroup
	for _, e := range s.endpoints {
		tasks.Go(func() { e.keepRegistered(ctx) })
	}
	for _, site := range s.sites {
		tasks.Go(func() { site.serve(ctx, s.logger) })
	}
	tasks.Go(func() { s.maintain(ctx) })
	s.dispatchEvents(ctx)
	tasks.Wait()
	s.close()
	close(s.stopped)
}

func (s *Server) dispatchEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-s.watcher.Events:
			gone := event.Has(fsnotify.Remove | fsnotify.Rename)
			if gone || event.Name == s.ledger.journal.Path() {
				s.changed.raise()
			}
			if !gone {
				continue
			}
		case err := <-s.watcher.Errors:
			s.logger.Warn("Missed some file changes", "err", err)
			s.changed.raise()
		}
		for _, e := range s.endpoints {
			e.wake.raise()
		}
	}
}

// maintain follows the state file, so that the streams of an instance which the
// kubelet is not calling still show what the other instance grants.
func (s *Server) maintain(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.refresh:
			if err := s.ledger.refresh(ctx); err != nil && ctx.Err() == nil {
				s.logger.Error("Failed to refresh", "err", err)
				if errors.Is(err, ErrUnavailable) {
					time.AfterFunc(maintenanceRetry, s.Refresh)
				}
			}
			continue
		case <-s.changed:
		case <-retry:
		}
		retry = nil
		err := s.ledger.maintain(ctx)
		if err == nil {
			// The folder may have been removed and made again.
			err = s.watchState()
		}
		if err != nil && ctx.Err() == nil {
			s.logger.Error("Failed to maintain the state file", "err", err)
			retry = time.After(maintenanceRetry)
		}
	}
}

func (s *Server) close() {
	for _, site := range s.sites {
		site.close()
	}
	var stopping sync.WaitGroup
	for _, e := range s.endpoints {
		e.close()
		stopping.Go(func() {
			defer time.AfterFunc(stopGrace, e.server.Stop).Stop()
			e.server.GracefulStop()
		})
	}
	stopping.Wait()
	_ = s.watcher.Close()
	s.ledger.journal.Close()
}
