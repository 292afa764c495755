package cpupool

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzList(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", " 0 - 3 , 8 ", "3-1", "0-2000000000", "1 2", strings.Repeat("0-9999,", 100) + "0"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var list, again List
		if list.UnmarshalText(text) == nil {
			require.NoError(t, again.UnmarshalText([]byte(list.String())))
			require.True(t, list.Equals(again.CPUSet))
		}
	})
}

// One that filled a settings file would take many minutes to expand.
func TestAListMayNotRepeatItselfWithoutEnd(t *testing.T) {
	var list List
	require.NoError(t, list.UnmarshalText([]byte("0-8191,0-8191")))
	require.ErrorContains(t, list.UnmarshalText([]byte(strings.Repeat("0-99999,", 100_000)+"0")), "a list of CPUs")
}
