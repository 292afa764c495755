package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPluginsThatNoKubeletHasFoundAreLiveAndNotReady(t *testing.T) {
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(root) }()
	health := "--health-address=" + filepath.Join(root, "health.sock")
	ask := func(patience time.Duration, args ...string) error {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return run(ctx, args, t.Output(), t.Output())
	}
	require.ErrorContains(t, ask(time.Millisecond, "--probe=live", health), "not live: ")
	require.ErrorContains(t, ask(time.Minute, "--probe=up", health), `want live or ready, not "up"`)
	require.ErrorContains(t, ask(time.Minute, "--probe=live"), "needs the --health-address")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, []string{"--kubelet-root-dir", root, health}, t.Output(), t.Output()) }()
	require.NoError(t, ask(time.Minute, "--probe=live", health))
	require.ErrorContains(t, ask(time.Second, "--probe=ready", health), "not ready: the kubelet has yet to find the plugin for cpu")
	stop()
	require.NoError(t, <-ended)
}
