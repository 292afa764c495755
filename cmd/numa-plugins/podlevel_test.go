package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const sidecar = api.ContainerType_SIDECAR

func TestPodLevelResources(t *testing.T) {
	one, half := requests{"cpu": 1, "memory": gi}, requests{"cpu": 0.5, "memory": gi}
	size := func(cpus float64) requests { return requests{"cpu": cpus, "memory": 4 * gi} }
	for name, c := range map[string]struct {
		pod        *pod
		main, side string
	}{
		"whole CPUs are a pool": {
			guaranteed("a", size(2)).with("side", sidecar, nil).within(size(2)), "1-2 on 0 quota -1", "1-2 on 0 quota -1",
		},
		"a lower limit stays a quota": {
			guaranteed("a", nil).with("side", sidecar, half).limited(half).within(size(2)), "1-2 on 0 quota -1", "1-2 on 0",
		},
		"a Guaranteed container has a slice": {
			guaranteed("a", nil).with("side", sidecar, one).limited(one).within(size(3)), "2-3 on 0 quota -1", "1 on 0 quota -1",
		},
		"a slice never takes the last CPU": {
			guaranteed("a", nil).with("side", sidecar, one).limited(one).within(size(1)), "1 on 0 quota -1", "1 on 0 quota -1",
		},
		"a fraction pins only what is Guaranteed by itself": {
			guaranteed("a", one).with("side", sidecar, one).limited(one).within(size(2.5)), "0,2-7 on 0-1", "1 on 0 quota -1",
		},
		"a dedicated pod's fraction is rounded up": {
			guaranteed("a", one).with("side", sidecar, nil).within(size(1.5)).as("Guaranteed", api.QoSLevelDedicated), "1-2 on 0 quota -1", "1-2 on 0 quota -1",
		},
		"a Burstable pod has no pool": {
			guaranteed("a", one).limited(one).with("side", sidecar, nil).within(size(2)).as("Burstable", ""), "0-7 on 0-1", "0-7 on 0-1",
		},
		"a pool stays where it runs": {
			guaranteed("a", nil).on("4,7", "1").with("side", sidecar, one).limited(one).on("6", "1").within(size(3)), "4,7 on 1 quota -1", "6 on 1 quota -1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, twoNodes.Topology(), cpupool.Config{})
			n.ask(c.pod)
			require.Equal(t, c.main, n.where("a/main"))
			require.Equal(t, c.side, n.where("a/side"))
		})
	}
}

func TestAPoolFollowsItsPodsSizeAndLimits(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	p := guaranteed("a", requests{"cpu": 0.5, "memory": gi}).with("side", sidecar, nil).within(requests{"cpu": 2, "memory": 3 * gi})
	n.ask(p)
	require.Equal(t, "1-2", n.exclusive("a/side"))
	require.Equal(t, map[string]map[uint64]uint64{"cpu": {0: 2}, "memory": {0: 3 * gi}}, n.poll()["a/main"].amounts)
	require.Empty(t, n.poll()["a/side"].amounts, "the pool counts once")
	require.Equal(t, "0,3-7", n.defaults("cpu").Cpus)

	p.resizing = true
	n.ask(p.within(requests{"cpu": 3, "memory": 5 * gi}))
	require.Equal(t, "1-3", n.exclusive("a/side"))
	require.Equal(t, map[string]map[uint64]uint64{"cpu": {0: 3}, "memory": {0: 5 * gi}}, n.poll()["a/main"].amounts)

	n.ask(p.limited(requests{"cpu": 1.5}), "side")
	require.Equal(t, "1-3 on 0 quota 150000", n.where("a/side"))

	p.containers[1].Requests = requests{"cpu": 1, "memory": gi}
	n.ask(p.limited(p.containers[1].Requests), "side")
	require.Equal(t, "1 on 0 quota -1", n.where("a/side"))
	require.Equal(t, "2-3", n.exclusive("a/main"))

	n.ask(p.on("1", "0").within(requests{"cpu": 2.5, "memory": 5 * gi}))
	require.Equal(t, "0,2-7 on 0-1 quota 250000", n.where("a/main"))
	require.Equal(t, "1 on 0 quota -1", n.where("a/side"))
	require.Empty(t, n.poll()["a/main"].amounts)
	require.Equal(t, map[uint64]uint64{0: gi}, n.poll()["a/side"].amounts["memory"])
}

func TestAContainerThatLosesItsSliceGetsItsQuotaBack(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{})
	p := guaranteed("a", cpus(1)).limited(cpus(1)).with("idle", sidecar, nil).with("side", sidecar, cpus(0.5)).within(requests{"cpu": 2, "memory": 4 * gi})
	n.ask(p)
	require.Equal(t, "1 on 0 quota -1", n.where("a/main"))
	p.resizing, p.container("side").Requests = true, cpus(1)
	n.ask(p.limited(cpus(1)), "side")
	require.Equal(t, "1-2 on 0 quota 100000", n.where("a/main"))
}
