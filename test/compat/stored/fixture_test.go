package stored

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// What testdata/aa55602/README.md describes.
const (
	bootID       = "5452d6fe-4f1f-428b-b39b-1f11b0205421"
	pinnedUID    = "05c61e7f-d476-41f9-b0ae-e07d5a7adbdc"
	sharedUID    = "7dba6a44-19e7-420b-9213-87e1f8f30fa9"
	resizedUID   = "a1d3fbd0-a3ca-4861-9b2e-0ff558f4390b"
	releasingUID = "d32928a4-476b-46ad-b5c8-d639cb66eb3e"

	nic        = "resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth"
	nodeMemory = 25273536512
	mi         = 1 << 20
)

var (
	nicEnvs        = map[string]string{"NIC_NAME": "lo"}
	nicAnnotations = map[string]string{"resource-plugins.kubeletresourceplugins.github.io/nic": "lo"}
)

// copyOf returns a copy of a stored folder, since opening one may write to it.
func copyOf(t *testing.T, folder string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata/aa55602", folder))))
	return dir
}
