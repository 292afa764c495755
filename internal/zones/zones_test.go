package zones

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

type quantities = []*api.TopologyAwareQuantity

func on(node uint64, value float64) *api.TopologyAwareQuantity {
	return &api.TopologyAwareQuantity{Node: node, ResourceValue: value}
}

// twoSockets has 4 CPUs and 1 GiB on each socket.
func twoSockets() *Snapshot {
	return &Snapshot{
		Machine: &machine.Topology{Nodes: []machine.Node{
			{ID: 0, Memory: 1 << 30, Cores: []machine.Core{{CPUs: cpuset.New(0, 1)}, {CPUs: cpuset.New(2, 3)}}},
			{ID: 1, Memory: 1 << 30, Cores: []machine.Core{{CPUs: cpuset.New(4, 5), Socket: 1}, {CPUs: cpuset.New(6, 7), Socket: 1}}},
		}},
		Allocatable: client.Allocatable{AllocatableResourcesResponse: &podresourcesv1.AllocatableResourcesResponse{}},
		Status:      &api.GetStatusResponse{},
	}
}

func (s *Snapshot) supply(name string, capacity, allocatable quantities) {
	s.Allocatable.Resources = append(s.Allocatable.Resources, &api.AllocatableTopologyAwareResource{
		ResourceName: name, TopologyAwareCapacityQuantityList: capacity, TopologyAwareAllocatableQuantityList: allocatable,
	})
}

type testPod struct {
	name, cpus, quota string
	request           float64
	annotations       map[string]string
	granted           map[string]quantities
	upstream          *podresourcesv1.ContainerResources
}

func (s *Snapshot) run(p testPod) {
	container := client.Container{ContainerResources: p.upstream}
	if p.upstream == nil {
		container.ContainerResources = &podresourcesv1.ContainerResources{}
	}
	container.Name = "main"
	for name, list := range p.granted {
		container.Resources = append(container.Resources, &api.TopologyAwareResource{
			ResourceName: name, OriginalTopologyAwareQuantityList: list, TopologyAwareQuantityList: quantities{on(0, 99)},
		})
	}
	s.Pods = append(s.Pods, client.Pod{
		PodResources: &podresourcesv1.PodResources{Namespace: "ns", Name: p.name},
		Annotations:  p.annotations, Containers: []client.Container{container},
	})
	s.Status.Pods = append(s.Status.Pods, &api.PodStatus{Uid: p.name + "-uid", Namespace: "ns", Name: p.name, Containers: []*api.ContainerStatus{{
		Name: "main",
		Allocations: []*api.AllocationStatus{{
			Resource: "cpu", Request: p.request,
			Cgroup: map[string]string{pluginapi.PropertyCpusetCpus: p.cpus, pluginapi.PropertyCPUQuota: p.quota},
		}},
	}}})
}

func listed(list v1.ResourceList) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		quantity := list[name]
		parts = append(parts, fmt.Sprintf("%s=%s", name, &quantity))
	}
	return strings.Join(parts, ",")
}

// outline has a line for each zone, with its capacity and allocatable.
func outline(zones []*Zone, indent string) (lines []string) {
	for _, zone := range zones {
		lines = append(lines, strings.TrimRight(fmt.Sprintf("%s%s %s %s %s", indent, zone.Type, zone.Name, listed(zone.Capacity), listed(zone.Allocatable)), " "))
		lines = append(lines, outline(zone.Children, indent+" ")...)
	}
	return lines
}

func holdings(zones []*Zone) (lines []string) {
	for zone := range Walk(zones...) {
		for _, allocation := range zone.Allocations {
			lines = append(lines, fmt.Sprintf("%s %s %s %s", zone.Type, zone.Name, allocation.UID, listed(allocation.Requests)))
		}
	}
	return lines
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func cleanZones(t *testing.T, s *Snapshot) []*Zone {
	t.Helper()
	zones, problems := s.Zones()
	if len(problems) > 0 {
		t.Errorf("problems: %v", problems)
	}
	return zones
}

func TestTypedQuantitiesBecomeChildren(t *testing.T) {
	s := twoSockets()
	s.supply("cpu", quantities{on(0, 4), on(1, 4)}, quantities{on(0, 2.5), on(1, 4)})
	nics := quantities{
		{Node: 0, Type: "NIC", Name: "eth0", ResourceValue: 10},
		{Node: 1, Type: "NIC", Name: "eth1", ResourceValue: 20, TopologyLevel: api.TopologyLevel_SOCKET,
			Annotations: map[string]string{annotationResourceIdentifier: "ns1-eth1"}},
	}
	s.supply("x/net", nics, nics)
	s.run(testPod{name: "a", granted: map[string]quantities{"x/net": {{Node: 0, Type: "NIC", Name: "eth0", ResourceValue: 3}}}})

	zones := cleanZones(t, s)
	expect(t, outline(zones, ""),
		"Socket 0",
		" Numa 0 cpu=4,memory=1Gi cpu=2500m,memory=1Gi",
		"  NIC eth0 x/net=10 x/net=10",
		"Socket 1",
		" NIC ns1-eth1 x/net=20 x/net=20",
		" Numa 1 cpu=4,memory=1Gi cpu=4,memory=1Gi")
	expect(t, holdings(zones), "NIC eth0 a-uid x/net=3")
	if got := zones[1].Children[0].Attributes[annotationResourceIdentifier]; got != "ns1-eth1" {
		t.Errorf("the NIC's attribute is %q", got)
	}
}

func TestUnusualMachines(t *testing.T) {
	s := twoSockets()
	s.Machine.Nodes[0].Cores[1].Socket = 1
	s.Machine.Nodes[1] = machine.Node{ID: 3, Memory: 1 << 30, HugePages: []machine.HugePages{{Size: 2 << 20, Count: 256}, {Size: 1 << 30}}}
	expect(t, outline(cleanZones(t, s), ""),
		"Numa 3 cpu=0,hugepages-2Mi=512Mi,memory=512Mi cpu=0,hugepages-2Mi=512Mi,memory=512Mi",
		"Socket 0",
		" Numa 0 cpu=4,memory=1Gi cpu=4,memory=1Gi",
		"Socket 1")
}

func TestNothingIsAllocatableOfAnAbsentPluginsResource(t *testing.T) {
	s := twoSockets()
	s.Status.Resources = []*api.ResourceStatus{{Name: "cpu"}}
	expect(t, outline(cleanZones(t, s)[:1], ""), "Socket 0", " Numa 0 cpu=4,memory=1Gi cpu=0,memory=1Gi")
	s.supply("cpu", nil, nil)
	expect(t, outline(cleanZones(t, s)[:1], ""), "Socket 0", " Numa 0 cpu=4,memory=1Gi cpu=0,memory=1Gi")
}

func TestAPluginThatStandsByLeavesTheKubeletsTotals(t *testing.T) {
	s := twoSockets()
	s.Status.Resources = []*api.ResourceStatus{{Name: "cpu", StandingBy: "a static manager is on"}}
	s.Allocatable.CpuIds = []int64{1, 2, 3}
	expect(t, outline(cleanZones(t, s)[:1], ""), "Socket 0", " Numa 0 cpu=4,memory=1Gi cpu=3,memory=1Gi")
}

func TestOnlyDedicatedOrBoundCPUsAreHeld(t *testing.T) {
	s := twoSockets()
	s.supply("cpu", nil, nil)
	cpu := func(list ...*api.TopologyAwareQuantity) map[string]quantities {
		return map[string]quantities{"cpu": list}
	}
	s.run(testPod{name: "by-quota", cpus: "0", quota: "-1", granted: cpu(on(0, 1))})
	s.run(testPod{name: "by-level", cpus: "1", request: 0.5, granted: cpu(on(0, 1)),
		annotations: map[string]string{pluginapi.AnnotationQoSLevel: pluginapi.QoSLevelDedicated}})
	s.run(testPod{name: "by-size", cpus: "2", request: 1, granted: cpu(on(0, 1))})
	s.run(testPod{name: "pool-sized", cpus: "3-4", request: 2, granted: cpu(on(0, 1), on(1, 1))})
	s.run(testPod{name: "pool", cpus: "3-4", request: 0.5, granted: cpu(on(0, 1), on(1, 1))})
	s.run(testPod{name: "bound-pool", cpus: "5-7", request: 0.5, granted: cpu(on(1, 3)),
		annotations: map[string]string{annotationMemoryEnhancement: `{"numa_binding":"true"}`}})
	s.run(testPod{name: "bound-pool-no-request", cpus: "5-7", granted: cpu(on(1, 3)),
		annotations: map[string]string{annotationMemoryEnhancement: `{"numa_binding":"true"}`}})
	s.run(testPod{name: "pool-despite-level", cpus: "3-4", request: 1, granted: cpu(on(0, 1), on(1, 1)),
		annotations: map[string]string{pluginapi.AnnotationQoSLevel: pluginapi.QoSLevelDedicated}})
	expect(t, holdings(cleanZones(t, s)),
		"Numa 0 by-level-uid cpu=1", "Numa 0 by-quota-uid cpu=1", "Numa 0 by-size-uid cpu=1", "Numa 1 bound-pool-uid cpu=500m")
}

func TestABoundPodHoldsWhatTheBundledPluginsCharge(t *testing.T) {
	s := twoSockets()
	s.supply("cpu", nil, nil)
	charge := on(1, 3)
	charge.Annotations = map[string]string{extension.AnnotationAllocatableCPUs: "4-7"}
	for name, annotations := range map[string]map[string]string{
		"numa-bind":    {annotationNUMABind: "true"},
		"numa_binding": {annotationMemoryEnhancement: `{"numa_binding":"true"}`},
	} {
		s.run(testPod{name: name, cpus: "4-7", request: 1, granted: map[string]quantities{"cpu": {charge}}, annotations: annotations})
	}
	expect(t, slices.Sorted(slices.Values(holdings(cleanZones(t, s)))), "Numa 1 numa-bind-uid cpu=3", "Numa 1 numa_binding-uid cpu=3")
}

func TestTheKubeletsOwnManagersCount(t *testing.T) {
	nodes := func(ids ...int64) *podresourcesv1.TopologyInfo {
		info := &podresourcesv1.TopologyInfo{}
		for _, id := range ids {
			info.Nodes = append(info.Nodes, &podresourcesv1.NUMANode{ID: id})
		}
		return info
	}
	gpu := func(id string, topology *podresourcesv1.TopologyInfo) *podresourcesv1.ContainerDevices {
		return &podresourcesv1.ContainerDevices{ResourceName: "x/gpu", DeviceIds: []string{id}, Topology: topology}
	}
	s := twoSockets()
	s.Allocatable.CpuIds = []int64{1, 2, 3, 4, 5, 6, 7}
	s.Allocatable.Memory = []*podresourcesv1.ContainerMemory{{MemoryType: "memory", Size: 1 << 29, Topology: nodes(0)}}
	s.Allocatable.Devices = []*podresourcesv1.ContainerDevices{gpu("a", nodes(1)), gpu("b", nodes(1)), gpu("c", nil), gpu("d", nodes(-1))}
	s.run(testPod{name: "a", upstream: &podresourcesv1.ContainerResources{
		CpuIds:  []int64{3, 4, 5},
		Memory:  []*podresourcesv1.ContainerMemory{{MemoryType: "memory", Size: 2 << 20, Topology: nodes(0, 1)}},
		Devices: []*podresourcesv1.ContainerDevices{gpu("a", nodes(1))},
	}})

	zones := cleanZones(t, s)
	expect(t, outline(zones, ""),
		"Socket 0", " Numa 0 cpu=4,memory=1Gi cpu=3,memory=512Mi",
		"Socket 1", " Numa 1 cpu=4,memory=1Gi,x/gpu=2 cpu=4,memory=0,x/gpu=2")
	expect(t, holdings(zones), "Numa 0 a-uid cpu=1,memory=1Mi", "Numa 1 a-uid cpu=2,memory=1Mi,x/gpu=1")
}

func TestBadDataSpoilsOnlyItself(t *testing.T) {
	for problem, bad := range map[string]testPod{
		"NaN is out of range":    {granted: map[string]quantities{"x/a": {on(0, math.NaN())}}},
		"+Inf is out of range":   {granted: map[string]quantities{"x/a": {on(0, math.Inf(1))}}},
		"-1 is out of range":     {granted: map[string]quantities{"x/a": {on(0, -1)}}},
		"has no NUMA 70":         {granted: map[string]quantities{"x/a": {on(70, 1)}}},
		"has no 7 0":             {granted: map[string]quantities{"x/a": {{TopologyLevel: 7, ResourceValue: 1}}}},
		"a type but no name":     {granted: map[string]quantities{"x/a": {{Type: "NIC", ResourceValue: 1}}}},
		"type Numa is reserved":  {granted: map[string]quantities{"x/a": {{Type: "Numa", Name: "1", ResourceValue: 1}}}},
		"memory_enhancement: in": {granted: map[string]quantities{}, annotations: map[string]string{annotationMemoryEnhancement: "{oops"}},
	} {
		t.Run(problem, func(t *testing.T) {
			s := twoSockets()
			bad.name, bad.granted["x/b"] = "bad", quantities{on(0, 1)}
			s.run(bad)
			s.run(testPod{name: "good", granted: map[string]quantities{"x/a": {on(1, 2)}}})
			zones, problems := s.Zones()
			if len(problems) != 1 || !strings.HasPrefix(problems[0].Error(), "pod ns/bad: ") || !strings.Contains(problems[0].Error(), problem) {
				t.Errorf("problems: %v", problems)
			}
			expect(t, holdings(zones), "Numa 0 bad-uid x/b=1", "Numa 1 good-uid x/a=2")
		})
	}
}

func TestAReplacementIsToldFromThePodItReplaces(t *testing.T) {
	s := twoSockets()
	old := &api.PodStatus{Uid: "old", Namespace: "ns", Name: "a", Releasing: []string{"x/a"}}
	s.Status.Pods = append(s.Status.Pods, old)
	s.run(testPod{name: "a", granted: map[string]quantities{"x/a": {on(0, 1)}}})
	s.Status.Pods = append(s.Status.Pods, old)
	expect(t, holdings(cleanZones(t, s)), "Numa 0 a-uid x/a=1")
}

func TestAGrantThatIsAlsoInUpstreamsFieldsCountsOnce(t *testing.T) {
	for _, pluginIsUp := range []bool{true, false} {
		s := twoSockets()
		if pluginIsUp {
			s.supply("cpu", quantities{on(0, 4)}, quantities{on(0, 3)})
			s.supply("memory", quantities{on(0, 1<<30)}, quantities{on(0, 1<<30)})
		}
		s.run(testPod{
			name: "db", cpus: "1-3", request: 2.5, granted: map[string]quantities{"cpu": {on(0, 2)}, "memory": {on(0, 1<<20)}},
			upstream: &podresourcesv1.ContainerResources{CpuIds: []int64{2, 3}, Memory: []*podresourcesv1.ContainerMemory{{
				MemoryType: "memory", Size: 1 << 20, Topology: &podresourcesv1.TopologyInfo{Nodes: []*podresourcesv1.NUMANode{{ID: 0}}},
			}}},
		})
		s.Status.Pods[0].Containers[0].ExclusiveCpus = "2-3"
		s.run(testPod{name: "edge", cpus: "4-7", request: 0.5, granted: map[string]quantities{"cpu": {on(1, 0.5)}}, annotations: map[string]string{annotationNUMABind: "true"}})
		tree, _ := s.Zones()
		expect(t, holdings(tree), "Numa 0 db-uid cpu=2,memory=1Mi", "Numa 1 edge-uid cpu=500m")
	}
}
