package isolation

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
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

func (d demand) without(cpus cpuset.CPUSet) demand {
	rest := demand{d.exclusive.Difference(cpus), maps.Clone(d.latencies)}
	maps.DeleteFunc(rest.latencies, func(cpu int, _ Latency) bool { return cpus.Contains(cpu) })
	return rest
}

// demands is the file that instances share.
type demands struct {
	Granted demand `json:"granted"`
	// Lost is what an earlier instance knew of and no grant accounts for, as after a loss
	// of state. It stands for a while, in which the kubelet asks for its owners again.
	Lost      demand    `json:"lost"`
	LostUntil time.Time `json:"lostUntil"`
}

func (all demands) current() demand {
	if time.Now().After(all.LostUntil) {
		return all.Granted
	}
	d := demand{all.Granted.exclusive.Union(all.Lost.exclusive), map[int]Latency{}}
	maps.Copy(d.latencies, all.Lost.latencies)
	maps.Copy(d.latencies, all.Granted.latencies)
	return d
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
	for _, cpu := range slices.AppendSeq(slices.Clone(stored.Exclusive), maps.Keys(stored.Latencies)) {
		if cpu < 0 || cpu >= machine.CPULimit {
			return fmt.Errorf("no machine has a CPU %d", cpu)
		}
	}
	*d = demand{exclusive: cpuset.New(stored.Exclusive...), latencies: map[int]Latency{}}
	for cpu, text := range stored.Latencies {
		if latency, valid := parseLatency(text); valid {
			d.latencies[cpu] = latency
		}
	}
	return nil
}
