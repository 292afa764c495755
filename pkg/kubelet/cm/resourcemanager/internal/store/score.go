package store

import (
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Score gives each of a plugin's hints the percentage of its nodes that is granted, at
// least 1, as the kubelet's own managers do. One whose nodes have no supply gets none.
func (s *Store) Score(pl *Plugin, hints []numa.Hint) {
	var supplied, granted [numa.MaxNodes]float64
	for _, zone := range pl.Supplies[pl.Name].Allocatable.Zones {
		if !zone.Socket && zone.Node < numa.MaxNodes {
			supplied[zone.Node] += zone.Value
		}
	}
	for _, p := range s.pods {
		for _, need := range p.Needs() {
			// A request under a mapped name may be in another unit.
			g := p.Grant(record.SlotOf(need))
			if g == nil || need.Resource != pl.Name || need.Name != pl.Name || need.Container.Type == pluginapi.ContainerType_INIT {
				continue
			}
			for _, node := range g.Hint.Mask.Nodes() {
				granted[node] += g.Size.Quantity / float64(g.Hint.Mask.Count())
			}
		}
	}
	for i, hint := range hints {
		var all, used float64
		for _, node := range hint.Mask.Nodes() {
			all, used = all+supplied[node], used+granted[node]
		}
		if all > 0 {
			hints[i].Score = int64(min(max(100*used/all, 1), 100))
		}
	}
}
