package pcie

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
)

func TestPodsGetPairsUnderOneSwitchAndKeepThem(t *testing.T) {
	h := newHost("0 (g0 n1) (g1 n0)", "1 (g2 n2)")
	options := plugintest.Options{TopologyPolicy: "single-numa-node", Devices: map[string][]plugintest.Device{}}
	for id, node := range h.nodes {
		resource := resourceOf[id[0]]
		options.Devices[resource] = append(options.Devices[resource], plugintest.Device{ID: id, Nodes: []int{node}})
	}
	node := plugintest.New(t, options, h.chooser(t).Plugin())
	run := func(pod string) error { return node.Run(plugintest.Pod(pod, gpu+"=1", nic+"=1")) }
	pair := func(pod string) string {
		ids := node.Container(pod, plugintest.Main).DeviceIDs
		return ids[gpu][0] + " " + ids[nic][0]
	}
	for _, pod := range []string{"a", "b", "c"} {
		require.NoError(t, run(pod))
	}
	pairs := []string{pair("a"), pair("b"), pair("c")}
	require.ElementsMatch(t, []string{"g0 n1", "g1 n0", "g2 n2"}, pairs)

	node.LoseState()
	node.Reboot()
	require.NoError(t, node.Err("b"))
	require.Error(t, run("d"))
	node.Delete("b")
	require.NoError(t, run("d"))
	require.Equal(t, pairs, []string{pair("a"), pair("d"), pair("c")})
}
