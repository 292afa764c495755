package pcie

import (
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const gpu, nic, disk = "example.com/gpu", "example.com/nic", "example.com/disk"

// resourceOf goes by an ID's first letter.
var resourceOf = map[byte]string{'g': gpu, 'n': nic, 'd': disk}

// host is a made-up machine, and the kubelet's record of its devices.
type host struct {
	files   fstest.MapFS
	tables  map[string]map[string]string
	nodes   map[string]int
	status  map[string]resourceplugin.DeviceStatus
	peers   []resourceplugin.Plugin
	lastBus int
}

// newHost takes a root complex for each string: its NUMA node, and what is on each of its ports.
// That is a device's ID, a switch's ports in ( ), or a card's functions in [ ].
func newHost(complexes ...string) *host {
	h := &host{files: fstest.MapFS{}, tables: map[string]map[string]string{gpu: {}, nic: {}, disk: {}}, nodes: map[string]int{}, status: map[string]resourceplugin.DeviceStatus{}}
	for _, text := range complexes {
		words := strings.Fields(strings.NewReplacer("(", " ( ", ")", " ) ", "[", " [ ", "]", " ] ").Replace(text))
		h.lastBus++
		h.addPorts(fmt.Sprintf("devices/pci0000:%02x", h.lastBus), int(words[0][0]-'0'), words[1:])
	}
	return h
}

// addPorts fills the last bus, and returns the words after the bracket that ends it.
func (h *host) addPorts(dir string, node int, words []string) []string {
	for bus, slot := h.lastBus, 0; len(words) > 0; slot++ {
		word := words[0]
		if words = words[1:]; word == ")" {
			break
		}
		h.lastBus++
		port := fmt.Sprintf("%s/0000:%02x:%02x.0", dir, bus, slot)
		functions := []string{word}
		switch word {
		case "(":
			h.lastBus++
			words, functions = h.addPorts(fmt.Sprintf("%s/0000:%02x:00.0", port, h.lastBus-1), node, words), nil
		case "[":
			end := slices.Index(words, "]")
			functions, words = words[:end], words[end+1:]
		}
		for i, id := range functions {
			address := fmt.Sprintf("0000:%02x:%02x.%d", h.lastBus, i/8, i%8)
			h.link("sys/bus/pci/devices/"+address, port+"/"+address)
			h.files[path.Join("sys", port, address, "numa_node")] = &fstest.MapFile{Data: fmt.Appendln(nil, node)}
			h.tables[resourceOf[id[0]]][id], h.nodes[id], h.status[id] = address, node, resourceplugin.DeviceFree
		}
	}
	return words
}

// link makes a relative link to a path in sys, as the kernel does.
func (h *host) link(name, target string) {
	h.files[name] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(strings.Repeat("../", strings.Count(name, "/")-1) + target)}
}

func (h *host) mark(status resourceplugin.DeviceStatus, ids string) *host {
	for _, id := range strings.Fields(ids) {
		h.status[id] = status
	}
	return h
}

func (h *host) taken(ids string) *host { return h.mark(resourceplugin.DeviceUnavailable, ids) }

// chooser has four NUMA nodes, two to a socket, if a device is on node 2 or 3. Otherwise it has two.
func (h *host) chooser(t require.TestingT) *Chooser {
	shape := machinetest.Shape{Nodes: 2, CachesPerNode: 1, CoresPerCache: 1, Threads: 1}
	for _, node := range h.nodes {
		shape.Nodes = max(shape.Nodes, node/2*2+2)
	}
	var config Config
	for _, name := range []string{gpu, nic, disk} {
		config.Resources = append(config.Resources, DeviceResource{Name: name, Addresses: h.tables[name]})
	}
	c, err := New(config, Options{Host: h.files, Machine: shape.Topology, Peers: func() []resourceplugin.Plugin { return h.peers }, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	return c
}

// requests counts letters: "ggn" is two GPUs and a NIC.
func requests(letters string) map[string]float64 {
	counts := map[string]float64{}
	for i := range len(letters) {
		counts[resourceOf[letters[i]]]++
	}
	return counts
}

// request is for the container "main", which is alone in a Guaranteed pod.
func (h *host) request(letters string, nodes ...int) resourceplugin.DeviceRequest {
	r := resourceplugin.DeviceRequest{Counts: map[string]int{}, Devices: map[string][]resourceplugin.AssociatedDevice{}}
	r.Container.Name, r.QoSClass, r.Nodes = "main", "Guaranteed", nodes
	r.Pod = []resourceplugin.ContainerRequests{{Name: "main", Type: resourceplugin.Main, Requests: requests(letters)}}
	for resource, count := range requests(letters) {
		r.Counts[resource] = int(count)
	}
	for id, status := range h.status {
		d := resourceplugin.AssociatedDevice{ID: id, Status: status}
		if node, known := h.nodes[id]; known {
			d.Nodes = []int{node}
		}
		r.Devices[resourceOf[id[0]]] = append(r.Devices[resourceOf[id[0]]], d)
	}
	for _, devices := range r.Devices {
		slices.SortFunc(devices, func(a, b resourceplugin.AssociatedDevice) int { return strings.Compare(a.ID, b.ID) })
	}
	return r
}

// choose returns the IDs between spaces.
func (h *host) choose(t *testing.T, request resourceplugin.DeviceRequest) string {
	chosen, err := h.chooser(t).ChooseDevices(t.Context(), request, &resourceplugin.State{})
	require.NoError(t, err)
	return strings.Join(slices.Concat(chosen[gpu], chosen[nic], chosen[disk]), " ")
}

// hints returns such as "0* 1 01", with a star on those that are preferred.
func (h *host) hints(t *testing.T, request resourceplugin.DeviceRequest) string {
	hints, err := h.chooser(t).DeviceHints(t.Context(), request, &resourceplugin.State{})
	require.NoError(t, err)
	if hints == nil {
		return "any"
	}
	var words []string
	for _, hint := range hints {
		word := strings.Trim(strings.ReplaceAll(fmt.Sprint(hint.Nodes), " ", ""), "[]")
		if hint.Preferred {
			word += "*"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// twoSockets has on each node two switches in one root complex, and two root ports in another.
func twoSockets() *host {
	return newHost("0 (g0 n0) (g1 n1)", "0 g2 n2", "1 (g3 n3) (g4 n4)", "1 g5 n5")
}
