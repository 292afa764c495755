package pcie

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"unicode"

	"github.com/stretchr/testify/require"
)

// FuzzText reads one text as an address, a device's ID, NVIDIA's information file and the device manager's checkpoint.
func FuzzText(f *testing.F) {
	for _, seed := range []string{
		"3B:00.1", "00000000:3b:1f.7", "ffffffff:ff:00.0", "pci_0000_3b_00_1", "../net/eth0::3",
		"Model: \t Any\nGPU UUID: \t GPU-0a1b2c3d\n", "GPU UUID: \t GPU-????\n",
		`{"Data": {"RegisteredDevices": {"example.com/gpu": ["0", "a\u001bb"]}}}`,
	} {
		f.Add(seed)
	}
	const gpuAddress = "0000:3b:00.0"
	asInSysfs := regexp.MustCompile(`^([0-9a-f]{4}|[1-9a-f][0-9a-f]{4,7}):[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$`)
	f.Fuzz(func(t *testing.T, text string) {
		if address, ok := parseAddress(text); ok {
			require.Regexp(t, asInSysfs, address)
			again, _ := parseAddress(address)
			require.Equal(t, address, again)
		}

		l := newLocator(fstest.MapFS{nvidiaGPUs + "/" + gpuAddress + "/information": {Data: []byte(text)}}, Config{})
		if address, ok := l.address(gpu, text); ok {
			require.Regexp(t, asInSysfs, address)
		}
		l.byNVIDIAUUID("GPU-")
		if uuid := l.uuids[gpuAddress]; strings.HasPrefix(uuid, "GPU-") {
			require.Contains(t, text, uuid)
			require.NotContains(t, uuid, "?")
			address, _ := l.byNVIDIAUUID(uuid)
			require.Equal(t, gpuAddress, address)
		}

		registered, err := parseCheckpoint([]byte(text))
		if err != nil {
			return
		}
		stored, err := json.Marshal(map[string]any{"Data": map[string]any{"RegisteredDevices": registered}})
		require.NoError(t, err)
		again, err := parseCheckpoint(stored)
		require.NoError(t, err)
		require.Equal(t, registered, again)
		for _, id := range registered[gpu] {
			require.False(t, strings.ContainsFunc(printable(id), unicode.IsControl))
		}
	})
}
