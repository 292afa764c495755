package pcie

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

func TestAddressesFromIDs(t *testing.T) {
	const (
		address = "0000:3b:00.1"
		card    = "devices/pci0000:3a/0000:3a:00.0/" + address
		uuid    = "GPU-0a1b2c3d-0000-0000-0000-000000000001"
		mdev    = "0a1b2c3d-0000-0000-0000-000000000002"
	)
	h := newHost()
	h.link("sys/class/net/ens1f1", card+"/virtio0/net/ens1f1")
	h.link("sys/class/net/lo", "devices/virtual/net/lo")
	h.link("sys/class/infiniband/mlx5_1", card+"/infiniband/mlx5_1")
	h.link("sys/class/drm/card1", card+"/drm/card1")
	h.link("sys/bus/mdev/devices/"+mdev, card+"/"+mdev)
	h.files[nvidiaGPUs+"/0000:01:00.0/information"] = &fstest.MapFile{Data: []byte("GPU UUID: \t GPU-????????-????\n")}
	h.files[nvidiaGPUs+"/"+address+"/information"] = &fstest.MapFile{Data: []byte("Model: \t\t Any\nGPU UUID: \t " + uuid + "\nBus Type: \t PCIe\n")}
	l := newLocator(h.files, Config{Resources: []DeviceResource{{Name: gpu, Addresses: map[string]string{"listed": "3B:00.1", "0000:00:00.0": address}}}})
	for _, id := range []string{
		address, "3b:00.1", "00000000:3B:00.1", "vf-0000:3b:00.1-7", "pci_0000_3b_00_1", "0000-3b-00-1",
		"ens1f1", "mlx5_1", "card1-4", mdev, uuid, uuid + "::3", "listed", "listed::0", "0000:00:00.0",
	} {
		got, _ := l.address(gpu, id)
		assert.Equal(t, address, got, id)
	}
	for _, id := range []string{"", "0", ".", "..", "lo", "../net/ens1f1", "0000:3b:00.10", "0000:3b:20.0", "GPU-????????-????", "MIG-" + mdev} {
		_, found := l.address(gpu, id)
		assert.False(t, found, id)
	}
	_, found := l.address(nic, "listed")
	assert.False(t, found, "another resource's table")
}

func TestPlaces(t *testing.T) {
	h := newHost()
	for want, target := range map[string]string{
		"any pci0000:00 - 0000:00:1f.6":            "pci0000:00/0000:00:1f.6",
		"any pci0002:00 - 0002:00:02.0":            "LNXSYSTM:00/VMBUS:01/0a1b2c3d-0002/pci0002:00/0002:00:02.0",
		"any pci10000:e0 - 10000:e1:00.0":          "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0",
		"any pci0004:00 0004:01:00.0 0004:03:00.0": "platform/pcie@1000/pci0004:00/0004:00:00.0/0004:01:00.0/0004:02:08.0/0004:03:00.0",
	} {
		address := filepath.Base(target)
		h.link("sys/bus/pci/devices/"+address, "devices/"+target)
		h.files["sys/devices/"+target+"/numa_node"] = &fstest.MapFile{Data: []byte("-1\n")}
		at, err := newLocator(h.files, Config{}).locate(gpu, address)
		require.NoError(t, err)
		assert.Equal(t, want, strings.ReplaceAll(at.columns(), "\t", " "))
	}
}

func TestALostDeviceIsLoggedOnce(t *testing.T) {
	h := twoSockets()
	clear(h.tables[nic])
	var log bytes.Buffer
	c := h.chooser(t)
	c.Logger = slog.New(slog.NewTextHandler(&log, nil))
	for range 2 {
		_, err := c.ChooseDevices(t.Context(), h.request("gn"), &resourceplugin.State{})
		require.NoError(t, err)
	}
	require.Regexp(t, `^[^\n]*deviceResource=example.com/nic id=n0 [^\n]*pcie.resources"\n$`, log.String())
}

func TestCheck(t *testing.T) {
	h, root := newHost("1 (g0 n0)"), t.TempDir()
	check := func() (string, error) {
		var out bytes.Buffer
		err := h.chooser(t).Check(&out, root)
		return strings.Join(strings.Fields(out.String()), " "), err
	}
	out, err := check()
	require.NoError(t, err)
	require.Contains(t, out, "example.com/gpu g0 1 pci0000:01 0000:02:00.0 0000:04:00.0 example.com/nic n0 1 pci0000:01 0000:02:00.0 0000:05:00.0 example.com/disk (none registered)")

	checkpoint := filepath.Join(root, "device-plugins", "kubelet_internal_checkpoint")
	require.NoError(t, os.Mkdir(filepath.Dir(checkpoint), 0o700))
	require.NoError(t, os.WriteFile(checkpoint, []byte(`{"Data": {"RegisteredDevices": {"example.com/disk": ["0000:ff:00.0", "a\u001bb"]}}}`), 0o600))
	out, err = check()
	require.Contains(t, out, `example.com/disk "a\x1bb" - - - unknown`)
	require.ErrorContains(t, err, `example.com/disk "0000:ff:00.0": the machine has no PCI device 0000:ff:00.0`)
	require.ErrorContains(t, err, `"a\x1bb": the ID does not tell its PCI address`)

	require.NoError(t, os.WriteFile(checkpoint, []byte("{"), 0o600))
	_, err = check()
	require.ErrorContains(t, err, "read the devices' IDs from "+checkpoint)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, resources := range map[string][]DeviceResource{
		"pcie.resources: want at least one":         nil,
		"65 are more than the limit of 64":          make([]DeviceResource, 65),
		`[0].name: bad value "gpu"`:                 {{Name: "gpu"}},
		`[0].name: bad value "nvidia.com/*"`:        {{Name: "nvidia.com/*"}},
		`[0].name: bad value "kubernetes.io/gpu"`:   {{Name: "kubernetes.io/gpu"}},
		`[0].name: bad value "resource-plugins.`:    {{Name: Resource}},
		`[1].name: "example.com/gpu" is listed`:     {{Name: gpu}, {Name: gpu}},
		`[0].addresses["a"]: bad value "3b:00": wa`: {{Name: gpu, Addresses: map[string]string{"a": "3b:00"}}},
	} {
		_, err := New(Config{Resources: resources}, Options{})
		assert.ErrorContains(t, err, want)
	}
}
