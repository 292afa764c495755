package resourceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	maxSocketPath   = len(unix.RawSockaddrUnix{}.Path) - 1
	maxSocketPrefix = 16
	firstRenewal    = time.Second
	slowestRenewal  = 5 * time.Minute
)

// endpoint is one plugin's socket in the folder that the kubelet watches. Its
// name is random, so instances never take each other's.
type endpoint struct {
	registration.UnimplementedRegistrationServer

	resource string
	dir      string
	server   *grpc.Server
	logger   *slog.Logger
	// watch makes the removal of a file in dir reach wake.
	watch func() error
	wake  signal
	// fail stops the server.
	fail func(error)
	// judged is called after each of the kubelet's verdicts.
	judged func()

	mutex    sync.Mutex
	listener net.Listener
	// verdict is the kubelet's on this socket, or nil before it has given one.
	verdict *registration.RegistrationStatus
	// refusal is its last verdict on any socket, if that was one.
	refusal error
}

func (e *endpoint) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	// With no endpoint the kubelet uses its own path to the socket, which is right
	// even where the plugin has the folder mounted elsewhere.
	return &registration.PluginInfo{Type: api.PluginType, Name: e.resource, SupportedVersions: []string{api.Version}}, nil
}

func (e *endpoint) NotifyRegistrationStatus(_ context.Context, verdict *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	var refusal error
	if verdict.PluginRegistered {
		e.logger.Info("Registered with the kubelet")
	} else {
		refusal = &RegistrationError{Resource: e.resource, Reason: verdict.Error}
		e.logger.Error("The kubelet rejected the plugin", "err", refusal)
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.verdict, e.refusal = verdict, refusal
	e.wake.raise()
	e.judged()
	return &registration.RegistrationStatusResponse{}, nil
}

// accepted returns why the kubelet has not accepted the present socket, or nil.
func (e *endpoint) accepted() error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.verdict == nil && e.refusal == nil {
		return fmt.Errorf("the kubelet has yet to find the plugin for %s in %s", e.resource, e.dir)
	}
	return e.refusal
}

func (e *endpoint) socket() string {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.listener.Addr().String()
}

// listen serves on a new socket, in place of the current one.
func (e *endpoint) listen(ctx context.Context) error {
	prefix := path.Base(e.resource)
	prefix = prefix[:min(len(prefix), maxSocketPrefix)]
	socket := filepath.Join(e.dir, fmt.Sprintf("%s-%08x.sock", prefix, rand.Uint32()))
	if len(socket) > maxSocketPath {
		return fmt.Errorf("socket path %s has %d bytes and the limit is %d: use a shorter kubelet root folder", socket, len(socket), maxSocketPath)
	}
	if err := os.MkdirAll(e.dir, 0o750); err != nil {
		return err
	}
	if err := e.watch(); err != nil {
		return fmt.Errorf("watch %s: %w", e.dir, err)
	}
	e.removeStale(ctx, regexp.MustCompile(`^`+regexp.QuoteMeta(prefix)+`-[0-9a-f]{8}\.sock$`))
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		// Linux creates the file with the socket's mode, so it is never open to others.
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	listener, err := config.Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.listener != nil {
		_ = e.listener.Close()
	}
	e.listener, e.verdict = listener, nil
	go func() {
		// Whatever ends Serve also closes the listener and so removes the socket,
		// which keepRegistered notices.
		_ = e.server.Serve(listener)
	}()
	e.logger.Info("Listening", "socket", socket)
	return nil
}

// removeStale removes the sockets that killed instances left behind.
func (e *endpoint) removeStale(ctx context.Context, ours *regexp.Regexp) {
	files, _ := os.ReadDir(e.dir)
	for _, file := range files {
		if file.Type() != os.ModeSocket || !ours.MatchString(file.Name()) {
			continue
		}
		if socket := filepath.Join(e.dir, file.Name()); removeIfStale(ctx, socket) {
			e.logger.Info("Removed a stale socket", "socket", socket)
		}
	}
}

func removeIfStale(ctx context.Context, socket string) (removed bool) {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", socket)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED) && os.Remove(socket) == nil
}

// keepRegistered offers a new socket if this one is removed or rejected: some
// kubelet releases never retry a registration. It removes the socket when ctx ends.
func (e *endpoint) keepRegistered(ctx context.Context) {
	var renew <-chan time.Time
	delay := firstRenewal
	for {
		select {
		case <-ctx.Done():
			e.close()
			return
		case <-renew:
			renew = nil
			if err := e.listen(ctx); errors.Is(err, fs.ErrNotExist) {
				e.fail(fmt.Errorf("folder %s was removed from under its mount, and must be mounted again: %w", e.dir, err))
			} else if err != nil {
				e.logger.Error("Failed to renew the socket", "err", err)
			}
		case <-e.wake:
		}
		_, err := os.Stat(e.socket())
		e.mutex.Lock()
		if err != nil {
			// The kubelet drops a plugin whose socket is gone.
			e.verdict = nil
		}
		verdict := e.verdict
		e.mutex.Unlock()
		switch {
		case err == nil && verdict == nil:
		case err == nil && verdict.PluginRegistered:
			renew, delay = nil, firstRenewal
		case renew == nil:
			renew, delay = time.After(delay), min(2*delay, slowestRenewal)
		}
	}
}

func (e *endpoint) close() {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.listener != nil {
		_ = e.listener.Close()
	}
}
