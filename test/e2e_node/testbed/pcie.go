package testbed

import "fmt"

// The parts that a guest's PCIe devices play. All are the same idle hardware, with no driver.
const (
	GPU  = "gpu"
	RDMA = "rdma"
)

// PCIDevice is a PCIe device of a guest, for a device plugin or a DRA driver to hand out.
type PCIDevice struct {
	// Role is GPU or RDMA.
	Role string
	// Address is as in /sys/bus/pci/devices, and Root names its root complex in /sys/devices.
	Address, Root string
	// Switch is the address of its switch's upstream port, or empty if it is on a root port.
	Switch string
	// Socket is also its NUMA node, except with SubNUMA, where that is twice this.
	Socket int
}

// PCIDevices lists the devices of one socket of any guest, in the order of their addresses.
// A socket has two root complexes. The first has two switches, each with a GPU and an RDMA
// NIC. The second has one more of each on root ports, and the socket's Ethernet NIC.
//
//	Socket   Root complex   GPU, RDMA NIC
//	0        pci0000:20     0000:23:00.0, 0000:24:00.0 and 0000:27:00.0, 0000:28:00.0
//	0        pci0000:40     0000:41:00.0, 0000:42:00.0
//	1        pci0000:60     0000:63:00.0, 0000:64:00.0 and 0000:67:00.0, 0000:68:00.0
//	1        pci0000:80     0000:81:00.0, 0000:82:00.0
func PCIDevices(socket int) []PCIDevice { return newPCIeTree(socket, socket).devices }

// pcieTree is one socket's PCIe hardware. It numbers buses as the firmware will: depth first.
type pcieTree struct {
	socket, node int
	// args are QEMU's.
	args    []string
	devices []PCIDevice
	root    string
	lastBus int
}

func newPCIeTree(socket, node int) *pcieTree {
	t := &pcieTree{socket: socket, node: node}
	roles := []string{GPU, RDMA}

	root := t.addRootComplex(0x20 + 0x40*socket)
	for slot := range 2 {
		port := t.addPort("pcie-root-port", root, slot)
		upstream := t.addressOnLastBus()
		inner := t.addBridge("x3130-upstream,bus=" + port)
		for slot, role := range roles {
			t.addDevice(role, t.addPort("xio3130-downstream", inner, slot), upstream)
		}
	}

	root = t.addRootComplex(0x40 + 0x40*socket)
	for slot, role := range roles {
		t.addDevice(role, t.addPort("pcie-root-port", root, slot), "")
	}
	port := t.addPort("pcie-root-port", root, len(roles))
	t.args = append(t.args,
		// Each NIC is alone on a hub of its own, so it reaches nothing.
		"-netdev", fmt.Sprintf("hubport,id=net%d,hubid=%[1]d", socket),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=net%d,bus=%s,mac=52:54:00:00:00:0%[1]d,speed=10000,duplex=full,romfile=", socket, port))
	return t
}

// addRootComplex adds an expander bridge, which is what gives a device a NUMA node.
func (t *pcieTree) addRootComplex(bus int) string {
	t.root, t.lastBus = fmt.Sprintf("pci0000:%02x", bus), bus-1
	return t.addBridge(fmt.Sprintf("pxb-pcie,bus=pcie.0,numa_node=%d,bus_nr=%d", t.node, bus))
}

func (t *pcieTree) addPort(kind, parent string, slot int) string {
	// QEMU wants no two ports in one chassis.
	return t.addBridge(fmt.Sprintf("%s,bus=%s,addr=%d,chassis=%d", kind, parent, slot, t.lastBus+1))
}

// addBridge returns QEMU's name for the bus behind the bridge.
func (t *pcieTree) addBridge(options string) string {
	t.lastBus++
	name := fmt.Sprintf("bus%02x", t.lastBus)
	t.args = append(t.args, "-device", options+",id="+name)
	return name
}

func (t *pcieTree) addDevice(role, port, upstream string) {
	t.args = append(t.args, "-device", "virtio-rng-pci,bus="+port)
	t.devices = append(t.devices, PCIDevice{Role: role, Address: t.addressOnLastBus(), Root: t.root, Switch: upstream, Socket: t.socket})
}

func (t *pcieTree) addressOnLastBus() string { return fmt.Sprintf("0000:%02x:00.0", t.lastBus) }
