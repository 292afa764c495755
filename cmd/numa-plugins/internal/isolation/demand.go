package isolation

import (
	"encoding/json"
	"maps"

	"k8s.io/utils/cpuset"
)

// demand is what the grants require of the host. The zero value requires nothing.
type demand struct {
	exclusive cpuset.CPUSet
	// latencies holds the limits on some of the exclusive CPUs.
	latencies map[int]Latency
}

func (d demand) equal(other demand) bool {
	return d.exclusive.Equals(other.exclusive) && maps.Equal(d.latencies, other.latencies)
}

// exceeds reports whether d requires something that other does not.
func (d demand) exceeds(other demand) bool {
	for cpu, latency := range d.latencies {
		if had, found := other.latencies[cpu]; !found || latency < had {
			return true
		}
	}
	return !d.exclusive.IsSubsetOf(other.exclusive)
}

type storedDemand struct {
	Exclusive []int          `json:"exclusive"`
	Latencies map[int]string `json:"latencies"`
}

func (d demand) MarshalJSON() ([]byte, error) {
	stored := storedDemand{Exclusive: d.exclusive.List(), Latencies: map[int]string{}}
	for cpu, latency := range d.latencies {
		stored.Latencies[cpu] = latency.String()
	}
	return json.Marshal(stored)
}

func (d *demand) UnmarshalJSON(data []byte) error {
	var stored storedDemand
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*d = demand{exclusive: cpuset.New(stored.Exclusive...), latencies: map[int]Latency{}}
	for cpu, text := range stored.Latencies {
		if latency, valid := parseLatency(text); valid {
			d.latencies[cpu] = latency
		}
	}
	return nil
}
