package resourceplugin

import (
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

// FuzzStoredGrants opens a state file whose checksums are right, whatever its grants say.
func FuzzStoredGrants(f *testing.F) {
	const grant = `{"put":{"a main example.com/slots":{"resource":"example.com/slots","container":{"podUID":"a","name":"main"},"requested":2,%s}}}`
	for _, rest := range []string{
		`"amounts":[{"node":0,"quantity":2}],"cgroup":{"mems":"0","oomScoreAdj":5}`,
		`"amounts":[{"node":-7,"type":"NIC","name":"eth0","quantity":-1e308},{"node":1,"quantity":1e308}]`,
		`"envs":{"":""},"mounts":[{}],"devices":[{}],"exclusiveCPUs":"x","earlier":[{}]`,
	} {
		f.Add(fmt.Sprintf(grant, rest))
	}
	f.Add(fmt.Sprintf(grant, `"notes":null`) + "\n" + `{"remove":["a main example.com/slots"]}`)
	f.Add(strings.Replace(fmt.Sprintf(grant, `"notes":null`), "a main", "another key", 1))
	f.Fuzz(func(t *testing.T, changes string) {
		var file []byte
		for line := range strings.SplitSeq(`{"format":"resource-plugin-state","version":1}`+"\n"+changes, "\n") {
			file = fmt.Appendf(file, "%08x %s\n", crc32.ChecksumIEEE([]byte(line)), line)
		}
		dir, plugin := t.TempDir(), slotPlugin()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "state"), file, 0o600))
		l, err := newLedger(dir, []Plugin{plugin}, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		defer l.journal.Close()
		require.NoError(t, l.refresh(t.Context()))
		report := func() *extension.Update {
			current, err := l.view(t.Context(), slots)
			require.NoError(t, err)
			update := encodeUpdate(slots, &view{}, current)
			_, err = proto.Marshal(update)
			require.NoError(t, err)
			return update
		}

		for _, listed := range report().Changed {
			require.NoError(t, l.removePod(t.Context(), plugin, listed.Container.PodUid))
		}
		require.Empty(t, report().Changed, "the kubelet must be able to release all that is listed")
		_, err = l.allocate(t.Context(), plugin, Request{Container: Container{PodUID: "new", Name: "main"}, Resource: slots, Quantity: 4})
		require.NoError(t, err)
	})
}
