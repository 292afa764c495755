package main

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckPrintsThePCIeDevices(t *testing.T) {
	check := func(settings string) (string, error) {
		var out bytes.Buffer
		args := []string{"--check", "--plugins=cpu,nic,pcie", "--kubelet-root-dir", t.TempDir(), "--config", writeConfig(t, settings)}
		err := run(t.Context(), args, &out, t.Output())
		return out.String(), err
	}
	out, err := check("pcie: {resources: [{name: example.com/gpu}]}")
	require.NoError(t, err)
	require.Regexp(t, `(?m)^example.com/gpu +\(none registered\)`, out)

	// Unquoted, YAML would take both of these for numbers.
	_, err = check("pcie: {resources: [{name: example.com/gpu, addresses: {0: 9999:59:00.0}}]}")
	require.EqualError(t, err, `example.com/gpu "0": the machine has no PCI device 9999:59:00.0`)

	_, err = check("nic: {interfaces: [{name: absent}]}")
	require.ErrorContains(t, err, "pcie.resources: want at least one")
}
