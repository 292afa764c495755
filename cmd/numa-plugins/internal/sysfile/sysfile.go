// Package sysfile reads what sysfs says of a device. Any file may be missing.
package sysfile

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// Text returns "" for a file that cannot be read.
func Text(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}

// Number returns -1 for a value that is unknown, as sysfs itself does.
func Number(dir, file string) int {
	n, err := strconv.ParseInt(Text(dir, file), 10, 32)
	if err != nil {
		return -1
	}
	return int(n)
}

// NUMANode returns which of the nodes the device in dir is on, or AnyNode. A disk, or
// a virtio or USB NIC, has no node of its own: the PCI device above it has.
func NUMANode(dir string, nodes []int) int {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if node := Number(dir, "numa_node"); slices.Contains(nodes, node) {
			return node
		}
	}
	return resourceplugin.AnyNode
}
