package resourcemanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// withOwners runs the pods a to d on CPUs 1 to 4, once with cgroups that the kubelet can write and once without.
// regrant gives some of them other CPUs, as a plugin does that has lost track.
func withOwners(t *testing.T, test func(t *testing.T, n *node, regrant func(map[types.UID]string))) {
	t.Helper()
	for name, prepare := range map[string]func(*node){"cgroups": (*node).withKernel, "runtime only": func(*node) {}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(c *Config) { c.TopologyPolicy = align.PolicyNone }, func(t *testing.T, n *node) {
				n.killKubelet()
				prepare(n)
				n.startKubelet()
				cpus := newFakePlugin(cpu)
				cpus.states, cpus.options.Pushes = true, true
				// A report of another quantity would not be believed.
				cpus.edit = func(a *pluginapi.ResourceAllocation) { a.ResourceAllocation[cpu].AllocatedQuantity = 1 }
				n.start(cpus)
				for _, name := range []string{"a", "b", "c", "d"} {
					n.run(newPod(name, "cpu=1"))
				}
				require.Equal(t, []string{"1", "2", "3", "4"}, placesOf(n, "a", "b", "c", "d"))
				test(t, n, func(grants map[types.UID]string) {
					cpus.change(func() {
						for uid, list := range grants {
							cpus.held[endpoint.Key{Pod: uid, Container: mainContainer}] = cpusOf(list)
						}
					})
					n.wait(time.Minute)
				})
			})
		})
	}
}

func placesOf(n *node, pods ...types.UID) (places []string) {
	for _, uid := range pods {
		places = append(places, n.kernelCPUs(uid))
	}
	return places
}

func TestOnlyOneOfTwoOwnersMovesToAFreeCPU(t *testing.T) {
	withOwners(t, func(t *testing.T, n *node, regrant func(map[types.UID]string)) {
		regrant(map[types.UID]string{"a": "7", "b": "7"})
		assert.Contains(t, [][]string{{"7", "2"}, {"1", "7"}}, placesOf(n, "a", "b"))
	})
}

func TestOnlyOneOfTwoWaitingOwnersGetsACPUThatIsLeft(t *testing.T) {
	withOwners(t, func(t *testing.T, n *node, regrant func(map[types.UID]string)) {
		regrant(map[types.UID]string{"a": "3", "b": "3"})
		require.Equal(t, []string{"1", "2", "3"}, placesOf(n, "a", "b", "c"))
		regrant(map[types.UID]string{"c": "7"})
		assert.Contains(t, [][]string{{"3", "2", "7"}, {"1", "3", "7"}}, placesOf(n, "a", "b", "c"))
	})
}

func TestAThirdOwnerDoesNotSlipIntoATrade(t *testing.T) {
	withOwners(t, func(t *testing.T, n *node, regrant func(map[types.UID]string)) {
		regrant(map[types.UID]string{"a": "2", "b": "1", "c": "1"})
		assert.Equal(t, []string{"2", "1", "3"}, placesOf(n, "a", "b", "c"))
	})
}

func TestAnOwnerFollowsATradeOntoACPUThatItFrees(t *testing.T) {
	withOwners(t, func(t *testing.T, n *node, regrant func(map[types.UID]string)) {
		regrant(map[types.UID]string{"a": "1,5"})
		require.Equal(t, "1,5", n.kernelCPUs("a"))
		regrant(map[types.UID]string{"a": "2", "b": "1", "c": "5"})
		assert.Equal(t, []string{"2", "1", "5"}, placesOf(n, "a", "b", "c"))
	})
}

func TestOnlyOneOfTwoTradesGetsACPUThatBothNeed(t *testing.T) {
	withOwners(t, func(t *testing.T, n *node, regrant func(map[types.UID]string)) {
		regrant(map[types.UID]string{"a": "2,7", "b": "1", "c": "4,7", "d": "3"})
		assert.Contains(t, [][]string{{"2,7", "1", "3", "4"}, {"1", "2", "4,7", "3"}}, placesOf(n, "a", "b", "c", "d"))
	})
}
