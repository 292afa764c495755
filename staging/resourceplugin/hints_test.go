package resourceplugin

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNodeHintsPreferTheWidthOfAnIdleMachine(t *testing.T) {
	nodes := []int{0, 2, 5}
	width := func(least int) func([]int) bool { return func(set []int) bool { return len(set) >= least } }
	require.Equal(t, []Hint{{[]int{0, 2}, true}, {[]int{0, 5}, true}, {[]int{2, 5}, true}, {nodes, false}}, NodeHints(nodes, width(2), width(2)))
	require.Equal(t, []Hint{{nodes, false}}, NodeHints(nodes, width(3), width(1)))
	require.Equal(t, []Hint{{nodes, true}}, NodeHints(nodes, width(3), width(3)))
	require.Equal(t, []Hint{}, NodeHints(nodes, width(4), width(4)))
}

func TestHintsStayWithinTheLimitOnAnyMachine(t *testing.T) {
	nodes := make([]int, 64)
	for i := range nodes {
		nodes[i] = i
	}
	always := func([]int) bool { return true }
	require.Len(t, NodeHints(nodes[:10], always, always), 1023)
	hints := NodeHints(nodes, always, always)
	require.Len(t, hints, maxHints)
	require.Equal(t, nodes, hints[maxHints-1].Nodes)
	all := func(set []int) bool { return slices.Equal(set, nodes) }
	require.Equal(t, []Hint{{nodes, true}}, NodeHints(nodes, all, all))
	require.Len(t, heldHints([]int{3}, nodes), maxHints)
}

func TestAWideRequestFindsTheIdleNodesOfALargeMachine(t *testing.T) {
	for _, c := range []struct{ nodes, busy, wanted int }{{16, 1, 7}, {32, 3, 4}, {64, 9, 30}} {
		var nodes []int
		for node := range c.nodes {
			nodes = append(nodes, node)
		}
		fits := func(set []int) bool {
			return len(slices.DeleteFunc(slices.Clone(set), func(node int) bool { return node < c.busy })) >= c.wanted
		}
		best := NodeHints(nodes, fits, func(set []int) bool { return len(set) >= c.wanted })[0]
		require.Equal(t, Hint{Nodes: nodes[c.busy:][:c.wanted], Preferred: true}, best)
	}
}
