package wishes

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRead(f *testing.F) {
	for name, known := range annotations {
		f.Add(name, "true", "")
		f.Add(name, known.values[0], `{"numa_binding": "true"}`)
	}
	f.Add("unknown", "\x1b[31m", `{"numa_binding": true}`)
	f.Fuzz(func(t *testing.T, name, value, enhancement string) {
		pod := map[string]string{prefix + name: value, katalystEnhancement: enhancement}
		w, _ := Allowed{}.Read(pod)
		require.Zero(t, w, "a pod must get nothing that the node does not allow")

		all := Allowed(slices.Collect(maps.Keys(annotations)))
		if w, err := all.Read(pod); err != nil {
			require.ErrorContains(t, err, name)
			require.Less(t, len(err.Error()), len(name)+1024)
			require.Equal(t, Wishes{NUMABind: katalystBinds(enhancement)}, w)
		}
	})
}
