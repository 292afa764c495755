package pcie

import (
	"context"
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// maxCompared bounds the sets of NUMA nodes whose best choices are compared.
const maxCompared = 32

// DeviceHints offers the sets of NUMA nodes that have the devices of all resources.
func (c *Chooser) DeviceHints(ctx context.Context, request resourceplugin.DeviceRequest, state *resourceplugin.State) ([]resourceplugin.Hint, error) {
	q, err := c.read(request, state)
	if err != nil {
		return nil, err
	}
	hints := q.hints(c.Machine().NameableNodeIDs())
	if safe := c.safeHints(ctx, request, state, hints); len(safe) > 0 {
		best := q.best(safe[:min(len(safe), q.affordableSets())])
		for i, hint := range hints {
			hints[i].Preferred = slices.ContainsFunc(best, func(nodes []int) bool { return slices.Equal(nodes, hint.Nodes) })
		}
	}
	return hints, nil
}

func (q question) hints(nodes []int) []resourceplugin.Hint {
	if !slices.ContainsFunc(q.tree.all, func(d *device) bool { return q.Counts[q.resources[d.resource]] > 0 && len(d.nodes) > 0 }) {
		return nil
	}
	reusable := q.count(isReusable)
	enough := func(set []int, usable func(*device) bool, need func(resource, count int) int) bool {
		for i, have := range q.count(func(d *device) bool { return usable(d) && d.reaches(set) }) {
			if have < need(i, q.Counts[q.resources[i]]) {
				return false
			}
		}
		return true
	}
	all := func(_, count int) int { return count }
	fits := func(set []int) bool {
		return enough(set, isOnOffer, all) &&
			enough(set, isReusable, func(resource, count int) int { return min(count, reusable[resource]) })
	}
	return resourceplugin.NodeHints(nodes, fits, func(set []int) bool { return enough(set, func(*device) bool { return true }, all) })
}

// affordableSets returns for how many sets of nodes there is time to search, which is fewer for a large pod.
func (q question) affordableSets() int {
	tallies := 1.0
	for _, resource := range q.resources {
		tallies *= podTotal(q.Request, resource) + 1
	}
	return min(max(1, int(2*maxTallies/tallies)), maxCompared)
}

// best returns the sets of nodes that have the closest devices, and then leave the most.
func (q question) best(sets [][]int) (best [][]int) {
	if len(sets) == 1 {
		return sets
	}
	var least []int32
	for _, set := range sets {
		a := q.answer(set)
		key := slices.Concat(a.cost.closeness(), a.planCost.closeness(), a.planCost.thrift(), a.cost.thrift())
		if order := slices.Compare(key, least); best == nil || order < 0 {
			best, least = [][]int{set}, key
		} else if order == 0 {
			best = append(best, set)
		}
	}
	return best
}

// safeHints returns the preferred sets that suit all else that the container requests, or none if that is unknown.
//
// The topology manager takes the first of the preferred sets, so the only way to a better switch on a
// later node is to prefer no other. But then a strict policy refuses a pod whose CPUs do not fit there.
func (c *Chooser) safeHints(ctx context.Context, request resourceplugin.DeviceRequest, state *resourceplugin.State, hints []resourceplugin.Hint) (safe [][]int) {
	for _, hint := range hints {
		if hint.Preferred {
			safe = append(safe, hint.Nodes)
		}
	}
	if len(safe) < 2 {
		return nil
	}
	others := c.otherRequests(request.Request)
	for _, peer := range c.Peers() {
		quantity, requested := others[peer.Resource]
		delete(others, peer.Resource)
		if peer.Hints == nil || !requested && !peer.AllContainers {
			continue
		}
		asked := request.Request
		asked.Resource, asked.Quantity = peer.Resource, quantity
		theirs, err := peer.Hints(ctx, asked, state)
		if err != nil {
			// The kubelet will hear of it from that plugin.
			return nil
		}
		safe = slices.DeleteFunc(safe, func(nodes []int) bool {
			return theirs != nil && !slices.ContainsFunc(theirs, func(hint resourceplugin.Hint) bool { return hint.Preferred && slices.Equal(hint.Nodes, nodes) })
		})
	}
	// The static managers place only Guaranteed pods, and Katalyst's plugins only those with a level.
	if request.QoSClass != "Guaranteed" && request.Annotations[api.AnnotationQoSLevel] == "" {
		delete(others, "cpu")
		delete(others, "memory")
	}
	if len(others) > 0 {
		return nil
	}
	return safe
}

// otherRequests returns what the container, or the whole pod, requests that may have a place.
func (c *Chooser) otherRequests(request resourceplugin.Request) map[string]float64 {
	others := map[string]float64{}
	for _, container := range request.Pod {
		if request.WholePod || container.Name == request.Container.Name {
			maps.Copy(others, container.Requests)
		}
	}
	if request.WholePod {
		for resource := range others {
			others[resource] = podTotal(request, resource)
		}
	}
	maps.DeleteFunc(others, func(resource string, quantity float64) bool {
		return quantity == 0 || resource == "ephemeral-storage" || slices.Contains(c.resources, resource)
	})
	return others
}
