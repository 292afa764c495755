package disk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

// machine is a made-up /dev/disk and sysfs, with two NUMA nodes.
type machine struct {
	Host
	t *testing.T
}

func newMachine(t *testing.T) machine {
	root := t.TempDir()
	m := machine{Host{Root: root, Blocks: filepath.Join(root, "sys/class/block"), Nodes: []int{0, 1}}, t}
	m.write("sys/devices/pci1/numa_node", "1")
	m.add("sda", "dev", "8:0", "device/wwid", "naa.5000")
	m.add("sda/sda1", "dev", "8:1", "partition", "1")
	m.link("/dev/disk/by-label/data", "../../sda1")
	return m
}

func (m machine) write(file, text string) {
	path := filepath.Join(m.Root, file)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.WriteFile(path, []byte(text+"\n"), 0o600))
}

func (m machine) link(name, target string) {
	path := filepath.Join(m.Root, name)
	require.NoError(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(m.t, os.RemoveAll(path))
	require.NoError(m.t, os.Symlink(target, path))
}

// add makes a block device on NUMA node 1, from pairs of a file and its content.
func (m machine) add(name string, files ...string) {
	for i := 0; i < len(files); i += 2 {
		m.write(filepath.Join("sys/devices/pci1/block", name, files[i]), files[i+1])
	}
	m.link("sys/class/block/"+filepath.Base(name), "../../devices/pci1/block/"+name)
}

func quantity(text string) *configfile.Quantity {
	return &configfile.Quantity{Value: resource.MustParse(text)}
}

func TestFind(t *testing.T) {
	m := newMachine(t)
	m.add("nvme0n1", "dev", "259:0", "wwid", "eui.1", "device/serial", "S1   ")
	m.add("nvme0c0n1", "wwid", "eui.1", "hidden", "1")
	m.add("nvme0n2", "dev", "259:1", "wwid", "eui.2", "device/serial", "S1   ")
	m.link("/dev/disk/by-id/gone", "../../sdz")
	for d, want := range map[Disk]device{
		{Device: "/dev/disk/by-label/data"}: {"sda", "8:0", -1},
		{Serial: "naa.5000", Align: true}:   {"sda", "8:0", 1},
		{Serial: "eui.1"}:                   {"nvme0n1", "259:0", -1},
	} {
		found, err := m.find(d)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	for d, cause := range map[Disk]string{
		{Serial: "S1"}:                   "nvme0n1, nvme0n2 all have",
		{Serial: "S2"}:                   `no disk has the serial number or WWID "S2"`,
		{Device: "/dev/disk/by-id/none"}: "/dev/disk/by-id/none: no such file",
		{Device: "/dev/disk/by-id/gone"}: "sdz is not a block device",
	} {
		_, err := m.find(d)
		assert.ErrorContains(t, err, cause)
	}
}

func TestOneDiskIsNotOfferedTwice(t *testing.T) {
	set, err := New(Config{Disks: []Disk{
		{Name: "data", Device: "/dev/disk/by-label/data", ReadIOPS: quantity("10")},
		{Name: "again", Serial: "naa.5000", ReadIOPS: quantity("10")},
	}}, newMachine(t).Host)
	require.NoError(t, err)
	require.EqualError(t, set.Missing(), `disk "again" cannot be used: it is on sda, as is disk "data"`)
	assert.Len(t, set.Plugins()[0].Zones(), 1)
	assert.Empty(t, set.Plugins()[1].Zones())
}

func TestMistakesAreNamed(t *testing.T) {
	for disks, cause := range map[string]string{
		"":                                     "at least one disk",
		"{name: Data, serial: s, readIOPS: 5}": `[0].name: bad value "Data"`,
		"{name: a, serial: s, readIOPS: 5}, {name: a}":                `[1].name: "a" is listed twice`,
		"{name: a, readIOPS: 5}":                                      "[0]: want exactly one of device and serial",
		"{name: a, device: /dev/sdb, readIOPS: 5}":                    `[0].device: "/dev/sdb" may be another disk after a reboot`,
		"{name: a, device: /dev/disk/by-diskseq/1, readIOPS: 5}":      "may be another disk",
		"{name: a, serial: s}":                                        "[0]: want at least one of readBandwidth",
		"{name: a, serial: s, writeBandwidth: 2500m}":                 "[0].writeBandwidth: bad value 2500m: want a whole number of bytes/s",
		"{name: a, serial: s, writeBandwidth: 1Gi, readBandwidth: 0}": "[0].readBandwidth: bad value 0",
		"{name: a, serial: s, writeIOPS: 5G}":                         "from 2 to 4294967294",
	} {
		path := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(path, []byte("disks: ["+disks+"]"), 0o600))
		var config Config
		require.NoError(t, configfile.Load(path, &config))
		_, err := New(config, Host{})
		assert.ErrorContains(t, err, cause)
	}
}
