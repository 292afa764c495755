package static

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

func FuzzTranslate(f *testing.F) {
	f.Add("cpuManagerPolicy: static\nreservedSystemCPUs: 0,8\ncpuManagerPolicyOptions: {full-pcpus-only: true}")
	f.Add("cpuManagerPolicy: static\nkubeReserved: {cpu: 1e99}\nsystemReserved: {cpu: -1e99}")
	f.Add("cpuManagerPolicy: static\nkubeReserved: {cpu: 15999m}\nsystemReserved: {cpu: 1n}")
	f.Add("memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 1, limits: {memory: 1124Mi}}]")
	f.Fuzz(func(t *testing.T, kubelet string) {
		text, err := translate(t, kubelet)
		if err != nil {
			return
		}
		path := filepath.Join(t.TempDir(), "settings.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		var settings struct {
			CPU    cpupool.Config       `json:"cpu"`
			Memory pinning.MemoryConfig `json:"memory"`
		}
		require.NoError(t, configfile.Load(path, &settings), text)
	})
}
