package numa

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzMask(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", "63", "64", "0-2000000000", "-1", "1,,2"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var mask, again Mask
		if mask.UnmarshalText(text) != nil {
			return
		}
		require.NoError(t, again.UnmarshalText([]byte(mask.String())))
		require.Equal(t, mask, again)
	})
}
