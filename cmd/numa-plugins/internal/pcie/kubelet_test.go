package pcie

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
)

// kubelet runs the plugin beside the real cpu and memory plugins. CPUs 1-3 and 4-7 can be exclusive.
type kubelet struct {
	*plugintest.Node
	t *testing.T
}

func newKubelet(t *testing.T, policy, scope string) kubelet {
	h := twoSockets()
	peers, err := pinning.Plugins(machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 4, Threads: 1}.Topology(), &cpupool.Config{}, &pinning.MemoryConfig{})
	require.NoError(t, err)
	h.peers = peers
	options := plugintest.Options{TopologyPolicy: policy, TopologyScope: scope, Devices: map[string][]plugintest.Device{}, Logger: slog.New(slog.DiscardHandler)}
	for resource, devices := range h.request("").Devices {
		for _, d := range devices {
			options.Devices[resource] = append(options.Devices[resource], plugintest.Device{ID: d.ID, Nodes: d.Nodes})
		}
	}
	return kubelet{plugintest.New(t, options, append(slices.Clip(peers), h.chooser(t).Plugin())...), t}
}

// has returns a container's devices and its memory nodes.
func (k kubelet) has(pod, container string) string {
	c := k.Container(pod, container)
	return fmt.Sprint(slices.Concat(c.DeviceIDs[gpu], c.DeviceIDs[nic]), " on ", c.Cgroup.Mems)
}

func (k kubelet) runPair(name string) string {
	require.NoError(k.t, k.Run(plugintest.Pod(name, "cpu=1", "memory=64Mi", gpu+"=1", nic+"=1")))
	return k.has(name, plugintest.Main)
}

func TestPairsUnderEachPolicy(t *testing.T) {
	for _, policy := range []string{"best-effort", "restricted", "single-numa-node", "numeric"} {
		for _, scope := range []string{"container", "pod"} {
			t.Run(policy+"/"+scope, func(t *testing.T) {
				k := newKubelet(t, policy, scope)
				require.Equal(t, "[g0 n0] on 0", k.runPair("a"))
				require.Equal(t, "[g1 n1] on 0", k.runPair("b"))
				require.Equal(t, "[g3 n3] on 1", k.runPair("c"), "node 0 has room, but no switch")
				require.NoError(t, k.Run(plugintest.Pod("filler", "cpu=3", "memory=64Mi")))
				require.Equal(t, "[g2 n2] on 0", k.runPair("d"), "node 1 has a switch, but no CPU")

				k.Delete("a")
				k.LoseState()
				k.Reboot()
				require.Equal(t, "[g3 n3] on 1", k.has("c", plugintest.Main))
				require.Equal(t, "[g0 n0] on 0", k.runPair("e"))
			})
		}
	}
}

func TestDevicesFollowTheCPUsUnderThePolicyNone(t *testing.T) {
	k := newKubelet(t, "none", "container")
	require.NoError(t, k.Run(plugintest.Pod("wide", "cpu=4", "memory=64Mi", gpu+"=1", nic+"=1")))
	require.Equal(t, "[g3 n3] on 1", k.has("wide", plugintest.Main))
}

func TestAPodsContainersShareASwitch(t *testing.T) {
	for _, scope := range []string{"container", "pod"} {
		k := newKubelet(t, "single-numa-node", scope)
		for _, name := range []string{"gone", "alone"} {
			require.NoError(t, k.Run(plugintest.Pod(name, gpu+"=1")))
		}
		k.Delete("gone")
		k.RestartPlugins()
		require.NoError(t, k.Run(plugintest.Pod("spare", nic+"=1")))
		require.Equal(t, []string{"n5"}, k.Container("spare", plugintest.Main).DeviceIDs[nic], "the NIC whose GPU is taken")

		pod := plugintest.Pod("split", gpu+"=1")
		pod.Spec.InitContainers = []v1.Container{{Name: "init", Resources: plugintest.Resources(gpu + "=1")}}
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "network", Resources: plugintest.Resources(nic + "=1")})
		require.NoError(t, k.Run(pod))
		require.Equal(t, []string{"g0", "n0"}, slices.Concat(k.Container("split", plugintest.Main).DeviceIDs[gpu], k.Container("split", "network").DeviceIDs[nic]), scope)
	}
}
