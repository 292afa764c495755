package resourceplugin

import (
	"maps"
	"slices"
)

// State is the grants of every plugin that shares the state folder. It is valid
// until the function that received it returns.
type State struct {
	grants  map[string]record
	zones   map[string][]Zone
	revised map[string]Grant
}

// Grants returns the grants of one resource, by pod UID and container name.
func (s *State) Grants(resource string) []Grant {
	var keys []string
	for key, grant := range s.grants {
		if grant.Resource == resource {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	grants := make([]Grant, len(keys))
	for i, key := range keys {
		grants[i] = s.current(key, s.grants[key].Grant).clone()
	}
	return grants
}

// Grant returns what one container holds of one resource. In Allocate, that is
// the grant which the result will replace.
func (s *State) Grant(resource string, container Container) (Grant, bool) {
	key := grantKey(resource, container.PodUID, container.Name)
	grant, found := s.grants[key]
	return s.current(key, grant.Grant).clone(), found
}

// Free returns, for each zone of a resource in order, the quantity that a request
// could have: what is neither reserved nor held by another container. It is empty
// for a resource that this process does not serve. Quantities are subtracted as
// decimals, so an exact fit always fits.
func (s *State) Free(resource string, request Request) []Amount {
	left := sums{}
	for key, grant := range s.grants {
		if grant.Resource == resource && !request.Replaces(grant.Grant) {
			for _, amount := range s.current(key, grant.Grant).Amounts {
				// Only a revision can be impossible, and it will not be stored.
				if isQuantity(amount.Quantity) {
					left.at(amount.Location).add(-amount.Quantity)
				}
			}
		}
	}
	var free []Amount
	for _, zone := range s.zones[resource] {
		rest := left.at(zone.Location)
		rest.add(zone.Capacity)
		rest.add(-zone.Reserved)
		free = append(free, Amount{zone.Location, max(0, rest.float())})
	}
	return free
}

// Revise replaces the allocation of an existing grant. Within Allocate the change
// is stored together with the result, or not at all, and is pushed to the kubelet.
// Within Hints it is forgotten.
func (s *State) Revise(grant Grant) {
	key := grant.key()
	stored, found := s.grants[key]
	if !found {
		return
	}
	if s.revised == nil {
		s.revised = map[string]Grant{}
	}
	stored.Allocation = grant.clone().Allocation
	s.revised[key] = stored.Grant
}

func (s *State) current(key string, stored Grant) Grant {
	if revised, found := s.revised[key]; found {
		return revised
	}
	return stored
}

// nodes returns the sorted NUMA nodes that any of this process's resources is on.
func (s *State) nodes() []int {
	seen := map[int]bool{}
	for _, zones := range s.zones {
		for _, zone := range zones {
			seen[zone.Node] = true
		}
	}
	delete(seen, AnyNode)
	return slices.Sorted(maps.Keys(seen))
}
