package resourceplugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// A container's choice of devices is stored as a grant of its own, with an amount of 1 for
// each device. The device manager has the true record. This one makes the calls for the
// container's several resources agree, and fills in what the kubelet leaves unsaid.

// noteNodes holds the NUMA nodes for which a choice was made.
const noteNodes = "nodes"

// choicesOf is the resource of a plugin's choices. No plugin can have that name, so they are never reported.
func choicesOf(resource string) string { return resource + " devices" }

func chosenIn(grant Grant) map[string][]string {
	chosen := map[string][]string{}
	for _, amount := range grant.Amounts {
		chosen[amount.Type] = append(chosen[amount.Type], amount.Name)
	}
	return chosen
}

func newChoice(plugin Plugin, request Request, chosen map[string][]string) Grant {
	grant := Grant{Resource: choicesOf(plugin.Resource), Container: request.Container}
	grant.Notes = map[string]string{noteNodes: fmt.Sprint(request.Nodes)}
	for _, resource := range slices.Sorted(maps.Keys(chosen)) {
		for _, id := range slices.Sorted(slices.Values(chosen[resource])) {
			grant.Amounts = append(grant.Amounts, Amount{Location: Location{Node: AnyNode, Type: resource, Name: id}, Quantity: 1})
		}
	}
	return grant
}

// markChosen sets the status of the devices that stored choices name, unless they are on
// offer. It returns the keys of other pods' choices that the offer shows to be over, so
// that a RemovePod that never came leaks nothing.
func (r DeviceRequest) markChosen(plugin Plugin, state *State) (over []string) {
	onOffer := func(amount Amount) bool {
		device := r.find(amount.Type, amount.Name)
		return device != nil && r.Counts[amount.Type] > 0 && (device.Status == DeviceFree || device.Status == DeviceReusable)
	}
	for _, grant := range slices.DeleteFunc(state.Grants(choicesOf(plugin.Resource)), r.Replaces) {
		status := DeviceUnavailable
		if grant.Container.PodUID == r.Container.PodUID {
			status = DeviceInPod
		} else if slices.ContainsFunc(grant.Amounts, onOffer) {
			over = append(over, grant.key())
			continue
		}
		for _, amount := range grant.Amounts {
			if device := r.find(amount.Type, amount.Name); device != nil && !onOffer(amount) {
				device.Status = status
			}
		}
	}
	return over
}

func (l *ledger) deviceHints(ctx context.Context, plugin Plugin, request DeviceRequest) (hints []Hint, err error) {
	hinter, ok := plugin.Devices.(DeviceHinter)
	// The kubelet knows where a pod's own devices are.
	if _, settled := request.settled(); !ok || settled {
		return nil, nil
	}
	err = l.locked(ctx, func(state *State) error {
		request.markChosen(plugin, state)
		hints, err = hinter.DeviceHints(ctx, request, state)
		return err
	})
	return hints, err
}

// chooseDevices returns the container's choice, which is on disk.
func (l *ledger) chooseDevices(ctx context.Context, plugin Plugin, request DeviceRequest) (chosen map[string][]string, err error) {
	err = l.locked(ctx, func(state *State) error {
		over := request.markChosen(plugin, state)
		if chosen, err = decide(ctx, plugin, request, state); err != nil {
			return err
		}
		choice := newChoice(plugin, request.Request, chosen)
		return l.commit(map[string]record{choice.key(): {Grant: choice}}, over)
	})
	return chosen, err
}

func decide(ctx context.Context, plugin Plugin, request DeviceRequest, state *State) (map[string][]string, error) {
	if chosen, settled := request.settled(); settled {
		return chosen, nil
	}
	last, found := state.Grant(choicesOf(plugin.Resource), request.Container)
	if chosen := chosenIn(last); found && last.Notes[noteNodes] == fmt.Sprint(request.Nodes) && request.check(chosen) == nil {
		return chosen, nil
	}
	chosen, err := plugin.Devices.ChooseDevices(ctx, request.clone(), state)
	if err != nil {
		return nil, err
	}
	return chosen, request.check(chosen)
}

func (l *ledger) forgetChoices(ctx context.Context, plugin Plugin, podUID string) error {
	if plugin.Devices == nil {
		return nil
	}
	return l.locked(ctx, func(state *State) error {
		var keys []string
		for _, grant := range state.Grants(choicesOf(plugin.Resource)) {
			if grant.Container.PodUID == podUID {
				keys = append(keys, grant.key())
			}
		}
		return l.commit(nil, keys)
	})
}
