package nic

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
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

func TestEachLinkCountsOnce(t *testing.T) {
	// A value that begins with ../ is a symbolic link.
	type files = map[string]string
	port := func(device, speed string, more files) files {
		all := files{"device": "../../devices/" + device, "speed": speed, "dev_port": "0"}
		maps.Copy(all, more)
		return all
	}
	bond := func(mode string, second files) map[string]files {
		second["master"] = "../bond0"
		return map[string]files{
			"bond0": {"bonding/mode": mode, "bonding/slaves": "eth0 eth1", "bonding/active_slave": "eth0", "bonding/ad_aggregator": "1"},
			"eth0":  port("pci0", "10000", files{"master": "../bond0", "bonding_slave/ad_aggregator_id": "1"}),
			"eth1":  port("pci0", "25000", second),
		}
	}
	for name, c := range map[string]struct {
		interfaces map[string]files
		want       []string
	}{
		"a VF behind a synthetic NIC": {
			map[string]files{"eth0": port("pci0", "50000", nil), "enP1s1": port("pci1", "50000", files{"master": "../eth0"})}, []string{"eth0 on 0: 50000-0"},
		},
		"representors": {map[string]files{
			"eth0":   port("pci0", "25000", files{"phys_port_name": "p0", "phys_switch_id": "ab"}),
			"eth0_0": port("pci0", "25000", files{"phys_port_name": "pf0vf0", "phys_switch_id": "ab"}),
			"en0":    port("pci0", "25000", files{"phys_port_name": "1", "phys_switch_id": "ab"}),
		}, []string{"eth0 on 0: 25000-0"}},
		"two ports of a device, and a partition of one": {map[string]files{
			"ib0": port("pci0", "100", nil), "ib0.8001": port("pci0", "100", nil), "ib1": port("pci0", "100", files{"dev_port": "1"}),
		}, []string{"ib0 on 0: 100-0", "ib1 on 0: 100-0"}},
		"a port of a bridge": {
			map[string]files{"br0": {"speed": "100"}, "eth0": port("pci0", "100", files{"master": "../br0"})}, []string{"eth0 on 0: 100-0"},
		},
		"active-backup":              {bond("active-backup 1", files{}), []string{"bond0 on 0: 10000-0"}},
		"broadcast":                  {bond("broadcast 3", files{}), []string{"bond0 on 0: 10000-0"}},
		"balanced, over two nodes":   {bond("balance-xor 2", files{"device": "../../devices/pci1"}), []string{"bond0 on -1: 35000-0"}},
		"balanced, with one down":    {bond("balance-rr 0", files{"operstate": "down"}), []string{"bond0 on 0: 10000-0"}},
		"LACP":                       {bond("802.3ad 4", files{"bonding_slave/ad_aggregator_id": "1"}), []string{"bond0 on 0: 35000-0"}},
		"LACP, with one standing by": {bond("802.3ad 4", files{"bonding_slave/ad_aggregator_id": "2"}), []string{"bond0 on 0: 10000-0"}},
	} {
		s := scanner{dir: filepath.Join(sysfs(t), "../other"), nodes: []int{0, 1}}
		for nic, list := range c.interfaces {
			for file, text := range list {
				path := filepath.Join(s.dir, nic, file)
				require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
				if strings.HasPrefix(text, "../") {
					require.NoError(t, os.Symlink(text, path))
				} else {
					require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
				}
			}
		}
		require.Equal(t, c.want, describe(s), name)
	}
}
