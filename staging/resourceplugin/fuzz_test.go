package resourceplugin

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// FuzzStoredGrants opens a state file whose checksums are right, whatever its grants say.
func FuzzStoredGrants(f *testing.F) {
	const grant = `{"put":{"a main example.com/slots":{"resource":"example.com/slots","container":{"podUID":"a","name":"main"},"requested":2,%s}}}`
	for _, rest := range []string{
		`"amounts":[{"node":0,"quantity":2}],"cgroup":{"mems":"0","oomScoreAdj":5}`,
		`"amounts":[{"node":-7,"type":"NIC","name":"eth0","quantity":-1e308},{"node":1,"quantity":1e308}]`,
		`"envs":{"":""},"mounts":[{}],"devices":[{}],"exclusiveCPUs":"x","earlier":[{}]`,
	} {
		f.Add(fmt.Sprintf(grant, rest))
	}
	f.Add(fmt.Sprintf(grant, `"notes":null`) + "\n" + `{"remove":["a main example.com/slots"]}`)
	f.Add(strings.Replace(fmt.Sprintf(grant, `"notes":null`), "a main", "another key", 1))
	f.Fuzz(func(t *testing.T, changes string) {
		var file []byte
		for line := range strings.SplitSeq(`{"format":"resource-plugin-state","version":1}`+"\n"+changes, "\n") {
			file = fmt.Appendf(file, "%08x %s\n", crc32.ChecksumIEEE([]byte(line)), line)
		}
		dir, plugin := t.TempDir(), slotPlugin()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "state"), file, 0o600))
		l, err := newLedger(dir, []Plugin{plugin}, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		defer l.journal.Close()
		require.NoError(t, l.refresh(t.Context()))
		report := func() *extension.Update {
			current, err := l.view(t.Context(), slots)
			require.NoError(t, err)
			update := encodeUpdate(slots, &view{}, current)
			_, err = proto.Marshal(update)
			require.NoError(t, err)
			return update
		}

		for _, listed := range report().Changed {
			require.NoError(t, l.removePod(t.Context(), plugin, listed.Container.PodUid))
		}
		require.Empty(t, report().Changed, "the kubelet must be able to release all that is listed")
		_, err = l.allocate(t.Context(), plugin, Request{Container: Container{PodUID: "new", Name: "main"}, Resource: slots, Quantity: 4})
		require.NoError(t, err)
	})
}

// firstChooser takes the first devices on offer.
type firstChooser struct{}

func (firstChooser) DeviceResources() []string { return []string{gpus, nics} }

func (firstChooser) ChooseDevices(_ context.Context, request DeviceRequest, _ *State) (map[string][]string, error) {
	chosen := map[string][]string{}
	for resource, count := range request.Counts {
		chosen[resource] = slices.Concat(request.IDs(resource, DeviceReusable), request.IDs(resource, DeviceFree))[:count]
	}
	return chosen, nil
}

// FuzzRequests holds that a request which decodes is valid, and gets a valid choice of devices whatever choices are stored.
func FuzzRequests(f *testing.F) {
	wire := func(message proto.Message) []byte {
		data, err := proto.Marshal(message)
		require.NoError(f, err)
		return data
	}
	const stored = `[{"container":{"podUID":"a","name":"main"},"amounts":[{"type":"example.com/gpu","name":"g1"}],"notes":{"nodes":"[]"}},
		{"container":{"podUID":"b","name":"main"},"amounts":[{"type":"example.com/nic","name":"n0"},{"type":"example.com/gpu","name":"g0"}]}]`
	for _, quantity := range []float64{2, math.NaN()} {
		list := map[string]float64{slots: quantity}
		pod := wire(&extension.PodRequests{Limits: list, Containers: []*extension.ContainerRequests{{Name: "main", Requests: list}}})
		f.Add(wire(askFor("a/main", offerOf(gpus, 1, "g0 g1"))), pod, []byte(stored))
	}
	f.Add(wire(askFor("b/side", offerOf(gpus, 2, "*g0 g1"), offerOf(nics, 1, "n1"))), []byte{}, []byte(stored))
	f.Add(wire(askFor("a/main", offerOf(gpus, 2, "g0 g0"))), []byte{}, []byte("[]"))
	s := &service{plugin: Plugin{Resource: slots, Devices: firstChooser{}}}
	s.inventory.set(nics, []*api.AssociatedDevice{{ID: "n0", Health: healthy}, {ID: "n1"}})
	f.Fuzz(func(t *testing.T, data, pod, choices []byte) {
		var in api.AssociatedDeviceRequest
		if proto.Unmarshal(data, &in) != nil || in.ResourceRequest == nil {
			return
		}
		ctx := t.Context()
		if len(pod) > 0 {
			ctx = metadata.NewIncomingContext(ctx, metadata.Pairs(extension.PodRequestsMetadata, string(pod)))
		}
		request, err := decodeRequest(ctx, in.ResourceRequest)
		forDevices, devicesErr := s.decodeDeviceRequest(ctx, &in)
		if err != nil {
			require.Error(t, devicesErr)
			return
		}
		require.NotEmpty(t, request.Container.PodUID)
		require.NotEmpty(t, request.Container.Name)
		lists := []map[string]float64{{request.Resource: request.Quantity}, request.PodRequests, request.PodLimits}
		for _, container := range request.Pod {
			lists = append(lists, container.Requests, container.Limits)
		}
		require.NoError(t, checkQuantities("the request", lists...))

		var grants []Grant
		if devicesErr != nil || json.Unmarshal(choices, &grants) != nil {
			return
		}
		state := &State{grants: map[string]record{}}
		for _, grant := range grants {
			grant.Resource = choicesOf(slots)
			state.grants[grant.key()] = record{Grant: grant}
		}
		for _, key := range forDevices.markChosen(s.plugin, state) {
			require.NotEqual(t, request.Container.PodUID, state.grants[key].Container.PodUID, "the pod's own choices must stay")
		}
		chosen, err := decide(ctx, s.plugin, forDevices, state)
		require.NoError(t, err)
		require.NoError(t, forDevices.check(chosenIn(newChoice(s.plugin, request, chosen))))
	})
}
