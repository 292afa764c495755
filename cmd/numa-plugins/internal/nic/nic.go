// Package nic is the plugin that accounts for NIC bandwidth. It does not shape traffic.
package nic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	// Resource is what containers request, in Mbit/s.
	Resource = "resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth"
	// The container annotation and the variable that name the chosen NIC.
	annotationName = "resource-plugins.kubeletresourceplugins.github.io/nic"
	envName        = "NIC_NAME"

	zoneType = "NIC"
)

// Plugin returns the plugin for the NICs in dir, which is /sys/class/net. With
// [ErrUnusable], the plugin is valid too.
func Plugin(topology *machine.Topology, config Config, dir string) (resourceplugin.Plugin, error) {
	s := scanner{dir: dir, nodes: topology.NameableNodeIDs(), config: config}
	return resourceplugin.Plugin{Resource: Resource, Zones: s.zones, Hints: s.hints, Allocate: s.allocate, Keep: stillPresent}, s.validate()
}

// room is State.Free, less what was granted on a NIC while it was on another NUMA
// node, or not yet part of a bond.
func (s scanner) room(request resourceplugin.Request, state *resourceplugin.State) []resourceplugin.Amount {
	// An init container is over before its pod's other containers start, so it can use what they hold.
	if request.Container.Type == resourceplugin.Init {
		request.WholePod = true
	}
	nics := state.Free(Resource, request)
	for _, grant := range slices.DeleteFunc(state.Grants(Resource), request.Replaces) {
		for _, held := range grant.Amounts {
			master := s.master(held.Name)
			for i, nic := range nics {
				if nic.Name == held.Name && nic.Node != held.Node || nic.Name == master {
					nics[i].Quantity = max(0, nic.Quantity-held.Quantity)
				}
			}
		}
	}
	return nics
}

// withRoom returns the NICs that can take the whole request: it is never split.
func (s scanner) withRoom(request resourceplugin.Request, state *resourceplugin.State) ([]resourceplugin.Amount, error) {
	var fitting []resourceplugin.Amount
	var free []string
	for _, nic := range s.room(request, state) {
		free = append(free, fmt.Sprintf("%.0f on %s", nic.Quantity, nic.Name))
		if nic.Quantity >= request.Quantity {
			fitting = append(fitting, nic)
		}
	}
	if len(free) == 0 {
		return nil, errors.New("no NIC is up with a known speed; nic.interfaces in the plugin's configuration can give one")
	}
	if len(fitting) == 0 {
		return nil, fmt.Errorf("no NIC has %.0f Mbit/s free: there is %s", request.Quantity, strings.Join(free, ", "))
	}
	return fitting, nil
}

func (s scanner) hints(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) ([]resourceplugin.Hint, error) {
	nics, err := s.withRoom(request, state)
	if err != nil {
		return nil, err
	}
	fits := func(nodes []int) bool {
		return slices.ContainsFunc(nics, func(nic resourceplugin.Amount) bool { return slices.Contains(nodes, nic.Node) })
	}
	if fits([]int{resourceplugin.AnyNode}) {
		return nil, nil
	}
	// A NIC is on one node, so what fits at all fits in one, now as when idle.
	return resourceplugin.NodeHints(s.nodes, fits, fits), nil
}

func (s scanner) allocate(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) (resourceplugin.Allocation, error) {
	nics, err := s.withRoom(request, state)
	if err != nil {
		return resourceplugin.Allocation{}, err
	}
	cpus, _ := state.Grant("cpu", request.Container)
	ofPod := map[string]bool{}
	for _, grant := range state.Grants(Resource) {
		if grant.Container.PodUID == request.Container.PodUID {
			ofPod[grant.Envs[envName]] = true
		}
	}
	score := func(nic resourceplugin.Amount) (points int) {
		// In falling order of weight. Under the policy none, only the CPUs tell where the pod is.
		for _, wanted := range []bool{request.Allows(nic.Node), slices.Contains(cpus.Nodes(), nic.Node), ofPod[nic.Name]} {
			points *= 2
			if wanted {
				points++
			}
		}
		return points
	}
	best := slices.MaxFunc(nics, func(a, b resourceplugin.Amount) int {
		return cmp.Or(cmp.Compare(score(a), score(b)), cmp.Compare(a.Quantity, b.Quantity))
	})
	allocation := resourceplugin.Allocation{
		Envs:        map[string]string{envName: best.Name},
		Annotations: map[string]string{annotationName: best.Name},
	}
	// An init container's grant lasts as long as the pod, but its traffic does not.
	if request.Container.Type != resourceplugin.Init {
		allocation.Amounts = []resourceplugin.Amount{{Location: best.Location, Quantity: request.Quantity}}
	}
	return allocation, nil
}

// stillPresent notices that a reboot has removed, renamed or moved the NIC.
func stillPresent(request resourceplugin.Request, grant resourceplugin.Grant, state *resourceplugin.State) bool {
	return slices.ContainsFunc(state.Free(Resource, request), func(nic resourceplugin.Amount) bool {
		return nic.Name == grant.Envs[envName] && (len(grant.Amounts) == 0 || nic.Location == grant.Amounts[0].Location)
	})
}
