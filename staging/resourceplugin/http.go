package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sys/unix"
)

const (
	// portRetry paces the attempts to take over the metrics port.
	portRetry = time.Second
	// The timeouts keep clients that say nothing from piling up.
	httpTimeout     = 30 * time.Second
	httpIdleTimeout = 5 * time.Minute
)

// site is an HTTP server on one address.
type site struct {
	address string
	routes  *http.ServeMux
	// listener is nil while another process has the address.
	listener net.Listener
}

// openSites listens on the addresses that are set.
func (s *Server) openSites(ctx context.Context, options Options) error {
	var health *site
	if options.HealthAddress != "" {
		health = &site{address: options.HealthAddress, routes: http.NewServeMux()}
		health.routes.Handle("GET /healthz", probe(s.Live))
		health.routes.Handle("GET /readyz", probe(s.Ready))
		s.sites = append(s.sites, health)
		// This one cannot wait: the probes would be answered by whoever has the address.
		if err := health.listen(ctx); err != nil {
			return fmt.Errorf("serve health checks: %w", err)
		}
	}
	if options.MetricsAddress == "" {
		return nil
	}
	metrics := health
	if options.MetricsAddress != options.HealthAddress {
		metrics = &site{address: options.MetricsAddress, routes: http.NewServeMux()}
		s.sites = append(s.sites, metrics)
		if err := metrics.listen(ctx); errors.Is(err, unix.EADDRINUSE) {
			s.logger.Warn("Metrics wait for their address, as they do until the old instance of a rolling update stops", "err", err)
		} else if err != nil {
			return fmt.Errorf("serve metrics: %w", err)
		}
	}
	own := prometheus.NewRegistry()
	own.MustRegister(s.metrics)
	metrics.routes.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{own, prometheus.DefaultGatherer}, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.logger.Handler(), slog.LevelError),
	}))
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

func (s *site) listen(ctx context.Context) (err error) {
	network := "tcp"
	if filepath.IsAbs(s.address) {
		network = "unix"
		if len(s.address) > maxSocketPath {
			return fmt.Errorf("socket path %s has %d bytes and the limit is %d", s.address, len(s.address), maxSocketPath)
		}
		if info, err := os.Lstat(s.address); err == nil && info.Mode().Type() == os.ModeSocket {
			removeIfStale(ctx, s.address)
		}
	}
	s.listener, err = (&net.ListenConfig{}).Listen(ctx, network, s.address)
	return err
}

// serve answers requests until ctx ends.
func (s *site) serve(ctx context.Context, logger *slog.Logger) {
	for s.listener == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(portRetry):
			// It has been logged that the address is in use.
			_ = s.listen(ctx)
		}
	}
	logger.Info("Serving HTTP", "address", s.listener.Addr().String())
	server := &http.Server{
		Handler: s.routes, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, IdleTimeout: httpIdleTimeout,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("Stopped serving HTTP", "address", s.address, "err", err)
		}
	})
	<-ctx.Done()
	_ = server.Close()
	serving.Wait()
}

func (s *site) close() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}
