package configfile

import (
	"testing"

	"github.com/stretchr/testify/require"
	kjson "sigs.k8s.io/json"
)

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		"cpu:\n  cpus: 0-3 # few\n  whole: yes\nnodes: [0, 010]\nmemory: {0: 1Gi}\nspeed: 100\n",
		"// JSON\n{\"name\": \"a\", \"extra\": null}", "---\n---\nname: a\n---\nname: b", "\xff\xfen\x00:\x00",
		"cpu: &a {cpus: 1}\nextra: *a", "extra: {<<: {cpus: 1}}", "name: &a [*a]", "name: !!binary /w==", "memory: {a: 1e99, b: 1e999999999}", "? [a]\n: b",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var whole, part settings
		wholeErr, partErr := decode(data, &whole, kjson.DisallowUnknownFields), decode(data, &part, kjson.DisallowDuplicateFields)
		if wholeErr == nil {
			require.NoError(t, partErr)
			require.Equal(t, whole, part)
		}
	})
}
