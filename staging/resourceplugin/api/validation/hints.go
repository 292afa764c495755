package validation

import (
	"fmt"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Hints checks and returns the list under the first of resources that the reply
// has. It is nil for no preference. The other lists are never used, nor checked.
func (m Machine) Hints(reply *api.ResourceHintsResponse, resources ...string) (*api.ListOfTopologyHints, error) {
	if err := atMost(len(reply.GetResourceHints()), maxEntries, "hint lists"); err != nil {
		return nil, err
	}
	// As in the map that this list stands for, the last entry for a key wins.
	lists := map[string]*api.ListOfTopologyHints{}
	for _, entry := range reply.GetResourceHints() {
		lists[entry.GetKey()] = entry.GetValue()
	}
	for _, resource := range resources {
		if list, found := lists[resource]; found {
			return list, m.hintList(list)
		}
	}
	return nil, nil
}

func (m Machine) hintList(list *api.ListOfTopologyHints) error {
	if err := atMost(len(list.GetHints()), maxHints, "hints"); err != nil {
		return err
	}
	for _, hint := range list.GetHints() {
		for _, node := range hint.GetNodes() {
			if err := m.node(node); err != nil {
				return fmt.Errorf("hint: %w", err)
			}
		}
	}
	return nil
}
