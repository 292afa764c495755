package main

import (
	"fmt"
	"reflect"

	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

const (
	nicName      = "eth7"
	nicBandwidth = 25000
)

// networkPolicy hands out the bandwidth of one NIC, which belongs to a whole socket.
type networkPolicy struct {
	machine machine
	socket  int
}

func (networkPolicy) resource() string { return "resource.katalyst.kubewharf.io/net_bandwidth" }

func (n networkPolicy) nodes() []uint64 {
	return n.machine.where(func(node numaNode) bool { return node.socket == n.socket }).ids()
}

func (n networkPolicy) hints(grants, *grant) (*pluginapi.ListOfTopologyHints, error) {
	return hintsFor(n.nodes()), nil
}

func (n networkPolicy) place(_ grants, want *grant, nodes []uint64) error {
	// The hint is how Katalyst tells which NIC was chosen, so a part of the socket won't do.
	if len(nodes) > 0 && !reflect.DeepEqual(nodes, n.nodes()) {
		return fmt.Errorf("no NIC has the nodes %v", nodes)
	}
	want.Nodes = n.nodes()
	return nil
}

func (n networkPolicy) entries(_ grants, g *grant, poll bool) entries {
	own := &pluginapi.ResourceAllocationInfo{
		IsNodeResource: true, IsScalarResource: true, AllocatedQuantity: g.Quantity,
		Envs: map[string]string{"NIC": nicName},
	}
	addNewerFields(own, g)
	all := entries{n.resource(): own}
	if !poll {
		all["net_class"] = &pluginapi.ResourceAllocationInfo{Envs: map[string]string{"NET_CLASS": g.Level}}
	}
	return all
}

func (n networkPolicy) share(bandwidth float64) []*pluginapi.TopologyAwareQuantity {
	return []*pluginapi.TopologyAwareQuantity{{
		ResourceValue: bandwidth, Node: uint64(n.socket), TopologyLevel: pluginapi.TopologyLevel_SOCKET,
		Type: "NIC", Name: nicName,
		Annotations: map[string]string{"katalyst.kubewharf.io/resource_identifier": "host-" + nicName},
	}}
}

func (n networkPolicy) allocated(_ grants, g *grant) []*pluginapi.TopologyAwareQuantity {
	return n.share(g.Quantity)
}

func (n networkPolicy) allocatable() *pluginapi.AllocatableTopologyAwareResource {
	resource := allAllocatable(n.share(nicBandwidth))
	resource.IsNodeResource = true
	return resource
}
