package cpumask

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

func TestSetsAgreeWithCpusets(t *testing.T) {
	lists := []string{"", "0", "63", "64", "0-1", "0-63", "0-64", "1,3,5", "62-65,127-128", "5,0-3,2-4", "0-511", "1-255,257-511", "8191"}
	for _, first := range lists {
		a, err := cpuset.Parse(first)
		require.NoError(t, err)
		s := Parse(first)
		assert.Equal(t, []any{a.String(), a.Size(), a.IsEmpty(), a.List()}, []any{s.String(), s.Size(), s.IsEmpty(), s.List()}, first)
		for _, second := range lists {
			b, _ := cpuset.Parse(second)
			other := Parse(second)
			assert.True(t, From(a.Union(b)).Equals(s.Union(other)), "%s with %s", first, second)
			assert.True(t, From(a.Intersection(b)).Equals(s.Intersection(other)), "%s in %s", first, second)
			assert.True(t, From(a.Difference(b)).Equals(s.Difference(other)), "%s without %s", first, second)
			assert.Equal(t, []bool{a.Equals(b), a.IsSubsetOf(b)}, []bool{s.Equals(other), s.IsSubsetOf(other)}, "%s and %s", first, second)
		}
		assert.Equal(t, a.String(), s.String(), "it has not changed")
	}
}

func TestWhatIsNoListIsEmpty(t *testing.T) {
	for _, list := range []string{"0,", "3-1", "0-1-2", "x", "-1", "0-2000000000"} {
		assert.True(t, Parse(list).IsEmpty(), list)
	}
}
