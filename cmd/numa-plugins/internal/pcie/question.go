package pcie

import (
	"fmt"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// question is a request, with its devices laid out on the machine.
type question struct {
	resourceplugin.DeviceRequest
	resources []string
	tree      *group
	// cpuNodes is where the container's CPUs are, if the cpu plugin has placed them.
	cpuNodes []int
}

// answer is the best choice for one set of NUMA nodes.
type answer struct {
	devices map[*device]bool
	// planCost is that of the whole pod's devices, or zero if it needs no others.
	cost, planCost cost
}

// count tallies the devices that keep accepts.
func (q question) count(keep func(*device) bool) tally {
	t := make(tally, len(q.resources))
	for _, d := range q.tree.all {
		if keep(d) {
			t[d.resource]++
		}
	}
	return t
}

func isFree(d *device) bool     { return d.status == resourceplugin.DeviceFree }
func isReusable(d *device) bool { return d.status == resourceplugin.DeviceReusable }
func isOnOffer(d *device) bool  { return isFree(d) || isReusable(d) }
func isPods(d *device) bool     { return isReusable(d) || d.status == resourceplugin.DeviceInPod }

// shortage complains if no choice is possible.
func (q question) shortage() error {
	for i, available := range q.count(isOnOffer) {
		if want := q.Counts[q.resources[i]]; want > available {
			return fmt.Errorf("%d of %s are requested, and %d are available", want, q.resources[i], available)
		}
	}
	return nil
}

// answer chooses on the nodes as far as they have devices. No nodes means any.
func (q question) answer(nodes []int) (a answer) {
	s := search{tree: q.tree, fixed: map[*device]bool{}, want: make(tally, len(q.resources)), hint: nodes, cpuNodes: q.cpuNodes}
	s.plan, a.planCost = q.plan(nodes)
	reusable := q.count(isReusable)
	reusesAll := func(d *device) bool { return reusable[d.resource] <= q.Counts[q.resources[d.resource]] }
	for i, resource := range q.resources {
		s.want[i] = q.Counts[resource]
	}
	for _, d := range q.tree.all {
		if isReusable(d) && reusesAll(d) {
			s.fixed[d] = true
			s.want[d.resource]--
		}
	}
	s.eligible = func(d *device) bool { return reusesAll(d) && isFree(d) || isReusable(d) }
	a.devices, a.cost = s.run()
	return a
}

// plan returns the best devices for the whole pod, or none if those are the request's. The kubelet
// asks about one container at a time, and a GPU that suits the first may have no NIC left for the second.
func (q question) plan(nodes []int) (map[*device]bool, cost) {
	s := search{tree: q.tree, fixed: map[*device]bool{}, want: make(tally, len(q.resources)), eligible: isFree, hint: nodes, cpuNodes: q.cpuNodes}
	held, free, more := q.count(isPods), q.count(isFree), false
	for i, resource := range q.resources {
		total := max(int(min(podTotal(q.Request, resource), float64(held[i]+free[i]))), held[i], q.Counts[resource])
		s.want[i], more = min(total-held[i], free[i]), more || total > q.Counts[resource]
	}
	if !more {
		return nil, cost{}
	}
	for _, d := range q.tree.all {
		if isPods(d) {
			s.fixed[d] = true
		}
	}
	return s.run()
}

// podTotal returns the most that the pod needs at one time, but for sidecars beside an init container.
func podTotal(request resourceplugin.Request, resource string) float64 {
	var lasting, passing float64
	for _, container := range request.Pod {
		if container.Type == resourceplugin.Init {
			passing = max(passing, container.Requests[resource])
		} else {
			lasting += container.Requests[resource]
		}
	}
	return max(lasting, passing, request.PodRequests[resource])
}
