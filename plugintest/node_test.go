package plugintest_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pinning gives a container that requests CPUs the first that are free, and all others the rest.
func pinning() rp.Plugin {
	free := func(state *rp.State, request rp.Request) cpuset.CPUSet {
		cpus := cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)
		for _, grant := range state.Grants("cpu") {
			if own, _ := cpuset.Parse(grant.ExclusiveCPUs); !request.Replaces(grant) {
				cpus = cpus.Difference(own)
			}
		}
		return cpus
	}
	return rp.Plugin{
		Resource: "cpu", AllContainers: true,
		Zones: func() []rp.Zone { return []rp.Zone{{Capacity: 8}} },
		Allocate: func(_ context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
			if request.Quantity == 0 {
				return rp.Allocation{}, nil
			}
			own := cpuset.New(free(state, request).List()[:int(request.Quantity)]...).String()
			return rp.Allocation{Cgroup: rp.Cgroup{CPUs: own, CPUQuota: -1}, ExclusiveCPUs: own}, nil
		},
		Adjust: func(state *rp.State) {
			for _, grant := range state.Grants("cpu") {
				if grant.ExclusiveCPUs == "" {
					grant.Cgroup.CPUs = free(state, rp.Request{}).String()
					state.Revise(grant)
				}
			}
		},
	}
}

// Nothing here waits, so a method that returned early would fail one of the rounds.
func TestEachMethodReturnsOnceRunningContainersHaveFollowed(t *testing.T) {
	node := plugintest.New(t, plugintest.Options{Logger: slog.New(slog.DiscardHandler)}, pinning())
	require.NoError(t, node.Run(plugintest.Pod("shared")))
	expect := func(shared, own string) {
		t.Helper()
		require.Equal(t, rp.Cgroup{CPUs: shared}, node.Container("shared", plugintest.Main).Cgroup)
		if own != "" {
			pinned := node.Container("pinned", plugintest.Main)
			require.Equal(t, rp.Cgroup{CPUs: own, CPUQuota: -1}, pinned.Cgroup)
			require.Equal(t, own, pinned.ExclusiveCPUs)
		}
	}
	for range 20 {
		require.NoError(t, node.Run(plugintest.Pod("pinned", "cpu=2", "memory=1Gi")))
		expect("2-7", "0-1")
		require.NoError(t, node.Resize(plugintest.Pod("pinned", "cpu=4", "memory=1Gi")))
		expect("4-7", "0-3")
		for _, fault := range []func(){node.RestartKubelet, node.LoseState, node.Reboot} {
			fault()
			expect("4-7", "0-3")
		}
		require.NoError(t, node.Resize(plugintest.Pod("pinned", "cpu=1", "memory=1Gi")))
		expect("1-7", "0")
		node.Delete("pinned")
		expect("0-7", "")
	}
}

func TestEveryPolicyAlignsTwoPlugins(t *testing.T) {
	const disks = "example.com/disks"
	disk := counting(disks, 0, 1)
	allocate := disk.Allocate
	disk.Allocate = func(ctx context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		allocation, err := allocate(ctx, request, state)
		return rp.Allocation{Amounts: allocation.Amounts}, err
	}
	for policy, mems := range map[string]string{"none": "0", "best-effort": "1", "restricted": "1", "single-numa-node": "1", "numeric": "1"} {
		for _, scope := range []string{"container", "pod"} {
			t.Run(policy+" "+scope, func(t *testing.T) {
				node := plugintest.New(t, plugintest.Options{TopologyPolicy: policy, TopologyScope: scope, NumericAligned: []string{queues, disks}}, queuePlugin(), disk)
				require.NoError(t, node.Run(plugintest.Pod("a", queues+"=1", disks+"=1")))
				require.Equal(t, mems, node.Container("a", plugintest.Main).Cgroup.Mems)
				var failure *plugintest.Failure
				require.ErrorAs(t, node.Run(plugintest.Pod("b", queues+"=3", disks+"=1")), &failure)
				require.Equal(t, policy != "none" && policy != "best-effort", failure.Reason == "TopologyAffinityError", failure)
				require.NoError(t, node.Run(plugintest.Pod("b", queues+"=3")))
			})
		}
	}
}

func TestPodScopeKeepsAPodOnOneNode(t *testing.T) {
	pod := plugintest.Pod("a", queues+"=3")
	pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: "side", Resources: v1.ResourceRequirements{Limits: plugintest.Resources(queues + "=3").Limits}})
	require.NoError(t, plugintest.New(t, plugintest.Options{TopologyPolicy: "restricted"}, queuePlugin()).Run(pod))
	require.ErrorContains(t, plugintest.New(t, plugintest.Options{TopologyPolicy: "restricted", TopologyScope: "pod"}, queuePlugin()).Run(pod), "TopologyAffinityError")
}

func TestInitContainersRunOnceForEachBoot(t *testing.T) {
	node, pod := plugintest.New(t, plugintest.Options{}, queuePlugin()), plugintest.Pod("a", queues+"=1")
	pod.Spec.InitContainers = []v1.Container{{Name: "init", Resources: plugintest.Resources(queues + "=2")}, {Name: "side", RestartPolicy: new(v1.ContainerRestartPolicyAlways)}}
	require.NoError(t, node.Run(pod))
	require.NoError(t, node.RestartContainer("a", plugintest.Main))
	node.RestartKubelet()
	node.Reboot()
	init := node.Container("a", "init")
	require.Equal(t, []any{false, 2, "2"}, []any{init.Running, init.Starts, init.Envs["QUEUES"]})
	require.True(t, node.Container("a", "side").Running)
	require.Equal(t, 3, node.Container("a", plugintest.Main).Starts)
}

func TestAFailedResizeIsUndone(t *testing.T) {
	const disks = "example.com/disks"
	disk := rp.Plugin{Resource: disks, Zones: func() []rp.Zone { return nil }, Allocate: func(_ context.Context, request rp.Request, _ *rp.State) (rp.Allocation, error) {
		if request.Quantity > 1 {
			return rp.Allocation{}, fmt.Errorf("only one disk")
		}
		return rp.Allocation{}, nil
	}}
	node := plugintest.New(t, plugintest.Options{NonResizable: []string{"cpu"}}, counting("example.com/a", 4), disk, pinning())
	require.NoError(t, node.Run(plugintest.Pod("a", "example.com/a=1", disks+"=1")))
	err := node.Resize(plugintest.Pod("a", "example.com/a=4", disks+"=2"))
	require.ErrorContains(t, err, "only one disk")
	require.NotErrorIs(t, err, plugintest.ErrInfeasible)
	require.NoError(t, node.Run(plugintest.Pod("b", "example.com/a=3")), "the first plugin has taken its part back")
	require.ErrorIs(t, node.Resize(plugintest.Pod("a", "example.com/a=1", disks+"=1", "cpu=1")), plugintest.ErrInfeasible)
}

func TestASlowPluginIsWaitedFor(t *testing.T) {
	t.Parallel()
	plugin := queuePlugin()
	allocate := plugin.Allocate
	plugin.Allocate = func(ctx context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		// This is longer than the kubelet's sync loop waits.
		time.Sleep(2100 * time.Millisecond)
		return allocate(ctx, request, state)
	}
	node := plugintest.New(t, plugintest.Options{}, plugin)
	require.NoError(t, node.Run(plugintest.Pod("a", queues+"=1")))
	require.NoError(t, node.Resize(plugintest.Pod("a", queues+"=2")))
}

func TestAnOutageIsTriedAgain(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	plugin := queuePlugin()
	allocate := plugin.Allocate
	plugin.Allocate = func(ctx context.Context, request rp.Request, state *rp.State) (rp.Allocation, error) {
		if !up.Load() {
			return rp.Allocation{}, fmt.Errorf("%w: the card is resetting", rp.ErrUnavailable)
		}
		return allocate(ctx, request, state)
	}
	node := plugintest.New(t, plugintest.Options{}, plugin)
	err := node.Run(plugintest.Pod("a", queues+"=1"))
	require.ErrorIs(t, err, plugintest.ErrWaiting)
	require.ErrorContains(t, err, "the card is resetting")
	up.Store(true)
	for deadline := time.Now().Add(time.Minute); node.Err("a") != nil && time.Now().Before(deadline); node.Sync() {
		time.Sleep(10 * time.Millisecond)
	}
	require.NoError(t, node.Err("a"))
}

func TestAPodThatWaitedCanStillFailOrLeave(t *testing.T) {
	var released []string
	plugin := queuePlugin()
	plugin.Release = func(_ context.Context, grant rp.Grant) error {
		released = append(released, grant.Container.PodName)
		return nil
	}
	node := plugintest.New(t, plugintest.Options{}, plugin)
	require.NoError(t, node.Run(plugintest.Pod("leaves", queues+"=1")))
	node.StopPlugins()
	node.Delete("leaves")
	require.ErrorIs(t, node.Run(plugintest.Pod("large", queues+"=5")), plugintest.ErrWaiting)
	require.Empty(t, released)
	node.StartPlugins()
	require.Equal(t, []string{"leaves"}, released)
	require.ErrorContains(t, node.Err("large"), "ResourcePluginRefused")
}

func TestAFailingPreStartHoldsTheContainerBack(t *testing.T) {
	plugin := queuePlugin()
	plugin.PreStart = func(context.Context, rp.Grant) error { return fmt.Errorf("no firmware") }
	node := plugintest.New(t, plugintest.Options{}, plugin)
	require.ErrorContains(t, node.Run(plugintest.Pod("a", queues+"=1")), "no firmware")
	require.Zero(t, node.Container("a", plugintest.Main).Starts)
}

func TestAMistakeInATestIsNamed(t *testing.T) {
	with := func(options plugintest.Options) func(*plugintest.Node) {
		return func(n *plugintest.Node) { n.Configure(options); n.RestartKubelet() }
	}
	for want, mistake := range map[string]func(*plugintest.Node){
		`no pod "b"`:                   func(n *plugintest.Node) { n.Delete("b") },
		`has no container "app"`:       func(n *plugintest.Node) { n.Container("a", "app") },
		`the name "a" or its UID`:      func(n *plugintest.Node) { _ = n.Run(plugintest.Pod("a")) },
		"at least one container":       func(n *plugintest.Node) { _ = n.Run(&v1.Pod{}) },
		`such as cpu=2, not "cpu:2"`:   func(*plugintest.Node) { plugintest.Pod("b", "cpu:2") },
		"the kubelet is stopped":       func(n *plugintest.Node) { n.StopKubelet(); n.Delete("a") },
		"the plugins are stopped":      func(n *plugintest.Node) { n.StopPlugins(); n.Refresh() },
		"needs both Zones":             func(n *plugintest.Node) { n.RestartPlugins(rp.Plugin{Resource: queues}) },
		`unknown policy: "strict"`:     with(plugintest.Options{TopologyPolicy: "strict"}),
		`container or pod, not "node"`: with(plugintest.Options{TopologyScope: "node"}),
		"CPUs 3 are on two nodes":      with(plugintest.Options{NUMANodes: map[int]string{0: "0-3", 1: "3-4"}}),
		"ID 64 is not between":         with(plugintest.Options{NUMANodes: map[int]string{64: "0"}}),
		"has a CPU":                    with(plugintest.Options{NUMANodes: map[int]string{0: ""}}),
		"names map sends":              with(plugintest.Options{NamesMap: map[string]string{queues: "example.com/other"}}),
	} {
		func() {
			inner := &exampleT{}
			defer inner.end()
			node := plugintest.New(inner, plugintest.Options{}, queuePlugin())
			require.NoError(t, node.Run(plugintest.Pod("a")))
			defer func() { require.Contains(t, recover(), want) }()
			mistake(node)
		}()
	}
}

// BenchmarkOneTest is the cost of a whole test: a node, a pod, a resize, a reboot and a release.
func BenchmarkOneTest(b *testing.B) {
	for b.Loop() {
		t := &exampleT{}
		node := plugintest.New(t, plugintest.Options{TopologyPolicy: "restricted"}, queuePlugin())
		require.NoError(b, node.Run(plugintest.Pod("a", queues+"=1")))
		require.NoError(b, node.Resize(plugintest.Pod("a", queues+"=2")))
		node.Reboot()
		node.Delete("a")
		t.end()
	}
}
