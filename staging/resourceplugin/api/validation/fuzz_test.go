package validation

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

func FuzzList(f *testing.F) {
	for _, seed := range []string{"0-3,8", "7,7,0", "3-1", "0-2000000000", "+1", "1--2", " 1", "0,", "-0", "0--0"} {
		f.Add(seed)
	}
	present := cpuset.New(0, 1, 2, 3, 7, 8, 63)
	f.Fuzz(func(t *testing.T, text string) {
		canonical, err := list("CPUs", text, present, 64)
		if err != nil {
			require.Less(t, len(err.Error()), 1024)
			return
		}
		want, err := cpuset.Parse(text)
		require.NoError(t, err)
		require.True(t, want.IsSubsetOf(present))
		require.Equal(t, want.String(), canonical)
	})
}
