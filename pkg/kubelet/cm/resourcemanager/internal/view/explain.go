package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// Explain says how the pods of a name were placed: those that the node has, and
// then those that it refused, the latest first. An empty namespace stands for all.
func Explain(s *store.Store, log *explain.Log, topology align.Topology, namespace, name string) (found []*podresourcesapi.Explanation) {
	named := func(podNamespace, podName string) bool {
		return podName == name && cmp.Or(namespace, podNamespace) == podNamespace
	}
	for p := range s.Pods() {
		if p.Spec() != nil && named(p.Namespace, p.Name) {
			e := explanation(podStatus(s, p), topology.For(&p.Wishes), log.Entries(p.UID))
			e.State, e.Summary = standing(p, e, log.Entries(p.UID))
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *podresourcesapi.Explanation) int { return cmp.Compare(a.Pod.Namespace, b.Pod.Namespace) })
	for _, r := range slices.Backward(log.Refusals()) {
		if named(r.Namespace, r.Name) {
			pod := &podresourcesapi.PodStatus{Uid: string(r.UID), Namespace: r.Namespace, Name: r.Name, ClaimedDevices: claimedDevices(r.Wishes)}
			e := explanation(pod, topology.For(&r.Wishes), r.Entries)
			e.State, e.Reason, e.Summary = "Refused", r.Reason, explain.Sentence("the pod was refused: "+r.Message)
			if failed := failedMerge(r.Entries); failed != "" && r.Reason == policy.ReasonUnaligned {
				e.Summary = explain.Sentence(failed)
			}
			found = append(found, e)
		}
	}
	return found
}

func failedMerge(entries []explain.Entry) string {
	for _, entry := range slices.Backward(entries) {
		if !entry.Admit {
			return entry.String()
		}
	}
	return ""
}

// standing returns the state and the summary of a pod that the node has.
func standing(p *record.Pod, e *podresourcesapi.Explanation, entries []explain.Entry) (state, summary string) {
	for _, container := range e.Pod.Containers {
		for _, allocation := range container.Allocations {
			if why := allocation.WaitingFor; why != "" {
				if f := p.Failures[allocation.Resource]; f != nil && f.Cause == record.Unaligned {
					why = cmp.Or(failedMerge(entries), why)
				}
				return "Waiting", explain.Sentence(fmt.Sprintf("the pod has no %s yet: %s", allocation.Resource, why))
			}
		}
	}
	if p.Wishes.Locating && align.Binds(&p.Wishes) {
		return "Waiting", explain.Sentence(policy.ErrLocating.Error())
	}
	var clauses []string
	names := []string{""}
	for _, container := range request.Containers(p.Spec()) {
		names = append(names, container.Name)
	}
	for _, name := range names {
		if clause := placement(p, name, entries); clause != "" && (name == "" || len(clauses) == 0 || e.TopologyScope != align.ScopePod) {
			clauses = append(clauses, clause)
		}
	}
	switch {
	case p.Wishes.Yielded():
		clauses = append(clauses, "the pod did not fit with its containers beside their claimed devices")
	case len(clauses) > 0:
	case e.TopologyPolicy == align.PolicyNone:
		clauses = append(clauses, "nothing is aligned under topology policy none, so each provider placed its own resource")
	default:
		clauses = append(clauses, "no provider has named NUMA nodes for the pod, so it is bound to none")
	}
	return "Placed", explain.Sentence(strings.Join(clauses, "; "))
}

// placement says where a container is by its latest merge that took effect, if anything does.
func placement(p *record.Pod, container string, entries []explain.Entry) string {
	nodes := p.Affinity[container].Mask
	for _, entry := range slices.Backward(entries) {
		if entry.Container == container && entry.Admit && entry.Occasion != explain.Readmission && (nodes == 0 || nodes == entry.Affinity.Mask) {
			return entry.String()
		}
	}
	if nodes == 0 {
		return ""
	}
	return fmt.Sprintf("%s stays on %s, where it was placed before the kubelet restarted", align.Subject(container), explain.Nodes(nodes))
}

func explanation(pod *podresourcesapi.PodStatus, topology align.Topology, entries []explain.Entry) *podresourcesapi.Explanation {
	e := &podresourcesapi.Explanation{Pod: pod, TopologyPolicy: topology.Policy, TopologyScope: topology.Scope}
	for _, entry := range entries {
		merge := &podresourcesapi.Merge{
			Container: entry.Container, Occasion: string(entry.Occasion), Policy: entry.Policy,
			DeviceNodes: nodeList(entry.Near.Nodes), Admitted: entry.Admit, Summary: explain.Sentence(entry.String()),
		}
		if entry.Admit {
			merge.Result = hintOf(entry.Affinity)
		}
		for i, offer := range entry.Offers {
			described := &podresourcesapi.Offer{Provider: offer.Provider, Resource: offer.Resource, OmittedHints: uint32(entry.Omitted[i])}
			for _, hint := range offer.Hints {
				described.Hints = append(described.Hints, hintOf(hint))
			}
			merge.Offers = append(merge.Offers, described)
		}
		e.Merges = append(e.Merges, merge)
	}
	return e
}

func hintOf(hint numa.Hint) *podresourcesapi.Hint {
	return &podresourcesapi.Hint{NumaNodes: nodeList(hint.Mask), Preferred: hint.Preferred}
}

func claimedDevices(w record.Wishes) (devices []*podresourcesapi.ClaimedDevice) {
	for _, device := range w.Devices {
		devices = append(devices, &podresourcesapi.ClaimedDevice{Name: device.Name, Containers: device.Containers, NumaNodes: nodeList(device.Node)})
	}
	return devices
}

func nodeList(mask numa.Mask) (nodes []uint32) {
	for _, node := range mask.Nodes() {
		nodes = append(nodes, uint32(node))
	}
	return nodes
}
