package offer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// stock has a and b on node 0, c and d on node 1, and e on a node that the machine lacks.
func stock(held map[string][]string) Stock {
	s := Stock{Resource: "gpu", Machine: 0b11, Held: held}
	for id, node := range map[string]int64{"a": 0, "b": 0, "c": 1, "d": 1, "e": -1} {
		s.Devices = append(s.Devices, device.Device{ID: id, NUMANodes: []int64{node}, Healthy: id != "e"})
	}
	return s
}

func TestWhatAContainerMayReuse(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{
		InitContainers: []v1.Container{{Name: "first"}, {Name: "sidecar", RestartPolicy: ptr.To(v1.ContainerRestartPolicyAlways)}, {Name: "last"}},
		Containers:     []v1.Container{{Name: "main"}, {Name: "other"}},
	}}
	for name, tc := range map[string]struct {
		container           string
		held                map[string][]string
		reusable, available []string
	}{
		"an init container's":            {"main", map[string][]string{"first": {"a"}, "sidecar": {"b"}}, []string{"a"}, []string{"a", "c", "d"}},
		"not what another has reused":    {"other", map[string][]string{"first": {"a", "b"}, "main": {"a"}}, []string{"b"}, []string{"b", "c", "d"}},
		"not what runs beside a sidecar": {"sidecar", map[string][]string{"first": {"a", "b"}, "last": {"a"}}, []string{"b"}, []string{"b", "c", "d"}},
		"only its own, once it has any":  {"main", map[string][]string{"first": {"a"}, "main": {"c"}}, []string{"c"}, []string{"c"}},
	} {
		o := stock(tc.held).ForContainer(pod, tc.container, 1)
		assert.Equal(t, tc.reusable, o.Reusable, name)
		assert.Equal(t, tc.available, o.Available, name)
	}
}

func TestCheck(t *testing.T) {
	o := stock(map[string][]string{"init": {"c"}}).ForPod(2)
	assert.NoError(t, o.Check([]string{"a", "c"}))
	assert.ErrorContains(t, o.Check([]string{"c", "c"}), "1 of them different")
	assert.ErrorContains(t, o.Check([]string{"c", "e"}), `"e" was not among`)
	assert.ErrorContains(t, o.Check([]string{"a", "b"}), `left the reusable "c"`)
	assert.NoError(t, o.CheckWithin([]string{"c", "e"}, 0b10))
}

func TestHints(t *testing.T) {
	node0, node1, both := numa.Hint{Mask: 0b01, Preferred: true}, numa.Hint{Mask: 0b10, Preferred: true}, numa.Hint{Mask: 0b11}
	assert.Equal(t, []numa.Hint{node0, node1, both}, stock(nil).ForPod(2).Hints(nil))
	assert.Equal(t, []numa.Hint{{Mask: 0b11, Preferred: true}}, stock(nil).ForPod(3).Hints(nil))
	assert.Equal(t, []numa.Hint{}, stock(nil).ForPod(3).Hints([]numa.Hint{node0, node1}))
	assert.Equal(t, []numa.Hint{node1, both}, stock(map[string][]string{"init": {"c"}}).ForPod(1).Hints(nil))
	assert.Nil(t, Stock{Devices: []device.Device{{ID: "a", Healthy: true}}}.ForPod(1).Hints(nil))

	assert.Equal(t, []numa.Hint{node1, both}, Common([]numa.Hint{node0, node1, both}, []numa.Hint{node1, {Mask: 0b11, Preferred: true}}))
	assert.Equal(t, []numa.Hint{node0}, Common([]numa.Hint{{Preferred: true}}, []numa.Hint{node0}))
	assert.Equal(t, []numa.Hint{}, Common([]numa.Hint{node0}, []numa.Hint{}))
}
