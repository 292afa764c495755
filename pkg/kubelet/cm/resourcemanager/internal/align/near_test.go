package align

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

func TestChooseBesideDevices(t *testing.T) {
	preferred := func(mask numa.Mask) numa.Hint { return numa.Hint{Mask: mask, Preferred: true} }
	for name, tc := range map[string]struct {
		near Near
		// usual and thin are what the topology manager makes of all hints, and of those beside the devices.
		usual, thin numa.Hint
		offered     []numa.Hint
		want        Choice
	}{
		"no devices":              {usual: preferred(0b0001), want: Choice{Verdict: Verdict{preferred(0b0001), true}}},
		"one of two nodes":        {near: Near{Nodes: 0b1100}, usual: preferred(0b0001), thin: preferred(0b0100), want: Choice{Verdict{preferred(0b0100), true}, true}},
		"wider than the device":   {near: Near{Nodes: 0b1000}, usual: preferred(0b0011), thin: preferred(0b1001), want: Choice{Verdict{preferred(0b1001), true}, true}},
		"binding":                 {near: Near{0b0010, policyRestricted}, usual: preferred(0b0001), thin: preferred(0b0010), want: Choice{Verdict: Verdict{preferred(0b0010), true}}},
		"worse beside them":       {near: Near{Nodes: 0b0010}, usual: preferred(0b0001), thin: numa.Hint{Mask: 0b0011}, want: Choice{Verdict: Verdict{preferred(0b0001), true}}},
		"binding, and no room":    {near: Near{0b0010, policyRestricted}, usual: preferred(0b0001), thin: numa.Hint{Mask: 0b0011}, want: Choice{Verdict: Verdict{preferred(0b0001), false}}},
		"scattered either way":    {near: Near{Nodes: 0b0100}, usual: numa.Hint{Mask: 0b0011}, thin: numa.Hint{Mask: 0b0101}, offered: []numa.Hint{{Mask: 0b0101}}, want: Choice{Verdict{numa.Hint{Mask: 0b0101}, true}, true}},
		"too narrow for an offer": {near: Near{Nodes: 0b0100}, usual: numa.Hint{Mask: 0b0011}, thin: numa.Hint{Mask: 0b0100}, offered: []numa.Hint{{Mask: 0b0101}}, want: Choice{Verdict: Verdict{numa.Hint{Mask: 0b0011}, true}}},
	} {
		got := tc.near.Choose([]numa.Offer{{Hints: tc.offered}}, func(keep func(numa.Mask) bool) (numa.Hint, bool) {
			if keep == nil {
				return tc.usual, true
			}
			return tc.thin, true
		})
		assert.Equal(t, tc.want, got, name)
	}
}
