package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
)

// FuzzSettings holds that settings which pass the checks give zones that the SDK accepts.
func FuzzSettings(f *testing.F) {
	f.Add("cpu: {reservedCPUs: '0,8', sharedCPUs: 1, strictReservation: yes, wholeCores: on, isolatedCPUs: Never, reservedNamespaces: ['kube-*'], allowedAnnotations: [numa-bind]}")
	f.Add("cpu: {isolation: {irqs: true, minWakeupLatency: 20us}}")
	f.Add("memory: {cpulessNodes: Always, gpuResources: ['a/*'], reservedMemory: [{numaNode: 1, limits: {memory: 8Gi, hugepages-2Mi: 3Mi}}, {numaNode: 1, limits: {memory: 0}}]}")
	topology := machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 4, Threads: 2}.Topology()
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		c, err := loadConfig(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		plugins, err := pinning.Plugins(topology, &c.CPU.Config, &c.Memory)
		if err != nil {
			require.Regexp(t, `^(cpu|memory)\.`, err.Error(), "the error must name the setting")
			return
		}
		for _, plugin := range plugins {
			for _, zone := range plugin.Zones() {
				require.True(t, 0 <= zone.Reserved && zone.Reserved <= zone.Capacity, "%s: %+v", plugin.Resource, zone)
			}
		}
	})
}
