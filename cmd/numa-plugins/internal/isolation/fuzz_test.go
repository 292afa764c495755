package isolation

import (
	"encoding/json"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzLatency(f *testing.F) {
	for _, seed := range []string{"0", "20us", "20µs", "1s", "1.5us", "-0s", "1000001us", "9223372036854775807ns"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if latency, valid := parseLatency(text); valid {
			require.True(t, latency >= 0 && latency <= maxLatency)
			again, _ := parseLatency(latency.String())
			require.Equal(t, latency, again)
		}
	})
}

func FuzzMask(f *testing.F) {
	for _, seed := range []string{"0", "ff", "1,00000000", "-1", "0x1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if cpus, err := parseMask(text); err == nil {
			again, err := parseMask(formatMask(cpus))
			require.NoError(t, err)
			require.Equal(t, cpus.List(), again.List())
		}
	})
}

func FuzzDemands(f *testing.F) {
	f.Add([]byte(`{"granted":{"exclusive":[2,3],"latencies":{"2":"20us"}},"lost":{"exclusive":[4]},"lostUntil":"2200-01-01T00:00:00Z"}`))
	f.Add([]byte(`{"granted":{"exclusive":[-1]}}`))
	f.Add([]byte(`{"granted":{"exclusive":[9000000000000000000],"latencies":{"-1":"1s"}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var all demands
		if json.Unmarshal(data, &all) != nil {
			return
		}
		d := all.current()
		require.Equal(t, d.exclusive.List(), cpusOf(bitsOf(d.exclusive)).List(), "each must be a CPU that a mask can hold")
		stored, err := json.Marshal(d)
		require.NoError(t, err)
		var again demand
		require.NoError(t, json.Unmarshal(stored, &again))
		require.Equal(t, d.exclusive.List(), again.exclusive.List())
		require.True(t, maps.Equal(d.latencies, again.latencies))
	})
}
