package main

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-logr/logr"
	cadvisor "github.com/google/cadvisor/lib/model"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager/bitmask"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	podresources "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// kubelet is the resource manager and upstream's topology manager, wired
// together, on a machine with no containers. It decides nothing itself.
type kubelet struct {
	t        testingT
	ctx      context.Context
	stop     context.CancelFunc
	dir      string
	manager  *resourcemanager.Manager
	topology topologymanager.Manager
}

// bootKubelet starts a kubelet after a reboot, with the checkpoint of the node's last one.
func bootKubelet(n *node) *kubelet {
	k := &kubelet{t: n.t, dir: filepath.Join(n.root, rand.Text())}
	k.ctx, k.stop = context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	n.t.Cleanup(k.stop)
	// A copy, since the last manager may still be writing.
	require.NoError(n.t, os.Mkdir(k.dir, 0o700))
	if n.checkpoint != nil {
		require.NoError(n.t, os.WriteFile(filepath.Join(k.dir, state.FileName), n.checkpoint, 0o600))
	}

	config := resourcemanager.Config{
		Dir: k.dir, Node: &v1.ObjectReference{}, Recorder: &record.FakeRecorder{}, BootID: rand.Text(), CPUs: n.topology.CPUs(), CPUNodes: map[int]int{},
		TopologyPolicy: topologymanager.PolicyNone, TopologyScope: topologymanager.ContainerTopologyScope, Merge: k.merge,
	}
	if n.restricted {
		config.TopologyPolicy = topologymanager.PolicyRestricted
	}
	if n.podScope {
		config.TopologyScope = topologymanager.PodTopologyScope
	}
	var nodes []cadvisor.Node
	for _, node := range n.topology.Nodes {
		nodes, config.NUMANodes = append(nodes, cadvisor.Node{Id: node.ID}), config.NUMANodes|numa.MaskOf(node.ID)
		for _, cpu := range node.CPUs().List() {
			config.CPUNodes[cpu] = node.ID
		}
	}
	var err error
	k.topology, err = topologymanager.NewManager(logr.Discard(), nodes, config.TopologyPolicy, config.TopologyScope, map[string]string{topologymanager.MaxAllowableNUMANodes: "64"})
	require.NoError(n.t, err)
	k.topology.AddHintProvider(logr.Discard(), k)
	k.manager, err = resourcemanager.New(logr.Discard(), config)
	require.NoError(n.t, err)
	k.manager.Start(k.ctx, resourcemanager.Kubelet{
		Runtime:         emptyRuntime{},
		SourcesReady:    func() bool { return true },
		ActivePods:      n.activePods,
		SyncPods:        func(context.Context, []types.UID) {},
		RetryResizes:    func(context.Context) {},
		SyncPodQuota:    func(*v1.Pod) error { return nil },
		PodCgroupDir:    func(*v1.Pod) string { return "" },
		DeviceResources: func() sets.Set[string] { return nil },
	})
	for _, resource := range n.resources {
		require.NoError(n.t, k.manager.RegisterPlugin(resource, n.server.Socket(resource)))
	}
	return k
}

// shutDown returns the checkpoint.
func (k *kubelet) shutDown() []byte {
	k.stop()
	checkpoint, err := os.ReadFile(filepath.Join(k.dir, state.FileName))
	require.NoError(k.t, err)
	return checkpoint
}

func (k *kubelet) admit(pod *v1.Pod) *resourcemanager.Rejection {
	return k.manager.Admit(k.ctx, pod, func() *resourcemanager.Rejection {
		if result := k.topology.Admit(k.ctx, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation}); !result.Admit {
			return &resourcemanager.Rejection{Reason: result.Reason, Message: result.Message}
		}
		return nil
	})
}

// start creates a pod's containers once the manager lets it, or returns why the pod has failed.
func (k *kubelet) start(pod *v1.Pod) (rejection *resourcemanager.Rejection) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		k.await(func() error {
			if rejection = k.manager.Rejected(pod.UID); rejection != nil {
				return nil
			}
			return k.manager.PreCreate(pod, container.Name, &runtimeapi.LinuxContainerResources{})
		})
	}
	return rejection
}

// settle waits until the manager has nothing left to ask or release for a pod.
func (k *kubelet) settle(uid types.UID) {
	k.await(func() error {
		for _, pod := range k.manager.Status().Pods {
			if pod.Uid == string(uid) && (len(pod.Releasing) > 0 || slices.ContainsFunc(pod.Containers, isWaiting)) {
				return errors.New(pod.String())
			}
		}
		return nil
	})
}

func isWaiting(container *podresources.ContainerStatus) bool {
	return slices.ContainsFunc(container.Allocations, func(a *podresources.AllocationStatus) bool { return a.WaitingFor != "" })
}

func (k *kubelet) await(check func() error) {
	err := check()
	for deadline := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(time.Millisecond)
	}
	require.NoError(k.t, err)
}

func (k *kubelet) affinity(pod *v1.Pod, container string) numa.Hint {
	return plainHint(k.topology.GetAffinity(logr.Discard(), string(pod.UID), container))
}

func (k *kubelet) merge(hints map[string][]numa.Hint) (numa.Hint, bool) {
	affinity, admit := k.topology.GetPolicy().Merge(logr.Discard(), []map[string][]topologymanager.TopologyHint{preferredHints(hints)})
	return plainHint(affinity), admit
}

func (k *kubelet) GetTopologyHints(_ logr.Logger, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	return preferredHints(k.manager.Hints(pod.UID, container.Name))
}

func (k *kubelet) GetPodTopologyHints(_ logr.Logger, pod *v1.Pod, _ lifecycle.Operation) map[string][]topologymanager.TopologyHint {
	return preferredHints(k.manager.Hints(pod.UID, ""))
}

func (k *kubelet) Allocate(_ context.Context, pod *v1.Pod, container *v1.Container, _ lifecycle.Operation) error {
	k.manager.Aligned(pod.UID, container.Name, k.affinity(pod, container.Name))
	return nil
}

func (k *kubelet) AllocatePod(logr.Logger, *v1.Pod, lifecycle.Operation) error {
	return errors.New("no test has pod-level resources")
}

// preferredHints converts the hints that can win under the restricted policy: those that
// every plugin prefers. The patches do as much, and the unpatched merge would try each combination.
func preferredHints(hints map[string][]numa.Hint) map[string][]topologymanager.TopologyHint {
	var lists [][]numa.Hint
	for _, list := range hints {
		if list != nil {
			lists = append(lists, list)
		}
	}
	if len(lists) == 0 {
		return nil
	}
	converted := []topologymanager.TopologyHint{}
	for _, hint := range numa.MergeCandidates(lists, ^numa.Mask(0)) {
		if hint.Preferred {
			mask, _ := bitmask.NewBitMask(hint.Mask.Nodes()...) // A Mask's nodes are in range.
			converted = append(converted, topologymanager.TopologyHint{NUMANodeAffinity: mask, Preferred: true})
		}
	}
	return map[string][]topologymanager.TopologyHint{"plugins": converted}
}

func plainHint(hint topologymanager.TopologyHint) numa.Hint {
	if hint.NUMANodeAffinity == nil {
		return numa.Hint{Preferred: hint.Preferred}
	}
	return numa.Hint{Mask: numa.MaskOf(hint.NUMANodeAffinity.GetBits()...), Preferred: hint.Preferred}
}

// emptyRuntime has no containers, so the manager has none to read or update.
type emptyRuntime struct{ resourcemanager.Runtime }

func (emptyRuntime) ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	return nil, nil
}

func (emptyRuntime) ListContainers(context.Context, *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	return nil, nil
}
