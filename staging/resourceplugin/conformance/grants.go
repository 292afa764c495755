package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func (k *kubelet) checkRegistration(context.Context) error {
	switch {
	case k.info == nil:
		return notApplicable("the plugin does not serve GetInfo, so it must call Register")
	case k.info.Type != api.PluginType:
		return fmt.Errorf("the type is %q", k.info.Type)
	case k.info.Name != k.Resource:
		return fmt.Errorf("the name is %q, not %q", k.info.Name, k.Resource)
	case !slices.Contains(k.info.SupportedVersions, api.Version):
		return fmt.Errorf("the versions are %q", k.info.SupportedVersions)
	}
	return nil
}

// compare says how later entries differ from the grant's. A later answer may leave
// out envs, annotations and accompanying entries, which the kubelet then keeps.
func (k *kubelet) compare(g grant, later map[string]*api.ResourceAllocationInfo) error {
	if len(g.entries) > 0 && len(later) == 0 {
		return errors.New("the container has no allocation")
	}
	for _, name := range slices.Sorted(maps.Keys(g.entries)) {
		was, is := g.entries[name], later[name]
		switch {
		case is == nil && name != k.Resource:
		case is.GetAllocatedQuantity() != was.GetAllocatedQuantity():
			return fmt.Errorf("the quantity of %q went from %v to %v", name, was.GetAllocatedQuantity(), is.GetAllocatedQuantity())
		case is.GetAllocationResult() != was.GetAllocationResult():
			return fmt.Errorf("the result of %q went from %q to %q", name, was.GetAllocationResult(), is.GetAllocationResult())
		case len(is.GetEnvs()) > 0 && !maps.Equal(is.GetEnvs(), was.GetEnvs()):
			return fmt.Errorf("the envs of %q went from %q to %q", name, was.GetEnvs(), is.GetEnvs())
		}
	}
	return nil
}

func (k *kubelet) checkRepeatable(ctx context.Context) error {
	first, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	second, err := k.allocate(ctx, first.request)
	if err != nil {
		return fmt.Errorf("the second call failed: %w", err)
	}
	return k.compare(first, second.entries)
}

func (k *kubelet) checkPoll(ctx context.Context) error {
	if !k.options.GetNeedReconcile() {
		return notApplicable("the plugin does not ask to be polled")
	}
	g, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	return k.stillHeld(ctx, g)
}

// stillHeld checks a grant without giving the plugin a chance to make it again.
func (k *kubelet) stillHeld(ctx context.Context, g grant) error {
	if k.options.GetNeedReconcile() {
		entries, err := k.poll(ctx, g.pod)
		if err != nil {
			return err
		}
		return k.compare(g, entries)
	}
	if len(g.entries) == 0 {
		return nil
	}
	topology, err := k.topology(ctx, g.pod)
	if err == nil && topology == nil && g.entries[k.Resource].GetAllocatedQuantity() > 0 {
		return errors.New("GetTopologyAwareResources does not list the resource")
	}
	return err
}

func (k *kubelet) checkReleaseUnknown(ctx context.Context) error {
	if err := k.remove(ctx, k.newRequest().pod); err != nil {
		return fmt.Errorf("for an unknown pod: %w", err)
	}
	g, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	if err := k.remove(ctx, g.pod); err != nil {
		return err
	}
	if err := k.remove(ctx, g.pod); err != nil {
		return fmt.Errorf("the second time: %w", err)
	}
	return nil
}

func (k *kubelet) checkReleaseFrees(ctx context.Context) error {
	before, _, err := k.fill(ctx)
	if err != nil {
		return err
	}
	if err := k.removeAll(ctx); err != nil {
		return err
	}
	if k.options.GetNeedReconcile() {
		if entries, err := k.poll(ctx, before[0].pod); err != nil {
			return err
		} else if len(entries) > 0 {
			return errors.New("GetResourcesAllocation still lists a removed pod")
		}
	}
	for admitted := range before {
		if _, err := k.admit(ctx, k.newRequest()); err != nil {
			return fmt.Errorf("%d pods fitted, but only %d once those were removed: %w", len(before), admitted, err)
		}
	}
	return nil
}

func (k *kubelet) checkRefusedResize(ctx context.Context) error {
	all, err := k.allocatable(ctx)
	if err != nil {
		return err
	}
	g, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	// No hints come first, as under the topology policy none.
	larger := g.request
	larger.resize, larger.quantity = true, 2*max(all.GetAggregatedCapacityQuantity(), all.GetAggregatedAllocatableQuantity(), g.quantity)
	if _, err := k.allocate(ctx, larger); err == nil {
		return notApplicable(fmt.Sprintf("the plugin did not refuse to resize to %v", larger.quantity))
	} else if !isRefusal(err) {
		return err
	}
	if err := k.stillHeld(ctx, g); err != nil {
		return fmt.Errorf("after a resize to %v was refused: %w", larger.quantity, err)
	}
	return nil
}

func (k *kubelet) checkRestart(ctx context.Context) error {
	if k.Restart == nil {
		return notApplicable("no way to restart the plugin was given")
	}
	g, err := k.admitFirst(ctx)
	if err != nil {
		return err
	}
	socket, err := k.Restart(ctx)
	if err == nil {
		err = k.connect(ctx, socket)
	}
	if err != nil {
		return fmt.Errorf("restart the plugin: %w", err)
	}
	if err := k.stillHeld(ctx, g); err != nil {
		return fmt.Errorf("after the restart: %w", err)
	}
	again, err := k.allocate(ctx, g.request)
	if err != nil {
		return fmt.Errorf("after the restart: %w", err)
	}
	return k.compare(g, again.entries)
}
