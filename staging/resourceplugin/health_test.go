package resourceplugin

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// judge gives the kubelet's verdict, which is an acceptance if there is no reason.
func (i *instance) judge(reason string) {
	_, err := registration.NewRegistrationClient(i.conn).NotifyRegistrationStatus(i.t.Context(), &registration.RegistrationStatus{PluginRegistered: reason == "", Error: reason})
	require.NoError(i.t, err)
}

// get returns the status and body of a page, or else the error.
func get(network, address, page string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}}}
	reply, err := client.Get("http://plugin" + page)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = reply.Body.Close() }()
	body, _ := io.ReadAll(reply.Body)
	return reply.Status + ": " + string(body)
}

func withHealthSocket(t *testing.T) (Options, func(page string) string) {
	options := newOptions(t)
	options.HealthAddress = filepath.Join(options.KubeletRootDir, "health.sock")
	return options, func(page string) string { return get("unix", options.HealthAddress, page) }
}

func TestReadyMeansThatTheKubeletHasAcceptedThePlugin(t *testing.T) {
	options, page := withHealthSocket(t)
	i := start(t, options, slotPlugin())
	require.Equal(t, "200 OK: ok\n", page("/healthz"))
	require.Contains(t, page("/readyz"), "503 Service Unavailable: the kubelet has yet to find the plugin for example.com/slots")
	require.Contains(t, page("/metrics"), "404", "metrics are off unless they have an address")
	soon, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, i.WaitReady(soon), context.DeadlineExceeded)

	waited := make(chan error)
	go func() { waited <- i.WaitReady(t.Context()) }()
	i.judge("")
	require.NoError(t, <-waited)
	require.Equal(t, "200 OK: ok\n", page("/readyz"))

	require.NoError(t, os.Remove(i.Socket(slots)))
	require.Eventually(t, func() bool { return i.Ready() != nil }, patience, time.Millisecond)
	go func() { waited <- i.WaitReady(t.Context()) }()
	i.Stop()
	require.ErrorContains(t, <-waited, "has stopped")
	require.Error(t, i.Live())
	require.NoFileExists(t, options.HealthAddress)
}

func TestOnePluginThatIsNotAcceptedKeepsTheServerFromBeingReady(t *testing.T) {
	other := slotPlugin()
	other.Resource = "example.com/other"
	server, err := Start(t.Context(), newOptions(t), slotPlugin(), other)
	require.NoError(t, err)
	defer server.Stop()
	_, err = server.endpoints[0].NotifyRegistrationStatus(t.Context(), &registration.RegistrationStatus{PluginRegistered: true})
	require.NoError(t, err)
	require.ErrorContains(t, server.Ready(), other.Resource)
	require.NotContains(t, server.Ready().Error(), slots)
}

func TestARefusalIsShownUntilTheKubeletAccepts(t *testing.T) {
	options, page := withHealthSocket(t)
	i := start(t, options, slotPlugin())
	first := i.Socket(slots)
	i.judge("a device plugin has that name")
	var refusal *RegistrationError
	require.ErrorAs(t, i.WaitReady(t.Context()), &refusal)
	require.Equal(t, RegistrationError{slots, "a device plugin has that name"}, *refusal)
	require.NotContains(t, refusal.Error(), "feature gate")

	i.judge("no handler registered for plugin type: ResourcePlugin")
	require.Eventually(t, func() bool { return i.Socket(slots) != first }, patience, 10*time.Millisecond)
	require.Contains(t, page("/readyz"), "QoSResourceManager feature gate")
	require.NoError(t, i.Live())
	i.judge("")
	require.NoError(t, i.Ready())
}

func TestAFunctionThatHangsEndsLiveness(t *testing.T) {
	options, page := withHealthSocket(t)
	options.MetricsAddress = options.HealthAddress
	plugin, entered, resume := slotPlugin(), make(chan struct{}), make(chan struct{})
	plugin.Allocate = func(context.Context, Request, *State) (Allocation, error) {
		close(entered)
		<-resume
		return Allocation{}, nil
	}
	i, ended := start(t, options, plugin), make(chan error)
	go func() { ended <- i.allocate("a", 1) }()
	<-entered
	require.NoError(t, i.Live())
	i.ledger.busySince.Store(new(i.ledger.busySince.Load().Add(-stuckAfter)))
	require.Contains(t, page("/healthz"), "503 Service Unavailable: a plugin's function has not returned for 1m")
	require.Contains(t, page("/metrics"), "resource_plugin_zone_used")
	close(resume)
	require.NoError(t, <-ended)
	require.NoError(t, i.Live())
}

func TestOnlyADeadHealthSocketIsTakenOver(t *testing.T) {
	options, page := withHealthSocket(t)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: options.HealthAddress})
	require.NoError(t, err)
	_, err = Start(t.Context(), options, slotPlugin())
	require.ErrorContains(t, err, "serve health checks: ")
	require.NoDirExists(t, filepath.Join(options.KubeletRootDir, "plugins_registry"), "the kubelet was offered nothing")

	listener.SetUnlinkOnClose(false)
	require.NoError(t, listener.Close())
	start(t, options, slotPlugin())
	require.Contains(t, page("/healthz"), "200")
}
