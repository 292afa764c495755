// Package pcie is the plugin that chooses, among device plugins' devices, those that are closest on PCIe.
package pcie

import (
	"context"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// Resource is the plugin's name in the kubelet's settings. No container requests it.
const Resource = "resource-plugins.kubeletresourceplugins.github.io/pcie"

// Options is what the plugin needs of its surroundings.
type Options struct {
	// Host has the machine's sys and proc.
	Host    fs.FS
	Machine func() *machine.Topology
	// Peers returns the plugins that share its state.
	Peers  func() []resourceplugin.Plugin
	Logger *slog.Logger
}

// Chooser is a [resourceplugin.DeviceChooser] and a [resourceplugin.DeviceHinter].
type Chooser struct {
	Options
	resources []string
	locator   *locator
	// lost holds the resources for which a device that can't be found has been logged.
	lost map[string]bool
}

// New checks the settings.
func New(config Config, options Options) (*Chooser, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	return &Chooser{Options: options, resources: config.names(), locator: newLocator(options.Host, config), lost: map[string]bool{}}, nil
}

// Plugin returns the plugin to serve.
func (c *Chooser) Plugin() resourceplugin.Plugin {
	return resourceplugin.Plugin{Resource: Resource, Devices: c}
}

// DeviceResources returns the configured resources.
func (c *Chooser) DeviceResources() []string { return c.resources }

// ChooseDevices returns the devices of least cost. It refuses no request that has enough on offer.
func (c *Chooser) ChooseDevices(_ context.Context, request resourceplugin.DeviceRequest, state *resourceplugin.State) (map[string][]string, error) {
	q, err := c.read(request, state)
	if err != nil {
		return nil, err
	}
	chosen, best := map[string][]string{}, q.answer(request.Nodes)
	for _, d := range q.tree.all {
		if resource := c.resources[d.resource]; best.devices[d] {
			chosen[resource] = append(chosen[resource], d.id)
		}
	}
	return chosen, nil
}

func (c *Chooser) read(request resourceplugin.DeviceRequest, state *resourceplugin.State) (question, error) {
	var devices []*device
	for i, resource := range c.resources {
		devices = append(devices, c.locateAll(i, request.Devices[resource])...)
	}
	topology := c.Machine()
	socketOf := func(id int) int {
		if node, _ := topology.Node(id); len(node.Cores) > 0 {
			return node.Cores[0].Socket
		}
		return -1
	}
	cpus, _ := state.Grant("cpu", request.Container)
	q := question{DeviceRequest: request, resources: c.resources, tree: newTree(devices, socketOf), cpuNodes: cpus.Nodes()}
	return q, q.shortage()
}

func (c *Chooser) locateAll(resource int, listed []resourceplugin.AssociatedDevice) (devices []*device) {
	name, nodes, lost := c.resources[resource], c.Machine().NameableNodeIDs(), false
	absent := func(node int) bool { return !slices.Contains(nodes, node) }
	for _, d := range listed {
		at, err := c.locator.locate(name, d.ID)
		// A NIC that a pod has taken into its network namespace has no name here.
		if err != nil && d.Status == resourceplugin.DeviceFree && !lost {
			if lost = true; !c.lost[name] {
				c.Logger.Warn("Choosing a device by its NUMA node alone", "deviceResource", name, "id", d.ID, "err", err)
			}
		}
		near := slices.DeleteFunc(slices.Clone(d.Nodes), absent)
		if len(near) == 0 && !absent(at.node) {
			near = []int{at.node}
		}
		devices = append(devices, &device{resource: resource, id: d.ID, status: d.Status, place: at, nodes: near})
	}
	c.lost[name] = lost
	return devices
}
