//go:build e2e

package upstream

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// localImages stand in for upstream's of the same name. build/upstream/images.sh makes the layers.
var localImages = map[string]struct {
	layer    string
	settings map[string]any
}{
	"agnhost":           {"agnhost", map[string]any{"Entrypoint": []string{"/agnhost"}, "Cmd": []string{"pause"}}},
	"busybox":           {"busybox", map[string]any{"Cmd": []string{"sh"}}},
	"glibc-dns-testing": {"glibc-dns-testing", map[string]any{"Cmd": []string{"sh"}}},
	"nginx":             {"nginx", map[string]any{"Cmd": []string{"nginx"}}},
	"nonewprivs":        {"nonewprivs", map[string]any{"Cmd": []string{"nnp"}}},
	"nonroot":           {"busybox", map[string]any{"Cmd": []string{"sh"}, "User": "1234"}},
	"pause":             {"pause", map[string]any{"Entrypoint": []string{"/pause"}, "User": "65535:65535"}},
}

// importImages imports the local images under the names and tags that the suite asks for.
func importImages(t *testing.T, n *testbed.Node) {
	t.Helper()
	listing, err := n.Run(t.Context(), "e2e_node.test", "--list-images")
	require.NoError(t, err)
	imported := map[string]bool{}
	for name := range strings.FieldsSeq(listing) {
		repository, _, _ := strings.Cut(path.Base(name), ":")
		if repository == "jessie-dnsutils" {
			// Its name in 1.35.
			repository = "glibc-dns-testing"
		}
		image, local := localImages[repository]
		// The copies in other registries are there to test credentials.
		if !local || !strings.HasPrefix(name, "registry.k8s.io/") {
			continue
		}
		layer, err := os.ReadFile(filepath.Join(*suiteDir, "layers", image.layer+".tar"))
		require.NoError(t, err)
		settings := maps.Clone(image.settings)
		settings["Env"] = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
		// Or two tags would be one image, and a container's status could name the other.
		settings["Labels"] = map[string]string{"name": name}
		require.NoError(t, n.ImportLayer(t.Context(), name, layer, settings))
		imported[repository] = true
	}
	require.Len(t, imported, len(localImages), "the suite no longer lists one of the local images")
}
