package resourceplugin

import (
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

func TestAPluginOnTheSDKConforms(t *testing.T) {
	options := newOptions(t)
	i := start(t, options, slotPlugin())
	report := conformance.Test(t, i.Socket(slots), conformance.Options{Restart: func(context.Context) (string, error) {
		i.Stop()
		return start(t, options, slotPlugin()).Socket(slots), nil
	}})
	for _, result := range report.Results {
		require.Equal(t, conformance.Passed, result.Outcome, result.Check)
	}
}

func TestEitherInstanceOfARollingUpdateCanStop(t *testing.T) {
	for _, stopped := range []string{"old", "new"} {
		t.Run(stopped, func(t *testing.T) {
			options := newOptions(t)
			old := start(t, options, slotPlugin())
			require.NoError(t, old.allocate("a", 4))
			next := old.watch()
			require.Len(t, next().Changed, 1)

			survivor := start(t, options, slotPlugin())
			require.NotEqual(t, old.Socket(slots), survivor.Socket(slots))
			require.NoError(t, survivor.allocate("b", 4))
			require.Equal(t, "b", next().Changed[0].Container.PodUid, "the old instance pushes without being called")
			require.NoError(t, survivor.remove("a"))
			require.Equal(t, "a", next().Removed[0].PodUid)

			leaver := old
			if stopped == "new" {
				leaver, survivor = survivor, old
			}
			leaver.Stop()
			require.NoFileExists(t, leaver.Socket(slots))
			require.FileExists(t, survivor.Socket(slots))
			require.NoError(t, survivor.allocate("c", 4))
			require.ErrorContains(t, survivor.allocate("d", 1), "no node has 1 slots")
			survivor.Stop()
			require.Equal(t, map[string]float64{"b": 4, "c": 4}, start(t, options, slotPlugin()).held())
		})
	}
}

func TestOverlappingInstancesNeverDoubleBook(t *testing.T) {
	options := newOptions(t)
	instances := []*instance{start(t, options, slotPlugin()), start(t, options, slotPlugin())}
	var granted atomic.Int32
	var calls sync.WaitGroup
	for n := range 40 {
		calls.Go(func() {
			if instances[n%2].allocate(fmt.Sprint(n), 1) == nil {
				granted.Add(1)
			}
		})
	}
	calls.Wait()
	require.EqualValues(t, 8, granted.Load())
	require.Len(t, instances[0].held(), 8)
	require.Equal(t, instances[0].held(), instances[1].held())
}

func TestOnlyOurDeadSocketsAreRemoved(t *testing.T) {
	options := newOptions(t)
	live := start(t, options, slotPlugin()).Socket(slots)
	dead := func(name string) string {
		path := filepath.Join(filepath.Dir(live), name)
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		require.NoError(t, err)
		listener.SetUnlinkOnClose(false)
		require.NoError(t, listener.Close())
		return path
	}
	ours, foreign := dead("slots-0123abcd.sock"), dead("slots-reg.sock")
	start(t, options, slotPlugin())
	require.NoFileExists(t, ours)
	require.FileExists(t, foreign)
	info, err := os.Stat(live)
	require.NoError(t, err)
	require.Equal(t, os.ModeSocket|0o600, info.Mode())
}

func TestALostRegistrationGetsANewSocket(t *testing.T) {
	for name, lose := range map[string]func(*instance) error{
		"socket removed": func(i *instance) error { return os.Remove(i.Socket(slots)) },
		"folder removed": func(i *instance) error { return os.RemoveAll(filepath.Dir(i.Socket(slots))) },
		"rejected": func(i *instance) error {
			_, err := registration.NewRegistrationClient(i.conn).NotifyRegistrationStatus(i.t.Context(), &registration.RegistrationStatus{Error: "no handler"})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			i := start(t, newOptions(t), slotPlugin())
			first := i.Socket(slots)
			require.NoError(t, lose(i))
			require.Eventually(t, func() bool { return i.Socket(slots) != first }, patience, 20*time.Millisecond)
			require.NoFileExists(t, first)
			conformance.Test(t, i.Socket(slots), conformance.Options{})
		})
	}
}

func TestADamagedStateFileIsNotFatal(t *testing.T) {
	options := newOptions(t)
	options.StateDir = t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(options.StateDir, "state"), []byte("\x00\x00junk"), 0o600))
	i := start(t, options, slotPlugin())
	require.NoError(t, i.allocate("a", 1))
	copies, _ := filepath.Glob(filepath.Join(options.StateDir, "state.damaged-*"))
	require.Len(t, copies, 1)
}

func TestARunningServerRestoresItsStateFileUnasked(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"removed": os.Remove,
		"cut":     func(path string) error { return os.Truncate(path, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			options := newOptions(t)
			options.StateDir = t.TempDir()
			path := filepath.Join(options.StateDir, "state")
			i := start(t, options, slotPlugin())
			require.NoError(t, i.allocate("a", 1))
			whole, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, harm(path))
			require.Eventually(t, func() bool {
				now, _ := os.ReadFile(path)
				return string(now) == string(whole)
			}, patience, 10*time.Millisecond)
			i.Stop()
			require.NoError(t, i.Err())
		})
	}
}

// mountAt makes path lead to a new folder even after that is removed, as a bind mount does.
func mountAt(t *testing.T, path string) (source string) {
	source = t.TempDir()
	held, err := os.Open(source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = held.Close() })
	require.NoError(t, os.Symlink(fmt.Sprint("/proc/self/fd/", held.Fd()), path))
	return source
}

func TestAServerStopsWhenAFolderIsRemovedFromUnderItsMount(t *testing.T) {
	for _, folder := range []string{"state", "plugins_registry"} {
		t.Run(folder, func(t *testing.T) {
			options := newOptions(t)
			options.StateDir = filepath.Join(options.KubeletRootDir, "state")
			source := mountAt(t, filepath.Join(options.KubeletRootDir, folder))
			i := start(t, options, slotPlugin())
			// The server may write its file again before the folder has gone.
			require.Eventually(t, func() bool { return os.RemoveAll(source) == nil }, patience, time.Millisecond)
			i.Wait()
			require.ErrorContains(t, i.Err(), folder+" was removed from under its mount")
		})
	}
}

func TestStartNamesTheMistake(t *testing.T) {
	zones := func(zones ...Zone) func(*Options, *Plugin) {
		return func(_ *Options, p *Plugin) { p.Zones = func() []Zone { return zones } }
	}
	for want, spoil := range map[string]func(*Options, *Plugin){
		`"../x" is not a resource name`: func(_ *Options, p *Plugin) { p.Resource = "../x" },
		"needs both Zones and Allocate": func(_ *Options, p *Plugin) { p.Allocate = nil },
		"Capacity:NaN":                  zones(Zone{Capacity: math.NaN()}),
		"Capacity:1 Reserved:2":         zones(Zone{Capacity: 1, Reserved: 2}),
		"two zones":                     zones(Zone{}, Zone{}),
		"the limit is 107":              func(o *Options, _ *Plugin) { o.KubeletRootDir += "/" + strings.Repeat("x", 90) },
		"not a directory":               func(o *Options, _ *Plugin) { o.StateDir = "/dev/null/state" },
	} {
		options, plugin := newOptions(t), slotPlugin()
		spoil(&options, &plugin)
		_, err := Start(t.Context(), options, plugin)
		require.ErrorContains(t, err, want)
	}
	_, err := Start(t.Context(), newOptions(t), slotPlugin(), slotPlugin())
	require.ErrorContains(t, err, "two plugins")
}
