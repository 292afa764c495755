package resourcemanager

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSettings(f *testing.F) {
	for _, name := range []string{"cpu", "CPU", nic, "hugepages-2Mi", "hugepages-2048Ki", "hugepages-1e999999999", "hugepages-1e-999999999", "a/b/c", ""} {
		f.Add(name, "memory", name, string(PolicyWait))
	}
	f.Add("example.com/reclaimed", "cpu", "cpu", string(PolicyIgnore))
	f.Fuzz(func(t *testing.T, from, to, listed, failurePolicy string) {
		s := Settings{NamesMap: map[string]string{from: to}, FailurePolicies: map[string]string{listed: failurePolicy}, NonResizable: []string{listed}}
		if err := s.WithDefaults().validate(); err != nil {
			require.ErrorContains(t, err, "invalid configuration: ")
			return
		}
		require.Contains(t, []FailurePolicy{PolicyWait, PolicyReject, PolicyIgnore}, FailurePolicy(failurePolicy))
		require.True(t, listed != from || from == to, "no plugin can have a name that is mapped away")
	})
}
