package pcie

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const nvidiaGPUs = "proc/driver/nvidia/gpus"

var (
	// wholeAddress also takes lspci's form with no domain, and nvidia-smi's with a long one.
	wholeAddress = regexp.MustCompile(`^(?:([[:xdigit:]]{4,8}):)?([[:xdigit:]]{2}):([01][[:xdigit:]])\.([0-7])$`)
	// addressInID also takes the forms of those who avoid colons. No UUID has two digits between dashes.
	addressInID = regexp.MustCompile(`(?:^|[^[:xdigit:]])([[:xdigit:]]{4,8})[:_-]([[:xdigit:]]{2})[:_-]([01][[:xdigit:]])[._-]([0-7])(?:$|[^[:xdigit:]])`)
	// replica ends the IDs under which a device plugin offers one device several times.
	replica     = regexp.MustCompile(`(::|-)\d+$`)
	rootComplex = regexp.MustCompile(`^pci[[:xdigit:]]{4,}:[[:xdigit:]]{2}$`)
	nvidiaUUID  = regexp.MustCompile(`(?m)^GPU UUID:\s*(\S+)`)

	// namedDevices are the folders in which an ID may be the kernel's name for a device.
	namedDevices = []string{"sys/class/net", "sys/class/infiniband", "sys/class/drm", "sys/class/accel", "sys/class/nvme", "sys/bus/mdev/devices"}
)

// parseAddress returns an address as sysfs spells it.
func parseAddress(text string) (string, bool) {
	return spellAddress(wholeAddress.FindStringSubmatch(text))
}

func spellAddress(match []string) (string, bool) {
	if match == nil {
		return "", false
	}
	// No domain is domain 0, and the patterns allow no other error.
	domain, _ := strconv.ParseUint(match[1], 16, 32)
	return strings.ToLower(fmt.Sprintf("%04x:%s:%s.%s", domain, match[2], match[3], match[4])), true
}

// place is where a device is on PCI.
type place struct {
	// root names its root complex, and is empty if the place is unknown.
	root string
	// path holds the addresses from its root port down to its own.
	path []string
	node int
}

var nowhere = place{node: resourceplugin.AnyNode}

// locator finds devices by their IDs.
type locator struct {
	// host has the machine's sys and proc.
	host fs.FS
	// tables holds the configured addresses, by resource and ID.
	tables map[string]map[string]string
	// uuids holds what the NVIDIA driver has said, by address. Asking can wake a GPU, which is slow.
	uuids map[string]string
}

func newLocator(host fs.FS, config Config) *locator {
	l := &locator{host: host, tables: map[string]map[string]string{}, uuids: map[string]string{}}
	for _, resource := range config.Resources {
		l.tables[resource.Name] = resource.Addresses
	}
	return l
}

// locate reads sysfs every time, since virtual functions come and go.
func (l *locator) locate(resource, id string) (place, error) {
	address, found := l.address(resource, id)
	if !found {
		return nowhere, fmt.Errorf("the ID does not tell its PCI address; give that in the addresses of %s in pcie.resources", resource)
	}
	link := path.Join("sys/bus/pci/devices", address)
	at := l.follow(link)
	if at.root == "" {
		return nowhere, fmt.Errorf("the machine has no PCI device %s", address)
	}
	if text, err := fs.ReadFile(l.host, path.Join(link, "numa_node")); err == nil {
		if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && node >= 0 {
			at.node = node
		}
	}
	return at, nil
}

func (l *locator) address(resource, id string) (string, bool) {
	names := []string{id}
	if shared := replica.ReplaceAllString(id, ""); shared != id {
		names = append(names, shared)
	}
	for _, name := range names {
		if text, listed := l.tables[resource][name]; listed {
			return parseAddress(text)
		}
	}
	if address, ok := spellAddress(addressInID.FindStringSubmatch(id)); ok {
		return address, true
	}
	for _, name := range names {
		for _, find := range []func(string) (string, bool){parseAddress, l.byKernelName, l.byNVIDIAUUID} {
			if address, ok := find(name); ok {
				return address, true
			}
		}
	}
	return "", false
}

func (l *locator) byKernelName(name string) (string, bool) {
	if strings.Contains(name, "/") || !fs.ValidPath(name) {
		return "", false
	}
	for _, dir := range namedDevices {
		if at := l.follow(path.Join(dir, name)); at.root != "" {
			return at.path[len(at.path)-1], true
		}
	}
	return "", false
}

func (l *locator) byNVIDIAUUID(uuid string) (string, bool) {
	if !strings.HasPrefix(uuid, "GPU-") {
		return "", false
	}
	gpus, _ := fs.ReadDir(l.host, nvidiaGPUs)
	for _, gpu := range gpus {
		if l.uuids[gpu.Name()] == "" {
			text, _ := fs.ReadFile(l.host, path.Join(nvidiaGPUs, gpu.Name(), "information"))
			// The driver writes question marks until it has set the GPU up.
			if match := nvidiaUUID.FindSubmatch(text); match != nil && !strings.Contains(string(match[1]), "?") {
				l.uuids[gpu.Name()] = string(match[1])
			}
		}
		if l.uuids[gpu.Name()] == uuid {
			return parseAddress(gpu.Name())
		}
	}
	return "", false
}

// follow reads a place, less its node, from a link into /sys/devices, whose folders nest as the hardware does.
func (l *locator) follow(link string) place {
	target, _ := fs.ReadLink(l.host, link)
	at := nowhere
	for part := range strings.SplitSeq(target, "/") {
		// A device can hold a root complex of its own, as Intel's VMD does.
		if rootComplex.MatchString(part) {
			at.root, at.path = part, nil
		} else if wholeAddress.MatchString(part) {
			at.path = append(at.path, part)
		}
	}
	if len(at.path) == 0 {
		return nowhere
	}
	return at
}
