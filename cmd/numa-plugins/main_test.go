package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func writeConfig(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestCheckPrintsTheZones(t *testing.T) {
	var out bytes.Buffer
	config := writeConfig(t, "apiVersion: v1\r\nkind: Config\r\nnic:\r\n  interfaces:\r\n  - {name: lo, speedMbps: 1000, reservedMbps: 100, numaNode: 0}\r\n")
	require.NoError(t, run(t.Context(), []string{"--check", "--plugins", "nic,cpu", "--config", config}, &out, t.Output()))
	require.Regexp(t, `(?m)^cpu +0 `, out.String())
	require.Regexp(t, `(?m)/nic-bandwidth +0 +lo +1000 +900$`, out.String())
	require.NotContains(t, out.String(), "memory")
}

func TestMistakesAreNamed(t *testing.T) {
	reserve := func(entries string) []string {
		return []string{"--config", writeConfig(t, "memory: {reservedMemory: ["+entries+"]}")}
	}
	for want, args := range map[string][]string{
		`unknown plugin "gpu"`:                                                       {"--plugins", "cpu,gpu"},
		"want at least one":                                                          {"--plugins="},
		`unexpected argument "cpu"`:                                                  {"cpu"},
		"no such file":                                                               {"--config", "/nonexistent.yaml"},
		`unknown field "cpu.reservedCpus"`:                                           {"--config", writeConfig(t, "cpu: {reservedCpus: 0}")},
		`"cpu.reservedCPUs": bad value "a"`:                                          {"--config", writeConfig(t, "cpu: {reservedCPUs: a}")},
		"cpu.reservedCPUs: 99999 is not":                                             {"--config", writeConfig(t, "cpu: {reservedCPUs: 99999}")},
		"[0].numaNode: the machine has no NUMA node 999":                             reserve("{numaNode: 999}"),
		"[0].limits.memory: 1Ei is not between":                                      reserve("{limits: {memory: 1Ei}}"),
		"[0].limits.memory: 500m is less than a byte":                                reserve("{limits: {memory: 500m}}"),
		"[0].limits.memory: 2000m is only 2 bytes":                                   reserve("{limits: {memory: 2000m}}"),
		`[0].limits.memory: bad value "1e-999999999"`:                                reserve("{limits: {memory: 1e-999999999}}"),
		`[0].limits.memory: bad value "1e999999999"`:                                 reserve("{limits: {memory: 1e999999999}}"),
		`memory.cpulessNodes: bad value "true"`:                                      {"--config", writeConfig(t, "memory: {cpulessNodes: true}")},
		`memory.gpuResources[0]: bad value "["`:                                      {"--config", writeConfig(t, "memory: {gpuResources: ['[']}")},
		`cpu.reservedNamespaces[0]: bad value "["`:                                   {"--config", writeConfig(t, "cpu: {reservedNamespaces: ['[']}")},
		`cpu.allowedAnnotations[0]: bad value "all": want one of exclusive-domain, `: {"--config", writeConfig(t, "cpu: {allowedAnnotations: [all]}")},
		"want KubeletConfiguration":                                                  {"--from-kubelet-config", writeConfig(t, "kind: Pod")},
		"the machine has no hugepages-3Mi":                                           reserve("{limits: {hugepages-3Mi: 3Mi}}"),
		"[1].limits.memory: NUMA node 0 is listed twice":                             reserve("{limits: {memory: 1Mi}}, {limits: {memory: 1Mi}}"),
	} {
		require.ErrorContains(t, run(t.Context(), append(args, "--check"), t.Output(), t.Output()), want)
	}
}

func TestRunServesUntilStopped(t *testing.T) {
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(root) }()
	sockets := func(prefix string) []string {
		paths, _ := filepath.Glob(filepath.Join(root, "plugins_registry", prefix+"*"))
		return paths
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, []string{"--kubelet-root-dir", root, "--plugins", "cpu,memory,nic"}, t.Output(), t.Output())
	}()
	require.Eventually(t, func() bool { return len(sockets("cpu"))+len(sockets("memory"))+len(sockets("nic")) == 3 }, time.Minute, 10*time.Millisecond)
	require.FileExists(t, filepath.Join(root, "plugins", "numa-plugins", "state"))
	stop()
	require.NoError(t, <-ended)
	require.Empty(t, sockets(""))
}
