package nic

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

// sysfs builds a /sys/class/net, with device links as the kernel makes them.
func sysfs(t *testing.T) string {
	root := t.TempDir()
	for path, text := range map[string]string{
		"devices/pci0/numa_node":      "0",
		"devices/pci1/numa_node":      "1",
		"devices/pci1/virtio0/vendor": "",
		"devices/pci2/numa_node":      "-1",
		"devices/pci3/physfn":         "",
		"net/eth0/speed":              "25000",
		"net/virtio/speed":            "1000",
		"net/nowhere/speed":           "100",
		"net/down/speed":              "-1",
		"net/vf/speed":                "25000",
		"net/veth1/speed":             "10000",
	} {
		path = filepath.Join(root, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
	for name, device := range map[string]string{"eth0": "pci0", "virtio": "pci1/virtio0", "nowhere": "pci2", "down": "pci0", "vf": "pci3"} {
		require.NoError(t, os.Symlink("../../devices/"+device, filepath.Join(root, "net", name, "device")))
	}
	return filepath.Join(root, "net")
}

func describe(s scanner) []string {
	var lines []string
	for _, zone := range s.zones() {
		lines = append(lines, fmt.Sprintf("%s on %d: %v-%v", zone.Name, zone.Node, zone.Capacity, zone.Reserved))
	}
	return lines
}

func TestPhysicalNICsAreFound(t *testing.T) {
	s := scanner{dir: sysfs(t), nodes: []int{0, 1}}
	require.Equal(t, []string{"eth0 on 0: 25000-0", "nowhere on -1: 100-0", "virtio on 1: 1000-0"}, describe(s))

	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "down/speed"), []byte("10\n"), 0o600))
	s.nodes = []int{0}
	require.Equal(t, []string{"down on 0: 10-0", "eth0 on 0: 25000-0", "nowhere on 0: 100-0", "virtio on 0: 1000-0"}, describe(s))
}

func TestSettingsOverrideSysfs(t *testing.T) {
	s := scanner{dir: sysfs(t), nodes: []int{0, 1}, config: Config{[]Interface{
		{Name: "veth1", NUMANode: new(configfile.Int(1))}, {Name: "down", SpeedMbps: 500, ReservedMbps: 100},
	}}}
	require.NoError(t, s.validate())
	require.Equal(t, []string{"veth1 on 1: 10000-0", "down on 0: 500-100"}, describe(s))
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "down/operstate"), []byte("down\n"), 0o600))
	require.Equal(t, []string{"veth1 on 1: 10000-0"}, describe(s))

	for want, interfaces := range map[string][]Interface{
		`has no interface "../net"`:        {{Name: "../net"}},
		`[1].name: "eth0" is listed twice`: {{Name: "eth0"}, {Name: "eth0"}},
		"no NUMA node 2":                   {{Name: "eth0", NUMANode: new(configfile.Int(2))}},
		"reservedMbps: 30000 is more":      {{Name: "eth0", ReservedMbps: 30000}},
	} {
		s.config.Interfaces = interfaces
		require.ErrorContains(t, s.validate(), want)
	}
}

func TestAnUnusableNICLeavesTheOthers(t *testing.T) {
	s := scanner{dir: sysfs(t), nodes: []int{0, 1}, config: Config{[]Interface{
		{Name: "gone", SpeedMbps: 10}, {Name: "nowhere", ReservedMbps: 1000}, {Name: "eth0"},
	}}}
	require.ErrorIs(t, s.validate(), ErrUnusable)
	require.Equal(t, []string{"nowhere on -1: 100-100", "eth0 on 0: 25000-0"}, describe(s))

	s.config.Interfaces = append(s.config.Interfaces, Interface{Name: "eth0"})
	require.ErrorContains(t, s.validate(), "listed twice")
}
