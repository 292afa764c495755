package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/sysfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// identityFiles are where drivers put what identifies a disk, below its folder in sysfs.
var identityFiles = []string{"serial", "wwid", "device/serial", "device/wwid", "dm/uuid"}

// Host says where the node's disks can be seen. No device is ever opened.
type Host struct {
	// Root holds the host's dev/disk, and Blocks is /sys/class/block.
	Root, Blocks string
	// Nodes lists the machine's NUMA nodes.
	Nodes []int
}

// device is a whole disk, as the kernel has it in this boot.
type device struct {
	// name is such as "sda", and number such as "8:0".
	name, number string
	node         int
}

func (h Host) find(d Disk) (device, error) {
	name, err := h.kernelName(d)
	if err != nil {
		return device{}, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Join(h.Blocks, name))
	if err != nil {
		return device{}, fmt.Errorf("%s is not a block device: %w", name, err)
	}
	// The kernel limits only whole disks.
	if sysfile.Text(dir, "partition") != "" {
		dir = filepath.Dir(dir)
	}
	found := device{name: filepath.Base(dir), number: sysfile.Text(dir, "dev"), node: resourceplugin.AnyNode}
	if found.number == "" {
		return device{}, fmt.Errorf("%s has no device number", found.name)
	}
	if d.Align {
		found.node = sysfile.NUMANode(dir, h.Nodes)
	}
	return found, nil
}

func (h Host) kernelName(d Disk) (string, error) {
	if d.Device != "" {
		target, err := os.Readlink(filepath.Join(h.Root, d.Device))
		if err != nil {
			return "", fmt.Errorf("%s: %w", d.Device, errors.Unwrap(err))
		}
		return filepath.Base(target), nil
	}
	entries, err := os.ReadDir(h.Blocks)
	if err != nil {
		return "", err
	}
	var names []string
	for _, entry := range entries {
		dir := filepath.Join(h.Blocks, entry.Name())
		// Each path to an NVMe namespace is a hidden disk with the same identity.
		if slices.ContainsFunc(identityFiles, func(file string) bool { return sysfile.Text(dir, file) == d.Serial }) && sysfile.Text(dir, "hidden") != "1" {
			names = append(names, entry.Name())
		}
	}
	switch len(names) {
	case 0:
		return "", fmt.Errorf("no disk has the serial number or WWID %+.100q", d.Serial)
	case 1:
		return names[0], nil
	}
	return "", fmt.Errorf("%s all have the serial number or WWID %+.100q; name one by its device", strings.Join(names, ", "), d.Serial)
}
