package reporter

import (
	"encoding/json"
	"slices"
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
	return report{snapshot, tree}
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
    allocations: [{consumer: ns/bound/uid, requests: {memory: 1Mi}}]
    children:
    - type: NIC
      name: eth0
      attributes: [{name: mtu, value: "9000"}]
      resources: {capacity: {x/net: "12"}, allocatable: {x/net: "10"}}
      allocations:
      - {consumer: ns/bound/uid, requests: {x/net: "6"}}
      - {consumer: ns/plain/uid, requests: {x/net: "6"}}`)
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
		p := &publisher{stale: newSignal()}
		r := &reporter{
			Config:     Config{Kinds: []Kind{customNodeResource}, PollPeriod: time.Hour, RestartGrace: time.Minute},
			publishers: []*publisher{p},
		}
		published := func(pods ...string) bool {
			r.offer(t.Context(), snapshotOf(pods...))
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
		wait := r.offer(t.Context(), snapshotOf("b"))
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
