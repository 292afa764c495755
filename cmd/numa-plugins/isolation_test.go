package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIsolationSettingsAreChecked(t *testing.T) {
	check := func(settings string, args ...string) error {
		args = append(args, "--check", "--host-root", t.TempDir(), "--config", writeConfig(t, "cpu: {isolation: {"+settings+"}}"))
		return run(t.Context(), args, t.Output(), t.Output())
	}
	for settings, want := range map[string]string{
		"irq: true":            `unknown field "cpu.isolation.irq"`,
		"irqs: 2":              `"cpu.isolation.irqs": bad value "2"`,
		"minWakeupLatency: 20": `"cpu.isolation.minWakeupLatency": bad value "20": want whole microseconds with a unit`,
		"minWakeupLatency: on": "to 1s, or off",
		"minWakeupLatency: 0":  "cpu.isolation.minWakeupLatency: cannot write",
		"workqueues: on":       "cpu.isolation.workqueues: cannot write",
	} {
		require.ErrorContains(t, check(settings), want)
	}
	require.NoError(t, check("irqs: false, minWakeupLatency: null"))
	require.NoError(t, check("minWakeupLatency: off"))
	require.NoError(t, check("irqs: true", "--plugins", "memory"))
}
