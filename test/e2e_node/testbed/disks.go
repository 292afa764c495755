package testbed

import (
	"context"
	"fmt"
	"strings"
)

// The serial numbers of a guest's disks. The spare ones discard what is written, and
// swap places at each boot, so that each gets the other's name and device number.
const (
	RootDisk   = "root"
	SpareDiskA = "spare-a"
	SpareDiskB = "spare-b"
)

// spareDisks holds their order on the bus in the present boot. Each reboot swaps them.
type spareDisks [2]string

// args returns QEMU's arguments, which must follow the root disk's.
func (s *spareDisks) args() (args []string) {
	for _, serial := range s {
		args = append(args,
			"-blockdev", "null-co,read-zeroes=on,node-name="+serial,
			"-device", fmt.Sprintf("virtio-blk-pci,drive=%s,serial=%[1]s,bus=pcie.0,num-queues=1", serial))
	}
	return args
}

// Disk is a guest's disk in the present boot.
type Disk struct {
	// Name is such as "vda", and Number such as "254:0".
	Name, Number string
}

// Disk finds a disk by its serial number.
func (n *Node) Disk(ctx context.Context, serial string) (disk Disk, err error) {
	out, err := n.Run(ctx, "sh", "-c", `cd /sys/block && for name in vd*; do [ "$(cat $name/serial)" != "$0" ] || echo $name $(cat $name/dev); done`, serial)
	if err != nil {
		return disk, err
	}
	var found bool
	if disk.Name, disk.Number, found = strings.Cut(strings.TrimSpace(out), " "); !found {
		return disk, fmt.Errorf("the node has no disk with the serial number %s", serial)
	}
	return disk, nil
}
