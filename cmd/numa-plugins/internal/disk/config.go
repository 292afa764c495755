package disk

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

const (
	// maxDisks is as many lines as the kubelet accepts in io.max.
	maxDisks = 64
	// leastLimit is the lowest limit that every kernel accepts.
	leastLimit = 2
)

var (
	diskName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$`)
	// stableLink leaves out by-diskseq, which counts from each boot.
	stableLink = regexp.MustCompile(`^/dev/disk/by-(id|path|uuid|label|partuuid|partlabel)/[^/]+$`)
)

// Config is the disk section of the configuration file.
type Config struct {
	Disks []Disk `json:"disks"`
}

// Disk says which disk pods mean by a name, and how much of it they can have.
type Disk struct {
	Name string `json:"name"`
	// Exactly one of Device and Serial identifies it.
	Device string `json:"device"`
	Serial string `json:"serial"`

	// Each capacity that is set is a resource. Bandwidth is in bytes a second.
	ReadBandwidth  *configfile.Quantity `json:"readBandwidth"`
	WriteBandwidth *configfile.Quantity `json:"writeBandwidth"`
	ReadIOPS       *configfile.Quantity `json:"readIOPS"`
	WriteIOPS      *configfile.Quantity `json:"writeIOPS"`

	// Align has the topology manager put containers on the disk's NUMA node.
	Align configfile.Bool `json:"align"`
}

// rate is one of the four things that io.max limits.
type rate struct {
	// setting, suffix and key name it in the configuration, in a resource and in io.max.
	setting, suffix, key string
	unit                 string
	format               resource.Format
	most                 int64
	capacity             func(Disk) *configfile.Quantity
}

const (
	// mostBytes is the most that the kubelet accepts, and above mostOperations the kernel sets no limit.
	mostBytes      = 1 << 53
	mostOperations = math.MaxUint32 - 1
)

var rates = []rate{
	{"readBandwidth", "read-bandwidth", "rbps", "bytes/s of reads", resource.BinarySI, mostBytes, func(d Disk) *configfile.Quantity { return d.ReadBandwidth }},
	{"writeBandwidth", "write-bandwidth", "wbps", "bytes/s of writes", resource.BinarySI, mostBytes, func(d Disk) *configfile.Quantity { return d.WriteBandwidth }},
	{"readIOPS", "read-iops", "riops", "reads/s", resource.DecimalSI, mostOperations, func(d Disk) *configfile.Quantity { return d.ReadIOPS }},
	{"writeIOPS", "write-iops", "wiops", "writes/s", resource.DecimalSI, mostOperations, func(d Disk) *configfile.Quantity { return d.WriteIOPS }},
}

func (r rate) text(quantity float64) string {
	return resource.NewQuantity(int64(quantity), r.format).String()
}

func (c Config) validate() error {
	if len(c.Disks) == 0 {
		return errors.New("disk.disks: the disk plugin needs at least one disk, with its capacity")
	}
	if len(c.Disks) > maxDisks {
		return fmt.Errorf("disk.disks: %d disks exceed the limit of %d", len(c.Disks), maxDisks)
	}
	for i, d := range c.Disks {
		if slices.ContainsFunc(c.Disks[:i], func(other Disk) bool { return other.Name == d.Name }) {
			return fmt.Errorf("disk.disks[%d].name: %q is listed twice", i, d.Name)
		}
		if err := d.validate(); err != nil {
			return fmt.Errorf("disk.disks[%d]%w", i, err)
		}
	}
	return nil
}

// validate returns an error that continues the disk's key.
func (d Disk) validate() error {
	switch {
	case !diskName.MatchString(d.Name):
		return fmt.Errorf(".name: bad value %+.60q: want at most 32 lower-case letters, digits and inner hyphens", d.Name)
	case (d.Device == "") == (d.Serial == ""):
		return errors.New(": want exactly one of device and serial")
	case d.Device != "" && !stableLink.MatchString(d.Device):
		return fmt.Errorf(".device: %+.100q may be another disk after a reboot: want a link in /dev/disk/by-id, by-path, by-uuid, by-label, by-partuuid or by-partlabel", d.Device)
	case !slices.ContainsFunc(rates, func(r rate) bool { return r.capacity(d) != nil }):
		return errors.New(": want at least one of readBandwidth, writeBandwidth, readIOPS and writeIOPS")
	}
	for _, r := range rates {
		if c := r.capacity(d); c != nil && (c.Value.CmpInt64(leastLimit) < 0 || c.Value.CmpInt64(r.most) > 0 || c.Value.CmpInt64(c.Value.Value()) != 0) {
			return fmt.Errorf(".%s: bad value %s: want a whole number of %s from %d to %d", r.setting, &c.Value, r.unit, leastLimit, r.most)
		}
	}
	return nil
}
