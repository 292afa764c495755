package journal

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzOpen reads any file. Its lines may get their checksums first, which a fuzzer would never find.
func FuzzOpen(f *testing.F) {
	const header = `{"format":"resource-plugin-state","version":1}` + "\n"
	for _, seed := range []string{"", header, header + `{"put":{"a":1,"b":2}}` + "\n" + `{"put":{"c":3},"remove":["a"]}`, header + "null\n[]\n{}", `{"format":"resource-plugin-state","version":2}`} {
		f.Add([]byte(seed), true, []byte("0000"))
		f.Add([]byte(seed), true, []byte{})
		f.Add([]byte(seed), false, []byte{})
	}
	f.Fuzz(func(t *testing.T, data []byte, framed bool, tail []byte) {
		if framed {
			var lines []byte
			for line := range bytes.Lines(data) {
				lines = append(lines, frame(bytes.TrimSuffix(line, []byte("\n")))...)
			}
			data = lines
		}
		dir := t.TempDir()
		j, _ := open(t, dir)
		require.NoError(t, os.WriteFile(j.Path(), append(bytes.Clone(data), tail...), 0o600))
		err := j.Lock(t.Context())
		if errors.Is(err, errNewer) {
			return
		}
		require.NoError(t, err)
		j.Unlock()

		commit(t, j, counts{"later": 1})
		again, log := open(t, dir)
		require.Equal(t, values(t, j), values(t, again))
		require.Empty(t, log.String(), "what one process leaves behind must be whole")
	})
}
