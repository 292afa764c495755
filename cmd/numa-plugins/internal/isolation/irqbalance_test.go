package isolation

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeIrqbalance reports only the ban that it started with, as the real one does until its next scan.
type fakeIrqbalance struct {
	*net.UnixListener

	mu       sync.Mutex
	commands []string
}

func (f *fakeHost) startIrqbalance(name, banned string) *fakeIrqbalance {
	dir := filepath.Join(f.root, "run/irqbalance")
	require.NoError(f.t, os.MkdirAll(dir, 0o700))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, name)})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = listener.Close() })
	b := &fakeIrqbalance{UnixListener: listener}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			buffer := make([]byte, maxCommand)
			n, _ := conn.Read(buffer)
			if command := string(buffer[:n]); command == "setup" {
				_, _ = conn.Write([]byte("SLEEP 10 BANNED " + banned))
			} else {
				b.mu.Lock()
				b.commands = append(b.commands, strings.TrimPrefix(command, "settings cpus "))
				b.mu.Unlock()
			}
			_ = conn.Close()
		}
	}()
	return b
}

func (b *fakeIrqbalance) bans() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.commands)
}

func TestIrqbalanceIsToldOfEachChangeOnce(t *testing.T) {
	for banned, want := range map[string][]string{
		"00000000":          {"2", "2-3", "NULL", "4", "NULL"},
		"00000001,00008000": {"2,15,32", "2-3,15,32", "15,32", "4,15,32", "15,32"},
	} {
		f := newFakeHost(t)
		b := f.startIrqbalance("irqbalance7.sock", banned)
		f.start(everything).exclusive("").exclusive("2").exclusive("2-3").exclusive("").exclusive("4").terminate()
		require.Equal(t, want, b.bans())
		require.Empty(t, f.logged())
	}
}

func TestARestartedIrqbalanceIsToldAgain(t *testing.T) {
	f := newFakeHost(t)
	killed := f.startIrqbalance("irqbalance7.sock", "0")
	i := f.start(everything).exclusive("2")
	killed.SetUnlinkOnClose(false)
	require.NoError(t, killed.Close())
	restarted := f.startIrqbalance("irqbalance8.sock", "8000")
	i.recheck()
	i.terminate()
	require.Equal(t, []string{"2,15", "15"}, restarted.bans())
	require.Empty(t, f.logged())
}

func TestIRQsMoveThoughIrqbalanceMakesNoSense(t *testing.T) {
	f := newFakeHost(t)
	b := f.startIrqbalance("irqbalance7.sock", "what")
	f.start(everything).exclusive("2")
	f.expect(map[string]string{irqMask(1): "fffb"})
	require.Empty(t, b.bans())
	require.Equal(t, 1, strings.Count(f.logged(), "unexpected answer"))
}
