package pcie

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

func TestChoices(t *testing.T) {
	for name, tc := range map[string]struct {
		host    *host
		letters string
		nodes   []int
		want    string
	}{
		"a switch":                       {twoSockets().taken("g0 n1"), "gn", nil, "g3 n3"},
		"then a root complex":            {twoSockets().taken("g0 n1 g2"), "gn", []int{0}, "g1 n0"},
		"then a node":                    {twoSockets().taken("g0 g1 n2 n1 g3 g4 g5"), "gn", nil, "g2 n0"},
		"then a socket":                  {newHost("0 g0", "2 n0", "1 n1"), "gn", nil, "g0 n1"},
		"then anything":                  {newHost("0 g0", "1 n0"), "gn", nil, "g0 n0"},
		"the kubelet's nodes come first": {twoSockets().taken("g3 g4"), "gn", []int{1}, "g5 n5"},
		"and others if those lack room":  {twoSockets().taken("n3 n4 n5 n0 n2"), "gn", []int{1}, "g5 n1"},
		"an inner switch":                {newHost("0 ((g0 g1) (g2 n0) n1)"), "gn", nil, "g2 n0"},
		"a NIC beside each GPU":          {newHost("0 (g0 g1) (n0 n1)", "0 (g2 n2)", "0 (g3 n3)"), "ggnn", nil, "g2 g3 n2 n3"},
		"a function of each GPU's card":  {newHost("0 (g0 [n0 n1 n2]) (g1 [n3 n4 n5])"), "ggnn", nil, "g0 g1 n0 n3"},
		"GPUs together":                  {newHost("0 (g0 g1) (g2 g3 g4)").taken("g0"), "gg", nil, "g2 g3"},
		"three resources":                {newHost("0 (g0 n0)", "0 (g1 n1) d0"), "gnd", nil, "g1 n1 d0"},

		"a GPU alone takes one with no NIC":     {twoSockets(), "g", []int{0}, "g2"},
		"or whose NIC has gone":                 {twoSockets().taken("n1 g2"), "g", []int{0}, "g1"},
		"a switch that is in use":               {newHost("0 (g0 g1) (g2 g3 g4 g5)").taken("g2"), "g", nil, "g3"},
		"the switch that fits best":             {newHost("0 (g0 g1 g2 g3) (g4 g5)"), "gg", nil, "g4 g5"},
		"a root complex that is in use":         {newHost("0 (g0 n0) (g1 n1)", "0 (g2 n2) (g3 n3)").taken("g2 n2"), "gn", nil, "g3 n3"},
		"a node that is in use":                 {newHost("0 g0", "0 g1", "1 g2", "1 g3").taken("g2"), "g", nil, "g3"},
		"not the last function beside a GPU":    {newHost("0 (g0 [n0 n1]) (g1 [n2 n3 n4 n5])").taken("n0 g1"), "n", nil, "n2"},
		"the NIC of an init container's GPU":    {twoSockets().mark(resourceplugin.DeviceReusable, "g4"), "gn", nil, "g4 n4"},
		"the best of an init container's GPUs":  {twoSockets().mark(resourceplugin.DeviceReusable, "g1 g2").taken("n2"), "gn", nil, "g1 n1"},
		"the NIC of another container's GPU":    {twoSockets().mark(resourceplugin.DeviceInPod, "g4"), "n", nil, "n4"},
		"a pair of its own before such a NIC":   {twoSockets().mark(resourceplugin.DeviceInPod, "g4"), "gn", nil, "g3 n3"},
		"a reusable device, wherever that lies": {twoSockets().mark(resourceplugin.DeviceReusable, "g4"), "gg", []int{0}, "g2 g4"},
	} {
		assert.Equal(t, tc.want, tc.host.choose(t, tc.host.request(tc.letters, tc.nodes...)), name)
	}
}

func TestAnEarlyContainerLeavesRoomForTheLater(t *testing.T) {
	h := twoSockets()
	withSidecar, asInit := h.request("g"), h.request("g")
	withSidecar.Pod = append(withSidecar.Pod, resourceplugin.ContainerRequests{Name: "sidecar", Type: resourceplugin.Sidecar, Requests: requests("n")})
	asInit.Pod[0].Type = resourceplugin.Init
	asInit.Pod = append(asInit.Pod, resourceplugin.ContainerRequests{Name: "later", Type: resourceplugin.Main, Requests: requests("gn")})
	require.Equal(t, "g2", h.choose(t, h.request("g")))
	require.Equal(t, "g0", h.choose(t, withSidecar))
	require.Equal(t, "g0", h.choose(t, asInit))

	h.taken("n0 n1 n2")
	asInit.Devices = h.request("g").Devices
	require.Equal(t, "0 1* 01", h.hints(t, asInit))
}

func TestDevicesThatCannotBeFoundGoByTheirNode(t *testing.T) {
	h := twoSockets().taken("g0 g1 g2 g4 g5 n3 n5")
	delete(h.tables[nic], "n0")
	delete(h.tables[nic], "n4")
	require.Equal(t, "g3 n4", h.choose(t, h.request("gn")))
}

func TestSysfsGivesTheNodeThatADevicePluginLeavesOut(t *testing.T) {
	h := twoSockets().taken("g0 g1 g2")
	clear(h.nodes)
	require.Equal(t, "1* 01", h.hints(t, h.request("g")))
	clear(h.tables[gpu])
	require.Equal(t, "any", h.hints(t, h.request("g")))
}

func TestHints(t *testing.T) {
	for name, tc := range map[string]struct {
		host          *host
		letters, want string
	}{
		"equal nodes":                    {twoSockets(), "gn", "0* 1* 01"},
		"the node with a whole switch":   {twoSockets().taken("g0 g1"), "gn", "0 1* 01"},
		"the node with a GPU to spare":   {twoSockets().taken("g2"), "g", "0 1* 01"},
		"room for all resources":         {twoSockets().taken("n0 n1 n2"), "gn", "1* 01"},
		"wider than on an idle machine":  {twoSockets().taken("n0 n1 n2 g3 g4 g5"), "gn", "01"},
		"as wide as on an idle machine":  {newHost("0 g0", "1 n0"), "gn", "01*"},
		"the node of a reusable device":  {twoSockets().mark(resourceplugin.DeviceReusable, "g5"), "gn", "1* 01"},
		"more than a node has when idle": {twoSockets(), "gggg", "01*"},
	} {
		assert.Equal(t, tc.want, tc.host.hints(t, tc.host.request(tc.letters)), name)
	}
}

func TestHintsLeaveOutNodesThatTheKubeletCannotName(t *testing.T) {
	h := twoSockets()
	c := h.chooser(t)
	topology := c.Machine()
	topology.Nodes = append(topology.Nodes, machine.Node{ID: 64})
	c.Machine = func() *machine.Topology { return topology }
	hints, err := c.DeviceHints(t.Context(), h.request("gn"), &resourceplugin.State{})
	require.NoError(t, err)
	require.Equal(t, []resourceplugin.Hint{{Nodes: []int{0}, Preferred: true}, {Nodes: []int{1}, Preferred: true}, {Nodes: []int{0, 1}}}, hints)
}

func TestABetterSwitchNeverCostsAPodItsAdmission(t *testing.T) {
	cpusOn := func(err error, nodes ...int) []resourceplugin.Plugin {
		return []resourceplugin.Plugin{{Resource: "cpu", Hints: func(_ context.Context, r resourceplugin.Request, _ *resourceplugin.State) (hints []resourceplugin.Hint, _ error) {
			assert.Equal(t, "cpu 2", fmt.Sprint(r.Resource, " ", r.Quantity))
			for _, node := range nodes {
				hints = append(hints, resourceplugin.Hint{Nodes: []int{node}, Preferred: true})
			}
			return hints, err
		}}}
	}
	for name, tc := range map[string]struct {
		peers           []resourceplugin.Plugin
		resource, class string
		want            string
	}{
		"its CPUs fit both nodes":            {cpusOn(nil, 0, 1), "cpu", "Guaranteed", "0 1* 01"},
		"they have no preference":            {cpusOn(nil), "cpu", "Guaranteed", "0 1* 01"},
		"they fit only the worse":            {cpusOn(nil, 0), "cpu", "Guaranteed", "0* 1 01"},
		"they are refused":                   {cpusOn(errors.New("full")), "cpu", "Guaranteed", "0* 1* 01"},
		"a static manager may place them":    {nil, "cpu", "Guaranteed", "0* 1* 01"},
		"no static manager would":            {nil, "cpu", "Burstable", "0 1* 01"},
		"another plugin's devices are there": {nil, "example.com/other", "Burstable", "0* 1* 01"},
	} {
		h := twoSockets().taken("g0 g1")
		h.peers = tc.peers
		request := h.request("gn")
		request.QoSClass, request.Pod[0].Requests[tc.resource] = tc.class, 2
		assert.Equal(t, tc.want, h.hints(t, request), name)
	}
}

func TestTooFewDevices(t *testing.T) {
	h := newHost("0 g0")
	_, err := h.chooser(t).ChooseDevices(t.Context(), h.request("gg"), &resourceplugin.State{})
	require.EqualError(t, err, "2 of example.com/gpu are requested, and 1 are available")
}

// largeHost has 16 switches, each with a GPU, a disk and a NIC of 32 virtual functions.
func largeHost() *host {
	var complexes []string
	for i := range 16 {
		var functions []string
		for j := range 32 {
			functions = append(functions, fmt.Sprintf("n%d.%d", i, j))
		}
		complexes = append(complexes, fmt.Sprintf("%d (g%d d%[2]d [%s])", i/4, i, strings.Join(functions, " ")))
	}
	return newHost(complexes...)
}

func TestALargeRequestIsChosenInPasses(t *testing.T) {
	h := largeHost()
	onSwitch := map[string]string{}
	for _, id := range strings.Fields(h.choose(t, h.request(strings.Repeat("g", 12)+strings.Repeat("n", 32)+strings.Repeat("d", 12)))) {
		name, _, _ := strings.Cut(id[1:], ".")
		onSwitch[name] += id[:1]
	}
	require.Len(t, onSwitch, 12)
	for _, letters := range onSwitch {
		require.Regexp(t, "^gn+d$", letters)
	}
}

func BenchmarkSearch(b *testing.B) {
	h := largeHost()
	for _, count := range []int{1, 8, 15} {
		q, err := h.chooser(b).read(h.request(strings.Repeat("gnd", count)), &resourceplugin.State{})
		require.NoError(b, err)
		b.Run(fmt.Sprint(count, "-of-each"), func(b *testing.B) {
			for b.Loop() {
				q.answer(nil)
			}
		})
	}
}

func TestConformance(t *testing.T) {
	// The path of t.TempDir is too long for a socket.
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(root) }()
	server, err := resourceplugin.Start(t.Context(), resourceplugin.Options{KubeletRootDir: root}, twoSockets().chooser(t).Plugin())
	require.NoError(t, err)
	defer server.Stop()
	conformance.Test(t, server.Socket(Resource), conformance.Options{})
}
