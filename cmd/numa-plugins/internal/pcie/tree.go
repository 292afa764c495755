package pcie

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// level is a kind of group, from the widest to the narrowest.
type level int

const (
	wholeMachine level = iota
	socket
	numaNode
	complexLevel
	// rootPort is all that is behind one: a switch with its devices, or a lone card.
	rootPort
	// bridge is anything further down, such as a switch behind a switch, or a card with virtual functions.
	bridge
)

// device is one of a device plugin's devices.
type device struct {
	// resource is an index in the configured resources.
	resource int
	id       string
	status   resourceplugin.DeviceStatus
	place    place
	// nodes holds the NUMA nodes that it is near, or none if it is as near to one as to another.
	nodes []int
	// rank is its position in the order of addresses.
	rank int
}

func (d *device) reaches(nodes []int) bool {
	return len(nodes) == 0 || len(d.nodes) == 0 || slices.ContainsFunc(d.nodes, func(node int) bool { return slices.Contains(nodes, node) })
}

// group is a part of the machine with all the devices below it.
type group struct {
	level    level
	name     string
	children []*group
	// own holds the devices that are in no child, and all holds every one.
	own, all []*device
}

// newTree also ranks the devices. socketOf gives a NUMA node's socket.
func newTree(devices []*device, socketOf func(node int) int) *group {
	slices.SortStableFunc(devices, func(a, b *device) int { return slices.Compare(a.place.path, b.place.path) })
	tree := &group{level: wholeMachine}
	for rank, d := range devices {
		d.rank = rank
		node := d.place.node
		// The kubelet goes by the device plugin's word.
		if len(d.nodes) > 0 && !slices.Contains(d.nodes, node) {
			node = d.nodes[0]
		}
		tree.all = append(tree.all, d)
		g := tree.enter(socket, strconv.Itoa(socketOf(node)), d).enter(numaNode, strconv.Itoa(node), d)
		if d.place.root != "" {
			g = g.enter(complexLevel, d.place.root, d).enter(rootPort, d.place.path[0], d)
			for _, address := range d.place.path[1:] {
				g = g.enter(bridge, address, d)
			}
		}
		g.own = append(g.own, d)
	}
	tree.prune()
	return tree
}

func (g *group) enter(level level, name string, d *device) *group {
	// The devices come in the order of the tree, so the last child is the likeliest.
	var child *group
	for _, c := range slices.Backward(g.children) {
		if c.name == name {
			child = c
			break
		}
	}
	if child == nil {
		child = &group{level: level, name: name}
		g.children = append(g.children, child)
	}
	child.all = append(child.all, d)
	return child
}

// prune dissolves the bridges that set no devices apart, so that depth alone counts for nothing.
func (g *group) prune() {
	var kept []*group
	for _, child := range g.children {
		child.prune()
		if child.level == bridge && (len(child.all) == 1 || len(child.all) == len(g.all)) {
			g.own, kept = append(g.own, child.own...), append(kept, child.children...)
		} else {
			kept = append(kept, child)
		}
	}
	g.children = kept
	slices.SortFunc(g.own, func(a, b *device) int { return cmp.Compare(a.rank, b.rank) })
}
