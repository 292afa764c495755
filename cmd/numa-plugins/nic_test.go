package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// twoNICs has 1,000 Mbit/s on node 0 and 10,000 on node 1.
func twoNICs(t *testing.T) resourceplugin.Plugin {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "slow"), 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "fast"), 0o700))
	plugin, err := nic.Plugin(twoNodes.Topology(), nic.Config{Interfaces: []nic.Interface{
		{Name: "slow", SpeedMbps: 1000, NUMANode: new(configfile.Int(0))}, {Name: "fast", SpeedMbps: 10000, NUMANode: new(configfile.Int(1))},
	}}, dir)
	require.NoError(t, err)
	return plugin
}

func TestCPUsAndNICShareANode(t *testing.T) {
	for _, restricted := range []bool{false, true} {
		n := newNode(t, twoNodes.Topology(), cpupool.Config{}, twoNICs(t))
		n.restricted = restricted
		newPod := func(uid string, mbps float64) *pod {
			return guaranteed(uid, requests{"cpu": 1, "memory": gi, nic.Resource: mbps})
		}
		n.run(newPod("a", 5000))
		n.run(newPod("b", 800))
		n.run(newPod("c", 4000).with("init", api.ContainerType_INIT, requests{nic.Resource: 1000}))
		for container, want := range map[string]string{
			"a/main": "fast 4 on 1 quota -1", "b/main": "slow 1 on 0 quota -1", "c/main": "fast 5 on 1 quota -1",
		} {
			o := n.poll()[container]
			require.Equal(t, want, o.envs["NIC_NAME"]+" "+n.where(container))
			require.Equal(t, o.envs["NIC_NAME"], o.annotations["resource-plugins.kubeletresourceplugins.github.io/nic"])
		}
		require.Equal(t, "fast", n.poll()["c/init"].envs["NIC_NAME"])
		_, err := n.admit(newPod("d", 1100))
		require.ErrorContains(t, err, "no NIC has 1100 Mbit/s free: there is 200 on slow, 1000 on fast")
	}
}

func TestAnInitContainerCanUseItsOwnPodsBandwidth(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{}, twoNICs(t))
	newPod := func(uid string) *pod {
		return guaranteed(uid, requests{nic.Resource: 6000}).with("init", api.ContainerType_INIT, requests{nic.Resource: 6000})
	}
	allocateInit := func(p *pod) error {
		_, err := n.clients[nic.Resource].Allocate(n.requestFor(p, p.container("init"), nic.Resource))
		return err
	}
	require.NoError(t, n.allocate(newPod("a"), nic.Resource))
	require.NoError(t, allocateInit(newPod("a")))
	require.ErrorContains(t, allocateInit(newPod("b")), "4000 on fast")
}

func TestANICKeepsItsLoadOnAnotherNode(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "eth0"), 0o700))
	on := func(node int) resourceplugin.Plugin {
		plugin, err := nic.Plugin(twoNodes.Topology(), nic.Config{Interfaces: []nic.Interface{{Name: "eth0", SpeedMbps: 1000, NUMANode: new(configfile.Int(node))}}}, dir)
		require.NoError(t, err)
		return plugin
	}
	n := newNode(t, twoNodes.Topology(), cpupool.Config{}, on(0))
	p := n.run(guaranteed("a", requests{nic.Resource: 900}))
	n.restart(twoNodes.Topology(), cpupool.Config{}, on(1))
	require.Equal(t, [][]uint64{{1}}, n.preferred(p, nic.Resource))
	_, err := n.admit(guaranteed("b", requests{nic.Resource: 200}))
	require.ErrorContains(t, err, "there is 100 on eth0")
}

func TestANICsHintsLeaveOutNodesThatTheKubeletCannotName(t *testing.T) {
	dir, topology := t.TempDir(), twoNodes.Topology()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "eth0"), 0o700))
	topology.Nodes = append(topology.Nodes, machine.Node{ID: 64})
	plugin, err := nic.Plugin(topology, nic.Config{Interfaces: []nic.Interface{{Name: "eth0", SpeedMbps: 1000, NUMANode: new(configfile.Int(1))}}}, dir)
	require.NoError(t, err)
	n := newNode(t, twoNodes.Topology(), cpupool.Config{}, plugin)
	n.restricted = true
	affinities, err := n.admit(guaranteed("a", requests{nic.Resource: 100}))
	require.NoError(t, err)
	require.Equal(t, numa.MaskOf(1), affinities["main"])
}
