package attempt

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/offer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// offers returns what a plugin may choose from for a request, and makes sure that it knows those devices.
func (a *Attempt) offers(pl *store.Plugin, r request.Request) (offers []offer.Offer, ok bool) {
	if a.resizing() {
		return nil, true
	}
	for _, resource := range slices.Sorted(maps.Keys(r.Need.Devices)) {
		var (
			stock offer.Stock
			err   error
		)
		a.call(pl, endpoint.MethodUpdateDevices, func(e *endpoint.Endpoint) {
			stock = offer.TakeStock(a.devices, a.topology.Nodes, a.spec, resource)
			_, err = e.UpdateDevices(a.mon.Context(), resource, stock.Devices)
		})
		if err != nil {
			a.callFailed(pl, r, record.HintsRefused, err)
			return nil, false
		}
		for s, g := range a.results {
			if ids := g.Devices[resource]; ids != nil {
				stock.Held[s.Container] = ids
			}
		}
		o := stock.ForContainer(a.spec, r.Need.Container.Name, r.Need.Devices[resource])
		if r.PodScope {
			o = stock.ForPod(r.Need.Devices[resource])
		}
		if !stock.AnyHealthy() {
			a.drop(pl, record.Outage, fmt.Errorf("no device plugin offers a healthy %s for resource plugin %q to choose", resource, pl.Name))
			return nil, false
		}
		if err := o.Shortage(); err != nil {
			a.drop(pl, record.HintsRefused, err)
			return nil, false
		}
		offers = append(offers, o)
	}
	if len(offers) > 0 {
		a.tellOtherDevices(pl, r)
	}
	return offers, true
}

// tellOtherDevices updates a plugin's devices that are not requested, since it may choose with an eye to them.
func (a *Attempt) tellOtherDevices(pl *store.Plugin, r request.Request) {
	others := slices.DeleteFunc(slices.Clone(pl.AssociatedDevices), func(resource string) bool { return r.Need.Devices[resource] > 0 })
	a.call(pl, endpoint.MethodUpdateDevices, func(e *endpoint.Endpoint) {
		for _, resource := range others {
			// The pod can do without them. The session tries again, and reports it.
			if _, err := e.UpdateDevices(a.mon.Context(), resource, a.devices.List(resource)); err != nil {
				return
			}
		}
	})
}

// withDeviceHints narrows a plugin's hints to where it wants a request's devices, and to where they are.
// One list for both keeps them together also under the numeric policy.
func (a *Attempt) withDeviceHints(pl *store.Plugin, r request.Request, offers []offer.Offer, hints []numa.Hint) (_ []numa.Hint, err error) {
	for _, o := range offers {
		var wanted []numa.Hint
		if a.parties[pl].endpoint.Options.Hints {
			a.call(pl, endpoint.MethodDeviceHints, func(e *endpoint.Endpoint) { wanted, err = e.DeviceHints(a.mon.Context(), r, offers, o.Resource) })
		}
		if err != nil {
			return nil, err
		}
		hints = offer.Common(hints, wanted)
	}
	for _, o := range offers {
		hints = o.Hints(hints)
	}
	return hints, nil
}

// chooseDevices has a plugin choose a container's devices. Nobody holds them until assignDevices.
func (a *Attempt) chooseDevices(pl *store.Plugin, r request.Request, hint numa.Hint) (chosen map[string][]string, ok bool) {
	offers, ok := a.offers(pl, r)
	if len(offers) == 0 {
		return a.before[record.SlotOf(r.Need)].Devices, ok
	}
	chosen = map[string][]string{}
	for _, o := range offers {
		var err error
		a.ask(pl, record.SlotOf(r.Need))
		a.call(pl, endpoint.MethodAllocateDevice, func(e *endpoint.Endpoint) {
			chosen[o.Resource], err = e.AllocateDevice(a.mon.Context(), r, hint, offers, o)
		})
		if err == nil && hint.Mask != 0 && a.topology.Strict() {
			err = a.parties[pl].endpoint.Invalid(endpoint.MethodAllocateDevice, o.CheckWithin(chosen[o.Resource], hint.Mask))
		}
		if err != nil {
			// A container that did not wait has got other devices than the plugin chose. Katalyst
			// repeats its choice, whatever it is offered, until the pod is released.
			if last := a.pod.Failures[pl.Name]; a.started() && endpoint.KindOf(err) == endpoint.Invalid && (last == nil || last.Cause != record.InvalidAnswer) {
				a.parties[pl].startAfresh = true
			}
			a.callFailed(pl, r, record.AllocateRefused, err)
			return nil, false
		}
	}
	return chosen, true
}

// assignDevices hands the choices to the device manager. That cannot take one back
// while the pod is active, so it comes after every call that could make the pod wait.
func (a *Attempt) assignDevices() {
	for _, need := range a.plan.Needs {
		s := record.SlotOf(need)
		if a.over() || a.resizing() || a.results[s] == nil || a.discards(a.plugin(s.Resource)) {
			continue
		}
		for resource, ids := range a.results[s].Devices {
			// A slow device plugin must not hold up the pods that wait for these turns.
			a.turns.release(a)
			a.mon.Progress()
			var err error
			a.mon.Unlocked(func() { err = a.devices.Assign(a.mon.Context(), a.spec, s.Container, resource, ids) })
			if err != nil {
				delete(a.results, s)
				a.fail(assignFailure(s, resource, err), true)
				break
			}
		}
	}
}

func assignFailure(s record.Slot, resource string, err error) *record.Failure {
	f := &record.Failure{Cause: record.AllocateRefused, Resources: []string{s.Resource}}
	f.Err = fmt.Errorf("container %q did not get the %s that resource plugin %q chose: %s", s.Container, resource, s.Resource, answer.Text(err.Error()))
	if errors.Is(err, device.ErrTaken) {
		f.Cause = record.HintsExpired
	}
	return f
}
