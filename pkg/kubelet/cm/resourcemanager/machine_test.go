package resourcemanager

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestAnswersFollowTheMachine(t *testing.T) {
	system := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(system, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(system, name), []byte(text+"\n"), 0o600))
	}
	scenario(t, func(c *Config) {
		c.System, c.CPUs = os.DirFS(system), cpuset.New(0, 1, 2, 3)
		c.AllowCPUs = func(cpus cpuset.CPUSet) error {
			if cpus.Contains(10) {
				return errors.ErrUnsupported
			}
			return nil
		}
	}, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		verdict := func(name, request, property, value string) string {
			answering(cpus, property, value)
			if rejection := n.add(newPod(name, request)); rejection != nil {
				return rejection.Message
			}
			return ""
		}
		assert.Contains(t, verdict("early", "cpu=0", pluginapi.PropertyCpusetCpus, "8"), "8")

		write("cpu/online", "0-9")
		write("node/online", "0-2")
		write("node/node0/cpulist", "0-3,8")
		write("node/node2/cpulist", "9")
		assert.Empty(t, verdict("cpu", "cpu=1", pluginapi.PropertyCpusetCpus, "8"))
		assert.Empty(t, verdict("node", "cpu=0", pluginapi.PropertyCpusetMems, "2"))
		assert.Contains(t, verdict("apart", "cpu=1", pluginapi.PropertyCpusetCpus, "9"), "on NUMA nodes {2}")

		write("cpu/online", "0-7")
		assert.Contains(t, verdict("gone", "cpu=0", pluginapi.PropertyCpusetCpus, "8-9"), "none of 8-9 is online")
		assert.Empty(t, verdict("pool", "cpu=0", pluginapi.PropertyCpusetCpus, "0-9"))

		write("cpu/online", "0-10")
		assert.Contains(t, verdict("barred", "cpu=0", pluginapi.PropertyCpusetCpus, "10"), "10")
	})
}

func TestClaimsCountAsRequests(t *testing.T) {
	claimed := func(*v1.Pod, string) v1.ResourceList { return v1.ResourceList{cpu: apiresource.MustParse("2")} }
	scenario(t, func(c *Config) { c.Claimed = claimed }, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		spec := newPod("a", "cpu=1")
		spec.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "accelerator"}}
		n.run(spec)
		assert.Equal(t, "0-2", n.cpus("a"))
		assert.Equal(t, `{"cpu":"3"}`, cpus.callsTo(endpoint.MethodAllocate)[0].request.Annotations[pluginapi.AnnotationPodTotal])
		require.NoError(t, n.resize("a", 2))
		assert.Equal(t, "0-3", n.cpus("a"))
	})
}

func TestHintsAreScoredByWhatIsGranted(t *testing.T) {
	var merged []numa.Hint
	scenario(t, func(c *Config) {
		c.ScoreHints, c.Merge = true, func(hints map[string][]numa.Hint) (numa.Hint, bool) {
			merged = hints[cpu]
			return numa.Hint{Mask: 0b01, Preferred: true}, true
		}
	}, func(t *testing.T, n *node) {
		cpus := newFakePlugin(cpu)
		cpus.after = func(_ call, reply any) {
			if supplies, ok := reply.(*pluginapi.GetTopologyAwareAllocatableResourcesResponse); ok {
				supplies.AllocatableResources[cpu].TopologyAwareAllocatableQuantityList = []*pluginapi.TopologyAwareQuantity{{Node: 0, ResourceValue: 4}, {Node: 1, ResourceValue: 4}}
			}
		}
		n.start(cpus)
		n.run(newPod("a", "cpu=3"))
		n.run(newPod("b", "cpu=1"))
		assert.Equal(t, []numa.Hint{{Mask: 0b01, Preferred: true, Score: 75}, {Mask: 0b10, Preferred: true, Score: 1}}, merged)
	})
}
