package disk

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

const (
	dataWrites = resourcePrefix + "data-write-bandwidth"
	dataReads  = resourcePrefix + "data-read-iops"
	logWrites  = resourcePrefix + "logs-write-bandwidth"
)

// twoDisks has data on sda, and logs on sdb.
func twoDisks(t *testing.T, m machine) *Set {
	set, err := New(Config{Disks: []Disk{
		{Name: "data", Device: "/dev/disk/by-label/data", WriteBandwidth: quantity("200Mi"), ReadIOPS: quantity("10k")},
		{Name: "logs", Device: "/dev/disk/by-label/logs", WriteBandwidth: quantity("10Mi"), Align: true},
	}}, m.Host)
	require.NoError(t, err)
	return set
}

func startNode(t *testing.T) (*plugintest.Node, machine) {
	m := newMachine(t)
	m.add("sdb", "dev", "8:16")
	m.link("/dev/disk/by-label/logs", "../../sdb")
	return plugintest.New(t, plugintest.Options{TopologyPolicy: "single-numa-node"}, twoDisks(t, m).Plugins()...), m
}

func limits(node *plugintest.Node, pod string) string {
	return node.Container(pod, plugintest.Main).Unified["io.max"]
}

func TestRequestsBecomeOneFile(t *testing.T) {
	node, _ := startNode(t)
	require.EqualValues(t, 200<<20, node.Allocatable(dataWrites))
	require.NoError(t, node.Run(plugintest.Pod("all", dataWrites+"=1M", dataReads+"=2k", logWrites+"=3M")))
	require.Equal(t, "8:0 riops=2000 wbps=1000000\n8:16 wbps=3000000", limits(node, "all"))
	require.Equal(t, []int{1}, node.Container("all", plugintest.Main).Nodes, "logs is aligned")

	require.NoError(t, node.Run(plugintest.Pod("none", dataWrites+"=0")))
	require.Empty(t, limits(node, "none"))
	require.ErrorContains(t, node.Run(plugintest.Pod("tiny", dataReads+"=1")), "less than 2 reads/s")
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	node, _ := startNode(t)
	first := plugintest.Pod("first", dataWrites+"=120Mi")
	first.Spec.InitContainers = []v1.Container{{Name: "restore", Resources: plugintest.Resources(dataWrites + "=200Mi")}}
	require.NoError(t, node.Run(first))
	require.Equal(t, "8:0 wbps=209715200", node.Container("first", "restore").Unified["io.max"])

	second := plugintest.Pod("second", dataWrites+"=120Mi")
	require.ErrorContains(t, node.Run(second), `disk "data" has too few bytes/s of writes: 120Mi requested, but 80Mi of 200Mi is free`)
	require.NoError(t, node.Run(plugintest.Pod("exact", dataWrites+"=80Mi")))
	node.Delete("first")
	require.NoError(t, node.Run(second))
}

func TestLimitsFollowDisksThatSwapNumbers(t *testing.T) {
	node, m := startNode(t)
	require.NoError(t, node.Run(plugintest.Pod("both", dataWrites+"=1M", logWrites+"=3M")))
	node.PowerOff()
	m.link("/dev/disk/by-label/data", "../../sdb")
	m.link("/dev/disk/by-label/logs", "../../sda")
	node.StartPlugins(twoDisks(t, m).Plugins()...)
	node.StartKubelet()
	require.NoError(t, node.Err("both"))
	require.Equal(t, "8:0 wbps=3000000\n8:16 wbps=1000000", limits(node, "both"))
}

func TestAContainerWaitsForADiskThatIsLateAfterAReboot(t *testing.T) {
	node, m := startNode(t)
	require.NoError(t, node.Run(plugintest.Pod("old", dataWrites+"=1M")))
	node.PowerOff()
	require.NoError(t, os.Remove(filepath.Join(m.Root, "/dev/disk/by-label/data")))
	set := twoDisks(t, m)
	node.StartPlugins(set.Plugins()...)
	node.StartKubelet()
	require.ErrorIs(t, node.Err("old"), plugintest.ErrWaiting)
	require.ErrorContains(t, node.Err("old"), `disk "data" cannot be used`)
	require.Zero(t, node.Allocatable(dataWrites))

	m.add("sdc", "dev", "8:32")
	m.link("/dev/disk/by-label/data", "../../sdc")
	require.True(t, set.Rescan())
	require.False(t, set.Rescan())
	node.Refresh()
	for deadline := time.Now().Add(time.Minute); node.Err("old") != nil && time.Now().Before(deadline); node.Sync() {
		time.Sleep(50 * time.Millisecond)
	}
	require.Equal(t, "8:32 wbps=1000000", limits(node, "old"))
}

func TestConforms(t *testing.T) {
	node, _ := startNode(t)
	node.StopKubelet()
	for _, resource := range []string{dataWrites, logWrites} {
		report, err := conformance.Run(t.Context(), node.Server().Socket(resource), conformance.Options{})
		require.NoError(t, err)
		require.False(t, report.Failed(), "%+v", report)
	}
}
