package static

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
)

// translate is for a machine where CPU n+8 is the sibling of CPU n.
func translate(t *testing.T, text string) (string, error) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte("kind: KubeletConfiguration\nmaxPods: 110\n"+text), 0o600))
	return Translate(path, machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 4, Threads: 2}.Topology())
}

func TestBothManagers(t *testing.T) {
	got, err := translate(t, `
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: "true", align-by-socket: "false", prefer-align-cpus-by-uncorecache: "true"}
kubeReserved: {cpu: 1500m, memory: 1Gi}
systemReserved: {cpu: 1}
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 1, limits: {memory: 1124Mi}}]
`)
	require.NoError(t, err)
	require.Equal(t, `# For --plugins=cpu,memory
cpu:
  pinDaemonSets: true
  reservedCPUs: 0-1,8
  wholeCores: true
memory:
  bindFractional: true
  reservedMemory:
  - limits:
      memory: 1124Mi
    numaNode: 1
`, got)
}

func TestAListOfCPUsOutranksACount(t *testing.T) {
	got, err := translate(t, "cpuManagerPolicy: static\nreservedSystemCPUs: 3\nkubeReserved: {cpu: 2}")
	require.NoError(t, err)
	require.Contains(t, got, "# For --plugins=cpu\n")
	require.Contains(t, got, `reservedCPUs: "3"`)
}

func TestMistakesAreNamed(t *testing.T) {
	const static = "cpuManagerPolicy: static\n"
	for want, text := range map[string]string{
		"neither cpuManagerPolicy":        "cpuManagerPolicy: none",
		"have 0 CPUs between them":        static,
		"have 99 CPUs between them":       static + "kubeReserved: {cpu: 99}",
		`"kubeReserved.cpu": bad value`:   static + "kubeReserved: {cpu: 1e-999999999}",
		"novel: the plugins have no":      static + "reservedSystemCPUs: 0\ncpuManagerPolicyOptions: {novel: true}",
		`full-pcpus-only: bad value "si"`: static + "reservedSystemCPUs: 0\ncpuManagerPolicyOptions: {full-pcpus-only: si}",
	} {
		_, err := translate(t, text)
		require.ErrorContains(t, err, want)
	}
}
