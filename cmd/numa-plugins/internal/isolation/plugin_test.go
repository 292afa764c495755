package isolation

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func TestTheHostHasLeftWhenAllocateAnswers(t *testing.T) {
	f := newFakeHost(t)
	before := f.snapshot()
	i := f.start(everything)
	// Only CPUs 14 and 15 can be exclusive.
	plugins, err := pinning.Plugins(topology, &cpupool.Config{SharedCPUs: cpupool.List{CPUSet: mustParse("0-13")}}, nil)
	require.NoError(t, err)
	server, err := resourceplugin.Start(t.Context(), resourceplugin.Options{KubeletRootDir: f.root, Logger: slog.New(slog.DiscardHandler)}, i.Wrap(plugins[0]))
	require.NoError(t, err)
	defer server.Stop()
	conn, err := grpc.NewClient("unix://"+server.Socket("cpu"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	cpu := api.NewResourcePluginClient(conn)
	allocate := func(cpus float64, annotations map[string]string) error {
		_, err := cpu.Allocate(t.Context(), &api.ResourceRequest{
			PodUid: "db", ContainerName: "main", ContainerType: api.ContainerType_MAIN, NativeQosClass: "Guaranteed",
			ResourceName: "cpu", ResourceRequests: map[string]float64{"cpu": cpus}, Annotations: annotations,
		})
		return err
	}

	require.ErrorContains(t, allocate(1, map[string]string{latencyAnnotation: "soon"}), latencyAnnotation)
	require.Equal(t, before, f.snapshot())

	require.NoError(t, allocate(1, map[string]string{latencyAnnotation: "20us"}))
	require.NoError(t, allocate(2, map[string]string{latencyAnnotation: "edited since", api.AnnotationResizing: "true"}))
	f.expect(map[string]string{irqMask(1): "3fff", "system.slice EffectiveCPUs": "0-13", latencyFile(14): "20", latencyFile(15): "20"})

	_, err = cpu.RemovePod(t.Context(), &api.RemovePodRequest{PodUid: "db"})
	require.NoError(t, err)
	i.recheck()
	require.Equal(t, before, f.snapshot())
}

func TestTheLatencyAnnotation(t *testing.T) {
	request := func(text, current string) resourceplugin.Request {
		return resourceplugin.Request{
			Annotations: map[string]string{latencyAnnotation: text},
			Pod:         []resourceplugin.ContainerRequests{{Current: resourceplugin.Cpusets{CPUs: current}}},
		}
	}
	config := Config{MinWakeupLatency: LatencyFloor{on: true, least: 10}}
	for text, want := range map[string]string{"10us": "10us", "10µs": "10us", "1.5ms": "1500us", "1s": "1000000us"} {
		note, err := config.latencyNote(request(text, ""), resourceplugin.Grant{})
		require.NoError(t, err)
		require.Equal(t, want, note)
	}
	for _, text := range []string{"", "20", "0", "9us", "-20us", "10500ns", "1001ms", "n/a", "\x1b[2J"} {
		_, err := config.latencyNote(request(text, ""), resourceplugin.Grant{})
		require.ErrorContains(t, err, "annotation "+latencyAnnotation, text)
		require.ErrorContains(t, err, "from 10us to 1s")
		require.NotContains(t, err.Error(), "\x1b")
	}
	_, err := Config{}.latencyNote(request("20us", ""), resourceplugin.Grant{})
	require.ErrorContains(t, err, "cpu.isolation.minWakeupLatency is off")

	note, err := Config{}.latencyNote(request("20us", "2-3"), resourceplugin.Grant{})
	require.NoError(t, err, "a container that runs keeps its CPUs")
	require.Empty(t, note)
}
