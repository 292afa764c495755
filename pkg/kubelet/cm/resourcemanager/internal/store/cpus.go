package store

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/exclusive"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// SetDefaults takes a plugin's cpusets for containers with no grant.
func (s *Store) SetDefaults(pl *Plugin, defaults state.Cpusets) {
	if pl.Defaults == defaults {
		return
	}
	stated, mems := s.statesExclusive(pl.Name), pl.Defaults.Mems
	pl.Defaults = defaults
	s.checkpoint.Changed()
	if stated != s.statesExclusive(pl.Name) || mems != defaults.Mems {
		for _, p := range s.pods {
			s.Changed(p)
		}
	}
	s.hooks.RulesChanged()
}

// statesExclusive reports whether a plugin names exclusive CPUs, so that none need be presumed.
func (s *Store) statesExclusive(resource string) bool {
	return s.plugins[resource] != nil && s.plugins[resource].Defaults.CPUs != ""
}

// Defaults returns the cpusets for a container with no grant. Where plugins differ, the first by name wins.
func (s *Store) Defaults() (defaults state.Cpusets) {
	for _, pl := range s.Plugins() {
		if pl.standingBy == "" {
			defaults.CPUs = cmp.Or(defaults.CPUs, pl.Defaults.CPUs)
		}
		if pl.standingBy == "" && s.config.Reserved[pluginapi.PropertyCpusetMems] == "" {
			defaults.Mems = cmp.Or(defaults.Mems, pl.Defaults.Mems)
		}
	}
	return defaults
}

// Values returns a container's values from the grants that include accepts, with the
// default memory nodes if it has no others. The record may be nil.
func (s *Store) Values(p *record.Pod, container string, include func(*record.Grant) bool) cgroup.Values {
	values := p.Values(container, include)
	if p.Spec() != nil && values[pluginapi.PropertyCpusetMems] == "" && p.Current(container).Mems == "" && s.Defaults().Mems != "" {
		values[pluginapi.PropertyCpusetMems] = s.Defaults().Mems
	}
	return values
}

// CPURule returns what decides a container's CPUs. Only the grants that include accepts are forced on it.
func (s *Store) CPURule(uid types.UID, container string, include func(*record.Grant) bool) exclusive.Rule {
	online := s.config.Topology.Machine.Current().Usable
	if s.pods[uid] == nil || s.config.Reserved[pluginapi.PropertyCpusetCpus] != "" {
		return exclusive.Rule{Machine: online}
	}
	return s.claims.Rule(s.pods[uid], container, include, cpumask.Parse(s.Defaults().CPUs).Intersection(online), online)
}

// TakenCPUs returns those that are exclusive to other pods.
func (s *Store) TakenCPUs(from *record.Pod) cpumask.Set { return s.claims.Taken(from.UID) }

// ExclusiveCPUs returns those that a container is promised. A CPU that its plugin also gives another pod is not.
func (s *Store) ExclusiveCPUs(p *record.Pod, container string) cpumask.Set {
	cpus, firm := s.claims.Own(p, container)
	if firm || cpus.IsEmpty() {
		return cpus
	}
	for _, other := range s.pods {
		for slot := range other.Grants() {
			if other != p {
				cpus = cpus.Difference(cpumask.Parse(other.Granted(slot.Container).CPUs))
			}
		}
	}
	return cpus
}

// LiftsQuota reports whether a plugin has taken the CFS quota off a container of a
// pod, and the pod's cgroup can do without one too.
func (s *Store) LiftsQuota(p *record.Pod) bool {
	lifted := false
	for slot := range p.Grants() {
		lifted = lifted || p.Values(slot.Container, record.AnyGrant)[pluginapi.PropertyCPUQuota] == cgroup.Unlimited
	}
	if !lifted || p.Spec() == nil || p.Spec().Spec.Resources == nil {
		return lifted
	}
	limit, limited := p.Spec().Spec.Resources.Limits[v1.ResourceCPU]
	// Only its exclusive CPUs can hold the pod to its limit then, since a shared pool may grow.
	var used cpumask.Set
	for _, container := range request.Containers(p.Spec()) {
		if container.Type == pluginapi.ContainerType_INIT {
			continue
		}
		cpus := cpumask.Parse(p.Granted(container.Name).CPUs)
		own, _ := s.claims.Own(p, container.Name)
		if used = used.Union(cpus); cpus.IsEmpty() || !cpus.IsSubsetOf(own) {
			return !limited
		}
	}
	return !limited || int64(used.Size())*1000 <= limit.MilliValue()
}
