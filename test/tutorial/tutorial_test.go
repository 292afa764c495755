// Package tutorial tests the plugin that docs/plugin-tutorial.md prints.
package tutorial

import (
	"context"
	"go/format"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	// Imported so that a change to it, or to the SDK, ends a cached result.
	_ "github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

// save writes out the page's first block of Go, which is the plugin, and its last, which is the test.
func save(t *testing.T, dir string) (source, test string) {
	page, err := os.ReadFile("../../docs/plugin-tutorial.md")
	require.NoError(t, err)
	blocks := strings.Split(string(page), "```go\n")
	source, test = filepath.Join(dir, "main.go"), filepath.Join(dir, "main_test.go")
	for file, block := range map[string]string{source: blocks[1], test: blocks[len(blocks)-1]} {
		code, _, _ := strings.Cut(block, "```")
		require.Less(t, strings.Count(code, "\n"), 80)
		formatted, err := format.Source([]byte(code))
		require.NoError(t, err)
		require.Equal(t, string(formatted), code)
		require.NoError(t, os.WriteFile(file, formatted, 0o600))
	}
	return source, test
}

func TestTheTutorialsTestPasses(t *testing.T) {
	source, test := save(t, t.TempDir())
	run := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-v", source, test)
	run.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := run.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: TestScratch")
}

func build(t *testing.T, dir string) string {
	source, _ := save(t, dir)
	program := filepath.Join(dir, "scratch")
	// Built in the SDK's module, where nothing of the root module is in reach.
	compile := exec.CommandContext(t.Context(), "go", "-C", "../../staging/resourceplugin", "build", "-o", program, source)
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func TestTheTutorialPluginConforms(t *testing.T) {
	// The path of t.TempDir is too long for a socket.
	dir, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	program := build(t, dir)
	glob := func(pattern string) []string {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		return paths
	}

	var process *exec.Cmd
	start := func() (socket string) {
		process = exec.CommandContext(t.Context(), program, "--kubelet-root-dir", dir, "--disks", filepath.Join(dir, "disks"))
		process.Stderr = t.Output()
		require.NoError(t, process.Start())
		require.Eventually(t, func() bool {
			for _, socket = range glob("plugins_registry/scratch-*.sock") {
				if conn, err := net.Dial("unix", socket); err == nil {
					return conn.Close() == nil
				}
			}
			return false
		}, time.Minute, 10*time.Millisecond)
		return socket
	}
	t.Cleanup(func() { _ = process.Wait() })

	report := conformance.Test(t, start(), conformance.Options{Restart: func(context.Context) (string, error) {
		require.Len(t, glob("disks/*/*"), 1, "the pod's folder")
		require.NoError(t, process.Process.Kill())
		require.Error(t, process.Wait())
		return start(), nil
	}})
	for _, result := range report.Results {
		require.Equal(t, conformance.Passed, result.Outcome, result.Check)
	}
	require.Empty(t, glob("disks/*/*"), "released folders")

	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.NoError(t, process.Wait())
	require.Empty(t, glob("plugins_registry/*"), "the sockets of both the killed and the stopped instance")
}
