package reporter

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	nrt "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

// snapshotOf gives each pod 1Mi of memory and 6 of a NIC's 10. One named
// "bound" has Katalyst's NUMA binding.
func snapshotOf(pods ...string) *zones.Snapshot {
	nic := func(value float64) []*api.TopologyAwareQuantity {
		return []*api.TopologyAwareQuantity{{Type: "NIC", Name: "eth0", ResourceValue: value, Annotations: map[string]string{"mtu": "9000"}}}
	}
	s := &zones.Snapshot{
		Machine: &machine.Topology{Nodes: []machine.Node{
			{Memory: 1 << 30, Cores: []machine.Core{{CPUs: cpuset.New(0, 1)}}, Distances: map[int]uint64{0: 10}},
		}},
		Allocatable: client.Allocatable{Resources: []*api.AllocatableTopologyAwareResource{
			{ResourceName: "x/net", TopologyAwareCapacityQuantityList: nic(12), TopologyAwareAllocatableQuantityList: nic(10)},
		}},
		Status: &api.GetStatusResponse{TopologyPolicy: "numeric", TopologyScope: "pod"},
	}
	for _, name := range pods {
		pod := client.Pod{
			PodResources: &podresourcesv1.PodResources{Namespace: "ns", Name: name},
			Containers: []client.Container{{Resources: []*api.TopologyAwareResource{
				{ResourceName: "memory", OriginalTopologyAwareQuantityList: []*api.TopologyAwareQuantity{{ResourceValue: 1 << 20}}},
				{ResourceName: "x/net", OriginalTopologyAwareQuantityList: nic(6)},
			}}},
		}
		if name == "bound" {
			pod.Annotations = map[string]string{"katalyst.kubewharf.io/memory_enhancement": `{"numa_binding":"true"}`}
		}
		s.Pods = append(s.Pods, pod)
		s.Status.Pods = append(s.Status.Pods, &api.PodStatus{Namespace: "ns", Name: name, Uid: "uid"})
	}
	return s
}

func reportOf(pods ...string) report {
	snapshot := snapshotOf(pods...)
	tree, _ := snapshot.Zones()
	return report{Snapshot: snapshot, zones: tree}
}

func expectYAML(t *testing.T, value any, want string) {
	t.Helper()
	var got, wanted any
	encoded, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(encoded, &got); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(want), &wanted); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestNodeResourceTopology(t *testing.T) {
	expectYAML(t, renderNRT(reportOf("bound", "plain")).Zones, `
- {name: socket-0, type: Socket}
- name: node-0
  type: Node
  parent: socket-0
  costs: [{name: node-0, value: 10}]
  resources:
  - {name: cpu, capacity: "2", allocatable: "2", available: "2"}
  - {name: memory, capacity: 1Gi, allocatable: 1Gi, available: 1022Mi}
  - {name: x/net, capacity: "12", allocatable: "10", available: "0"}
- name: node-0/NIC/eth0
  type: NIC
  parent: node-0
  attributes: [{name: mtu, value: "9000"}]
  resources: [{name: x/net, capacity: "12", allocatable: "10", available: "0"}]`)
}

func TestCustomNodeResource(t *testing.T) {
	expectYAML(t, renderCNR(reportOf("plain", "bound")), `
topologyPolicy: NumericPodLevel
topologyZone:
- type: Socket
  name: "0"
  resources: {}
  children:
  - type: Numa
    name: "0"
    resources: {capacity: {cpu: "2", memory: 1Gi}, allocatable: {cpu: "2", memory: 1Gi}}
    allocations:
    - {consumer: ns/bound/uid, requests: {memory: 1Mi}}
    - {consumer: ns/plain/uid, requests: {memory: 1Mi}}
    children:
    - type: NIC
      name: eth0
      attributes: [{name: mtu, value: "9000"}]
      resources: {capacity: {x/net: "12"}, allocatable: {x/net: "10"}}
      allocations:
      - {consumer: ns/bound/uid, requests: {x/net: "6"}}
      - {consumer: ns/plain/uid, requests: {x/net: "6"}}`)
}

// reportOfNodes describes an idle machine. It takes each NUMA node's socket, or
// -1 for one that has only memory.
func reportOfNodes(sockets map[int]int) report {
	snapshot := &zones.Snapshot{Machine: &machine.Topology{}}
	for id, socket := range sockets {
		node := machine.Node{ID: id, Memory: 1 << 30}
		if socket >= 0 {
			node.Cores = []machine.Core{{Socket: socket, CPUs: cpuset.New(id)}}
		}
		snapshot.Machine.Nodes = append(snapshot.Machine.Nodes, node)
	}
	tree, _ := snapshot.Zones()
	return report{Snapshot: snapshot, zones: tree}
}

func TestANUMANodesIDIsItsIndex(t *testing.T) {
	for name, test := range map[string]struct {
		sockets map[int]int
		want    string
	}{
		"more than ten":       {map[int]int{0: 0, 1: 0, 2: 0, 3: 0, 4: 0, 5: 0, 6: 0, 7: 0, 8: 0, 9: 0, 10: 0}, "0 1 2 3 4 5 6 7 8 9 10"},
		"interleaved sockets": {map[int]int{0: 0, 1: 1, 2: 0, 3: 1}, "0 1 2 3"},
		"a node with no CPUs": {map[int]int{0: 0, 1: 1, 2: -1}, "0 1 2"},
		"gaps":                {map[int]int{1: 0, 4: 1, 252: -1}, "(0) 1 (2) (3) 4 252"},
	} {
		var got []string
		for _, zone := range renderNRT(reportOfNodes(test.sockets)).Zones {
			if id, isNode := strings.CutPrefix(zone.Name, "node-"); isNode && len(zone.Resources) == 0 {
				got = append(got, "("+id+")")
			} else if isNode {
				got = append(got, id)
			}
		}
		if got := strings.Join(got, " "); got != test.want {
			t.Errorf("%s: got the nodes %s, want %s", name, got, test.want)
		}
	}
}

func TestKatalystsZonesAreInOrderOfID(t *testing.T) {
	var got []string
	for _, socket := range renderCNR(reportOfNodes(map[int]int{2: 2, 10: 2, 11: 10})).TopologyZone {
		for _, node := range socket.Children {
			got = append(got, socket.Name+"/"+node.Name)
		}
	}
	if want := []string{"2/2", "2/10", "10/11"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnEmptyNUMANodeHasBothOfKatalystsLists(t *testing.T) {
	r := reportOfNodes(map[int]int{0: 0})
	node := r.zones[0].Children[0]
	clear(node.Capacity)
	clear(node.Allocatable)
	expectYAML(t, renderCNR(r).TopologyZone[0].Children[0].Resources, "{capacity: {}, allocatable: {}}")
	if patch := reconcileCNR(stored(t, reconcileCNR(&unstructured.Unstructured{}, renderCNR(r))), renderCNR(r)); patch != nil {
		t.Errorf("the empty lists are written again: %v", patch)
	}
}

// stored is the object that an API server would return after the patch.
func stored(t *testing.T, patch map[string]any) *unstructured.Unstructured {
	t.Helper()
	patch["kind"] = "Any"
	encoded, err := json.Marshal(patch)
	if err != nil {
		t.Fatal(err)
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(encoded); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestOnlyAChangeIsPatched(t *testing.T) {
	for _, kind := range kinds {
		live := stored(t, kind.reconcile(&unstructured.Unstructured{}, kind.render(reportOf("bound", "plain"))))
		if patch := kind.reconcile(live, kind.render(reportOf("plain", "bound"))); patch != nil {
			t.Errorf("%s: the same pods in another order gave the patch %v", kind.name, patch)
		}
		if kind.reconcile(live, kind.render(reportOf("bound"))) == nil {
			t.Errorf("%s: a pod's removal gave no patch", kind.name)
		}
	}
}

func TestOthersAttributesAreKept(t *testing.T) {
	theirs := nrt.AttributeInfo{Name: "theirs", Value: "1"}
	live := stored(t, map[string]any{"attributes": nrt.AttributeList{theirs, {Name: attributeScope, Value: "container"}}})
	live.SetResourceVersion("7")
	patch := reconcileNRT(live, renderNRT(reportOf()))
	if got := patch["attributes"].(nrt.AttributeList); !slices.Equal(got[:2], nrt.AttributeList{theirs, {Name: attributeScope, Value: "pod"}}) {
		t.Errorf("the attributes are %v", got)
	}
	expectYAML(t, patch["metadata"], `resourceVersion: "7"`)
}

func TestARestartedKubeletIsDoubted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPublisher(nil, customNodeResource, "node")
		defer p.queue.ShutDown()
		r := &reporter{
			Config:     Config{Kinds: []Kind{customNodeResource}, PollPeriod: time.Hour, RestartGrace: time.Minute},
			publishers: []*publisher{p},
		}
		published := func(pods ...string) bool {
			r.offer(t.Context(), snapshotOf(pods...), nil)
			return equality.Semantic.DeepEqual(p.wanted(), renderCNR(reportOf(pods...)))
		}

		r.lost = true
		if !published("a") {
			t.Error("the first report was held back")
		}
		r.lost = true
		if published() {
			t.Error("the empty report of a kubelet that is starting was published")
		}
		if !published("a") || !published("a", "b") {
			t.Error("a kubelet that had caught up was still doubted")
		}

		r.lost = true
		wait := r.offer(t.Context(), snapshotOf("b"), nil)
		time.Sleep(wait - time.Second)
		if wait != time.Minute || published("b") {
			t.Errorf("a different report was published within the grace; the wait is %v", wait)
		}
		time.Sleep(time.Second)
		if !published("b") {
			t.Error("a different report was still held back after the grace")
		}
	})
}
