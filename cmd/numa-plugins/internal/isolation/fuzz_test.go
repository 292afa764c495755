package isolation

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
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

// FuzzRecord holds that whatever is stored can be put back, and that a value derived from it suits the demand.
func FuzzRecord(f *testing.F) {
	for _, original := range []string{"0-15", "10", "0-2000000000", "n/a", "0", "00", "-5", "100"} {
		f.Add([]byte(`{"changes":{"a":{"original":"`+original+`","ours":["0,2-9"]},"b":{}}}`), uint16(20))
	}
	exclusive := mustParse("1,10")
	microseconds := func(limit string) int {
		if limit == anyLatency {
			return math.MaxInt
		}
		n, _ := strconv.Atoi(limit)
		return n
	}
	f.Fuzz(func(t *testing.T, data []byte, limit uint16) {
		// Putting back works even where the record cannot be saved, which spares the disk.
		r := record{path: filepath.Join(os.DevNull, "record")}
		if json.Unmarshal(data, &r) != nil {
			return
		}
		host, want := map[string]string{}, map[string]string{}
		var values []value
		for name, c := range r.Changes {
			if list, err := avoid(topology, exclusive)(c.Original); err == nil {
				cpus, err := machine.ParseList(list)
				require.NoError(t, err)
				require.Empty(t, cpus.Intersection(exclusive).List())
			}
			if text, err := stricter(c.Original, Latency(limit)); err == nil {
				require.Regexp(t, `^(n/a|[1-9]\d*)$`, text)
				require.Equal(t, min(int(limit), max(0, microseconds(c.Original))), microseconds(text))
			}
			if len(c.Ours) > 0 {
				host[name], want[name] = c.Ours[0], c.Original
				values = append(values, value{
					name:  name,
					read:  func() (string, error) { return host[name], nil },
					write: func(text string) error { host[name] = text; return nil },
					suit:  func(original string) (string, error) { return original, nil },
				})
			}
		}
		require.Empty(t, r.converge(values))
		require.Equal(t, want, host)
		require.False(t, (&record{Changes: r.Changes}).holdsChanges())
	})
}
