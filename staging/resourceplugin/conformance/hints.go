package conformance

import (
	"context"
	"fmt"
	"slices"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const noHints = notApplicable("the plugin has no NUMA preference for these requests")

func (k *kubelet) checkHintsHonoured(ctx context.Context) error {
	list, err := k.hints(ctx, k.newRequest())
	if err != nil {
		return err
	}
	if list == nil {
		return noHints
	}
	for _, hint := range list.Hints[:min(len(list.Hints), maxPods)] {
		r := k.newRequest()
		r.hint = hint
		g, err := k.allocate(ctx, r)
		if err != nil {
			return fmt.Errorf("it offered NUMA nodes %v, then: %w", hint.Nodes, err)
		}
		if err := k.isOnHint(ctx, g); err != nil {
			return err
		}
		if err := k.remove(ctx, g.pod); err != nil {
			return err
		}
	}
	// Hints that ignore what is taken go wrong only as the plugin fills up.
	grants, refused, err := k.fill(ctx)
	if err != nil {
		return err
	}
	if nodes := refused.hint.GetNodes(); len(nodes) > 0 {
		return fmt.Errorf("with %d pods it offered NUMA nodes %v, then refused to allocate there", len(grants), nodes)
	}
	for _, g := range grants {
		if err := k.isOnHint(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (k *kubelet) isOnHint(ctx context.Context, g grant) error {
	nodes, err := k.nodes(ctx, g)
	if err == nil && !allows(g.hint, nodes) {
		return fmt.Errorf("it offered NUMA nodes %v, then allocated on %v", g.hint.Nodes, nodes)
	}
	return err
}

func allows(hint *api.TopologyHint, nodes []uint64) bool {
	return len(hint.Nodes) == 0 || !slices.ContainsFunc(nodes, func(node uint64) bool { return !slices.Contains(hint.Nodes, node) })
}

func (k *kubelet) checkHintsAllowHeld(ctx context.Context) error {
	if !k.options.GetWithTopologyAlignment() {
		return noHints
	}
	grants, _, err := k.fill(ctx)
	if err != nil {
		return err
	}
	for _, g := range grants {
		nodes, err := k.nodes(ctx, g)
		if err != nil {
			return err
		}
		list, err := k.hints(ctx, g.request)
		if err != nil {
			return fmt.Errorf("for a container that is on NUMA nodes %v: %w", nodes, err)
		}
		if list != nil && !slices.ContainsFunc(list.Hints, func(hint *api.TopologyHint) bool {
			return allows(hint, nodes) && (hint.Preferred || !g.hint.Preferred)
		}) {
			return fmt.Errorf("a container is on NUMA nodes %v, but none of its %d hints is now as good as the one that put it there", nodes, len(list.Hints))
		}
	}
	return nil
}
