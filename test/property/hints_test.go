package property

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// checkOften multiplies rapid's number of cases, for properties that take microseconds.
func checkOften(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	for range 50 {
		rapid.Check(t, property)
	}
}

// hintLists generates what providers say about one resource on a machine with
// the given nodes: no preference, no fit, or a few hints.
func hintLists(nodes numa.Mask) *rapid.Generator[[]numa.Hint] {
	hint := rapid.Custom(func(t *rapid.T) numa.Hint {
		mask := numa.Mask(rapid.Uint64Range(0, uint64(nodes)).Draw(t, "mask")) & nodes
		if rapid.Bool().Draw(t, "single node") {
			mask = numa.MaskOf(rapid.SampledFrom(nodes.Nodes()).Draw(t, "node"))
		}
		return numa.Hint{Mask: mask, Preferred: rapid.Bool().Draw(t, "preferred")}
	})
	return rapid.Custom(func(t *rapid.T) []numa.Hint {
		// rapid favours the ends of a range, and these two cases decide too much to be common.
		switch rapid.IntRange(0, 15).Draw(t, "kind") {
		case 7, 8:
			return nil
		case 9:
			return []numa.Hint{}
		default:
			return rapid.SliceOfN(hint, 1, 6).Draw(t, "hints")
		}
	})
}

// firstNodes returns the mask of a machine whose nodes are numbered from zero.
func firstNodes(count int) numa.Mask { return 1<<count - 1 }

// everyMask returns a hint for each set of nodes, as the CPU and memory managers do on an empty machine.
func everyMask(nodes int, preferred func(numa.Mask) bool) []numa.Hint {
	var hints []numa.Hint
	for mask := numa.Mask(1); mask <= firstNodes(nodes); mask++ {
		hints = append(hints, numa.Hint{Mask: mask, Preferred: preferred(mask)})
	}
	return hints
}

// preferringWidth prefers the masks of so many nodes.
func preferringWidth(count int) func(numa.Mask) bool {
	return func(mask numa.Mask) bool { return mask.Count() == count }
}
