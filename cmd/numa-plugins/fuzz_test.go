package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/disk"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nic"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pcie"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// FuzzSettings holds that settings which pass the checks give names and zones that the SDK accepts.
func FuzzSettings(f *testing.F) {
	f.Add("cpu: {reservedCPUs: '0,8', sharedCPUs: 1, strictReservation: yes, wholeCores: on, isolatedCPUs: Never, reservedNamespaces: ['kube-*'], allowedAnnotations: [numa-bind]}")
	f.Add("cpu: {isolation: {irqs: true, minWakeupLatency: 20us}}")
	f.Add("memory: {cpulessNodes: Always, gpuResources: ['a/*'], reservedMemory: [{numaNode: 1, limits: {memory: 8Gi, hugepages-2Mi: 3Mi}}, {numaNode: 1, limits: {memory: 0}}]}")
	f.Add("nic: {interfaces: [{name: eth0, speedMbps: 1000, reservedMbps: 2000, numaNode: 1}, {name: absent}]}")
	f.Add("pcie: {resources: [{name: example.com/gpu, addresses: {0: 3b:00.0}}]}")
	f.Add("disk: {disks: [{name: data, serial: s1, readBandwidth: 200Mi, writeIOPS: 10k, align: true}, {name: logs, device: /dev/disk/by-label/logs, readIOPS: 2}]}")
	root := f.TempDir()
	for path, text := range map[string]string{"net/eth0/speed": "100", "block/sda/serial": "s1", "block/sda/dev": "8:0"} {
		path = filepath.Join(root, path)
		require.NoError(f, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(f, os.WriteFile(path, []byte(text), 0o600))
	}
	topology := machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 4, Threads: 2}.Topology()
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		c, err := loadConfig(path)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		passes := func(section string, err error) bool {
			if err != nil {
				require.Regexp(t, `^`+section+`\.`, err.Error(), "the error must name the setting")
			}
			return err == nil
		}
		var plugins []resourceplugin.Plugin
		if pinned, err := pinning.Plugins(topology, &c.CPU.Config, &c.Memory); passes("(cpu|memory)", err) {
			plugins = pinned
		}
		if plugin, err := nic.Plugin(topology, c.NIC, filepath.Join(root, "net")); errors.Is(err, nic.ErrUnusable) || passes("nic", err) {
			plugins = append(plugins, plugin)
		}
		if disks, err := disk.New(c.Disk, disk.Host{Root: root, Blocks: filepath.Join(root, "block"), Nodes: topology.NameableNodeIDs()}); passes("disk", err) {
			plugins = append(plugins, disks.Plugins()...)
		}
		if chooser, err := pcie.New(c.PCIe, pcie.Options{}); passes("pcie", err) {
			for _, resource := range chooser.DeviceResources() {
				require.NoError(t, validation.ResourceName(resource))
			}
		}
		for _, plugin := range plugins {
			require.NoError(t, validation.ResourceName(plugin.Resource))
			for _, zone := range plugin.Zones() {
				_, known := topology.Node(zone.Node)
				require.True(t, known || zone.Node == resourceplugin.AnyNode, "%s: %+v", plugin.Resource, zone)
				require.True(t, 0 <= zone.Reserved && zone.Reserved <= zone.Capacity, "%s: %+v", plugin.Resource, zone)
			}
		}
	})
}
