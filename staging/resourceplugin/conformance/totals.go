package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// zones holds quantities by a description of their place.
type zones map[string]float64

// wholeMachine is the place of an aggregated quantity.
const wholeMachine = "in all"

func isQuantity(q float64) bool { return q >= 0 && !math.IsInf(q, 0) }

// exceeds allows for the rounding in sums of fractions.
func exceeds(a, b float64) bool { return a > b*(1+1e-9) }

// add checks a total against its parts. They may fall short of it, since some of a
// resource can be on no particular node.
func (z zones) add(what string, total float64, parts []*api.TopologyAwareQuantity) error {
	if !isQuantity(total) {
		return fmt.Errorf("%s is %v", what, total)
	}
	z[wholeMachine] += total
	sums := map[api.TopologyLevel]float64{}
	for _, part := range parts {
		place := fmt.Sprintf("on %s %d", part.TopologyLevel, part.Node)
		if part.Type != "" {
			place = fmt.Sprintf("of %s %q %s", part.Type, part.Name, place)
		}
		if !isQuantity(part.ResourceValue) {
			return fmt.Errorf("%s %s is %v", what, place, part.ResourceValue)
		}
		z[place] += part.ResourceValue
		sums[part.TopologyLevel] += part.ResourceValue
	}
	for _, sum := range sums {
		if exceeds(sum, total) {
			return fmt.Errorf("%s is %v, but its parts add up to %v", what, total, sum)
		}
	}
	return nil
}

func (z zones) within(what string, limits zones, limitName string) error {
	for place, quantity := range z {
		if exceeds(quantity, limits[place]) {
			return fmt.Errorf("%v is %s %s, but the %s is %v", quantity, what, place, limitName, limits[place])
		}
	}
	return nil
}

func (k *kubelet) checkTotals(ctx context.Context) error {
	all, err := k.allocatable(ctx)
	if err != nil {
		return err
	}
	if all == nil {
		return errors.New("GetTopologyAwareAllocatableResources does not list the resource")
	}
	capacity, allocatable, granted := zones{}, zones{}, zones{}
	if err := capacity.add("the capacity", all.AggregatedCapacityQuantity, all.TopologyAwareCapacityQuantityList); err != nil {
		return err
	}
	if err := allocatable.add("the allocatable quantity", all.AggregatedAllocatableQuantity, all.TopologyAwareAllocatableQuantityList); err != nil {
		return err
	}
	if err := allocatable.within("allocatable", capacity, "capacity"); err != nil {
		return err
	}

	grants, _, err := k.fill(ctx)
	if err != nil {
		return err
	}
	for _, g := range grants {
		if len(g.entries) == 0 {
			continue
		}
		topology, err := k.topology(ctx, g.pod)
		if err != nil {
			return err
		}
		// A container that is neither counted by the scheduler nor aligned shares a
		// pool, all of which may be reported for each of its members.
		into := granted
		if !all.IsNodeResource && len(g.hint.Nodes) == 0 {
			into = zones{}
		}
		if err := into.add("a container's quantity", topology.GetAggregatedQuantity(), topology.GetTopologyAwareQuantityList()); err != nil {
			return err
		}
	}
	if err := granted.within("granted", allocatable, "allocatable quantity"); err != nil {
		return err
	}
	full, err := k.allocatable(ctx)
	if err == nil && full.GetAggregatedAllocatableQuantity() != all.AggregatedAllocatableQuantity {
		return fmt.Errorf("the allocatable quantity went from %v to %v as pods arrived: it must include what is in use",
			all.AggregatedAllocatableQuantity, full.GetAggregatedAllocatableQuantity())
	}
	return err
}
