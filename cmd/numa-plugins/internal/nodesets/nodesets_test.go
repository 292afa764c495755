package nodesets

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTheSearchAgreesWithTryingEverySet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 10).Draw(t, "nodes")
		var s Search
		for node := range count {
			if rapid.IntRange(0, 7).Draw(t, "required") == 4 {
				s.Required = append(s.Required, node)
			} else {
				s.Optional = append(s.Optional, node)
			}
		}
		for range rapid.IntRange(0, 3).Draw(t, "needs") {
			need := Need{Want: float64(rapid.IntRange(0, 3*count).Draw(t, "want")), Have: map[int]float64{}}
			for node := range count {
				need.Have[node] = float64(rapid.IntRange(0, 9).Draw(t, "have"))
			}
			s.Needs = append(s.Needs, need)
		}

		var want [][]int
		for mask := 1; mask < 1<<count; mask++ {
			var set []int
			for node := range count {
				if mask>>node&1 == 1 {
					set = append(set, node)
				}
			}
			short := slices.ContainsFunc(s.Needs, func(need Need) bool {
				for _, node := range set {
					need.Want -= need.Have[node]
				}
				return need.Want > 0
			})
			switch {
			case short || slices.ContainsFunc(s.Required, func(node int) bool { return !slices.Contains(set, node) }):
			case want == nil || len(set) < len(want[0]):
				want = [][]int{set}
			case len(set) == len(want[0]):
				want = append(want, set)
			}
		}
		slices.SortFunc(want, slices.Compare)
		require.Equal(t, want, s.Narrowest())
	})
}

func TestALongListIsSampledAroundEveryNode(t *testing.T) {
	need := Need{Want: 8, Have: map[int]float64{}}
	s := Search{Needs: []Need{need}, Distance: func(from, to int) int { return min(1, from%8^to%8) }}
	for node := range 64 {
		s.Optional, need.Have[node] = append(s.Optional, node), 1
	}
	sets := s.Narrowest()
	require.LessOrEqual(t, len(sets), 2*sampleSize)
	require.Contains(t, sets, []int{7, 15, 23, 31, 39, 47, 55, 63})
}
