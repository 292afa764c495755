package benchmarks

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// kubelet has the two managers under the restricted policy, on a machine with no containers.
type kubelet struct {
	topologymanager.HintProvider
	b       *testing.B
	ctx     context.Context
	manager *resourcemanager.Manager
	aligner topologymanager.Manager
	server  *resourceplugin.Server
	pods    sync.Map
}

// startKubelet also starts the plugins, which have yet to register.
func startKubelet(b *testing.B, topology *machine.Topology) *kubelet {
	// The path of b.TempDir is too long for a socket.
	root, err := os.MkdirTemp("", "rp")
	require.NoError(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(root) })
	plugins, err := pinning.Plugins(topology, &cpupool.Config{}, &pinning.MemoryConfig{})
	require.NoError(b, err)
	k := &kubelet{b: b, ctx: logr.NewContext(b.Context(), logr.Discard()), aligner: newAligner(b, topology)}
	k.server, err = resourceplugin.Start(k.ctx, resourceplugin.Options{KubeletRootDir: root, Logger: slog.New(slog.DiscardHandler)}, plugins...)
	require.NoError(b, err)
	b.Cleanup(k.server.Wait)

	config := resourcemanager.Config{
		Settings: resourcemanager.Settings{FailurePolicies: map[string]string{"cpu": "Wait", "memory": "Wait"}},
		Dir:      filepath.Join(root, "resource-plugins"), Node: &v1.ObjectReference{}, Recorder: &record.FakeRecorder{}, CPUs: topology.CPUs(), CPUNodes: map[int]int{},
		TopologyPolicy: topologymanager.PolicyRestricted, TopologyScope: topologymanager.ContainerTopologyScope,
		Merge: func(hints map[string][]numa.Hint) (numa.Hint, bool) {
			affinity, admit := k.aligner.GetPolicy().Merge(logr.Discard(), []map[string][]topologymanager.TopologyHint{candidates(hints)})
			return plainHint(affinity), admit
		},
	}
	for _, node := range topology.Nodes {
		config.NUMANodes |= numa.MaskOf(node.ID)
		for _, cpu := range node.CPUs().List() {
			config.CPUNodes[cpu] = node.ID
		}
	}
	k.aligner.AddHintProvider(logr.Discard(), k)
	k.manager, err = resourcemanager.New(logr.Discard(), config)
	require.NoError(b, err)
	k.manager.Start(k.ctx, resourcemanager.Kubelet{
		Runtime: emptyRuntime{}, ActivePods: k.activePods, SourcesReady: allReady{}.AllReady,
		SyncPods: func(context.Context, []types.UID) {}, RetryResizes: func(context.Context) {},
		PodCgroupDir: func(*v1.Pod) string { return "" }, DeviceResources: func() sets.Set[string] { return nil },
	})
	b.Cleanup(k.manager.Wait)
	return k
}

// newAligner returns a topology manager that knows a device on each node with CPUs.
func newAligner(b *testing.B, topology *machine.Topology) topologymanager.Manager {
	aligner, err := topologymanager.NewManager(logr.Discard(), machineInfo(topology).Topology, topologymanager.PolicyRestricted,
		topologymanager.ContainerTopologyScope, map[string]string{topologymanager.MaxAllowableNUMANodes: "64"})
	require.NoError(b, err)
	aligner.AddHintProvider(logr.Discard(), devicesOnCPUNodes(topology))
	return aligner
}

func machineInfo(topology *machine.Topology) *cadvisor.MachineInfo {
	info := &cadvisor.MachineInfo{NumCores: topology.CPUs().Size(), NumSockets: len(topology.Nodes) / 2}
	for _, node := range topology.Nodes {
		described := cadvisor.Node{Id: node.ID, Memory: node.Memory}
		for _, core := range node.Cores {
			described.Cores = append(described.Cores, cadvisor.Core{Id: core.CPUs.List()[0], Threads: core.CPUs.List(), SocketID: core.Socket})
		}
		info.Topology = append(info.Topology, described)
	}
	return info
}

func (k *kubelet) registerPlugins() {
	for _, resource := range []string{"cpu", "memory"} {
		require.NoError(k.b, k.manager.RegisterPlugin(resource, k.server.Socket(resource)))
	}
}

func (k *kubelet) activePods() (active []*v1.Pod) {
	for _, pod := range k.pods.Range {
		active = append(active, pod.(*v1.Pod))
	}
	return active
}

func (k *kubelet) admit(pod *v1.Pod) {
	k.pods.Store(pod.UID, pod)
	require.Nil(k.b, k.manager.Admit(k.ctx, pod, func() *resourcemanager.Rejection {
		if result := k.aligner.Admit(k.ctx, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation}); !result.Admit {
			return &resourcemanager.Rejection{Reason: result.Reason, Message: result.Message}
		}
		return nil
	}))
}

// awaitGrants returns once the pod could start.
func (k *kubelet) awaitGrants(pod *v1.Pod) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := k.manager.PreSandbox(pod)
		if err == nil {
			return
		}
		require.True(k.b, time.Now().Before(deadline), err)
	}
}

func (k *kubelet) GetTopologyHints(_ logr.Logger, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	return candidates(k.manager.Hints(pod.UID, container.Name))
}

func (k *kubelet) Allocate(_ context.Context, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) error {
	k.manager.Aligned(pod.UID, container.Name, plainHint(k.aligner.GetAffinity(logr.Discard(), string(pod.UID), container.Name)))
	return nil
}

// candidates folds the plugins' hints into one list, with the function that the patches put
// into the topology manager. This module has the unpatched one, which would try each combination.
func candidates(hints map[string][]numa.Hint) map[string][]topologymanager.TopologyHint {
	if len(hints) == 0 {
		return nil
	}
	converted := []topologymanager.TopologyHint{}
	for _, hint := range numa.MergeCandidates(slices.Collect(maps.Values(hints)), ^numa.Mask(0)) {
		// A Mask's nodes are in range.
		mask, _ := bitmask.NewBitMask(hint.Mask.Nodes()...)
		converted = append(converted, topologymanager.TopologyHint{NUMANodeAffinity: mask, Preferred: hint.Preferred})
	}
	return map[string][]topologymanager.TopologyHint{"plugins": converted}
}

func plainHint(hint topologymanager.TopologyHint) numa.Hint {
	if hint.NUMANodeAffinity == nil {
		return numa.Hint{Preferred: hint.Preferred}
	}
	return numa.Hint{Mask: numa.MaskOf(hint.NUMANodeAffinity.GetBits()...), Preferred: hint.Preferred}
}

type allReady struct{}

func (allReady) AddSource(string) {}
func (allReady) AllReady() bool   { return true }

// emptyRuntime has no containers, so the manager has none to read or update.
type emptyRuntime struct{ resourcemanager.Runtime }

func (emptyRuntime) ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	return nil, nil
}

func (emptyRuntime) ListContainers(context.Context, *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	return nil, nil
}

// newPod returns a Guaranteed pod of one container, which has these limits.
func newPod(name string, limits map[v1.ResourceName]string) *v1.Pod {
	list := v1.ResourceList{}
	for name, quantity := range limits {
		list[name] = resource.MustParse(quantity)
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: v1.ResourceRequirements{Requests: list, Limits: list}}}},
	}
}

// cpuTime is the process's, which says more than the clock on a busy machine.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
