package explain

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

func offer(resource string, hints ...numa.Hint) numa.Offer {
	return numa.Offer{Resource: resource, Hints: hints}
}

func TestWhyAMergeFailed(t *testing.T) {
	first, second := numa.Hint{Mask: 0b01, Preferred: true}, numa.Hint{Mask: 0b10, Preferred: true}
	for want, offers := range map[string][]numa.Offer{
		"no NUMA node has room for memory":                                               {offer("cpu", first), offer("memory")},
		"cpu is too large for one NUMA node":                                             {offer("cpu", numa.Hint{Mask: 0b11, Preferred: true})},
		"what is free of cpu is scattered: it fits on no fewer than NUMA nodes 0-1":      {offer("cpu", numa.Hint{Mask: 0b111}, numa.Hint{Mask: 0b11})},
		"no set of NUMA nodes suits all that it needs: cpu fits on {0}; gpu fits on {1}": {offer("cpu", numa.Hint{Mask: 0b11}, first), offer("gpu", second)},
	} {
		var log Log
		log.Merged("a", Merge{Policy: align.PolicySingleNode, Offers: offers})
		assert.Equal(t, want, log.Entries("a")[0].Why)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var (
		log   Log
		hints []numa.Hint
	)
	for mask := numa.Mask(255); mask > 0; mask-- {
		hints = append(hints, numa.Hint{Mask: mask, Preferred: mask.Count() == 1})
	}
	for i := range MaxRefused + 10 {
		p := &record.Pod{UID: types.UID(fmt.Sprint(i))}
		for container := range maxMerges + 1 {
			log.Merged(p.UID, Merge{Container: fmt.Sprint(container), Offers: []numa.Offer{offer("cpu", hints[:40]...)}})
		}
		log.Merged(p.UID, Merge{Container: "0", Offers: []numa.Offer{offer("cpu", hints...)}})
		log.Refused(p, policy.Rejection{Message: "the cause"})
		log.Refused(p, policy.Rejection{Message: "its echo"})
		log.Ended(p.UID)
	}
	assert.Empty(t, log.entries)
	require.Len(t, log.Refusals(), MaxRefused)
	oldest := log.Refusals()[0]
	assert.EqualValues(t, "10", oldest.UID)
	assert.Equal(t, "the cause", oldest.Message)
	require.Len(t, oldest.Entries, maxMerges)
	last := oldest.Entries[maxMerges-1]
	assert.Len(t, last.Offers[0].Hints, maxHints)
	assert.True(t, last.Offers[0].Hints[7].Preferred)
	assert.Equal(t, []int{255 - maxHints}, last.Omitted)
}
