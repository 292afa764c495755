package resourcemanager

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/session"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// setProperty makes a plugin report one more entry for every container.
func (f *fakePlugin) setProperty(property, value string) {
	f.change(func() {
		f.edit = func(a *pluginapi.ResourceAllocation) {
			name := "extra"
			if property == pluginapi.PropertyCpusetCpus {
				name = cpu
			}
			a.ResourceAllocation[name] = &pluginapi.ResourceAllocationInfo{OciPropertyName: property, AllocationResult: value}
		}
	})
}

func TestQuietNodeCostsNothing(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, seeingAll, pushing)
		nics, _ := n.startPlugin(nic, seeingAll)
		for i := range 20 {
			n.run(newPod(fmt.Sprint("p", i)))
		}
		n.wait(time.Minute)
		writes, updates, pushed, placed := n.writes.Load(), n.runtime.updateCount(), len(cpus.callsTo("")), len(nics.callsTo(endpoint.MethodPlacements))
		polls := len(nics.callsTo(endpoint.MethodPoll))
		n.wait(100 * period)
		assert.Len(t, n.m.View().Pods, 20)
		assert.Equal(t, writes, n.writes.Load())
		assert.Equal(t, updates, n.runtime.updateCount())
		assert.Len(t, cpus.callsTo(""), pushed)
		assert.Len(t, nics.callsTo(endpoint.MethodPlacements), placed)
		assert.Len(t, nics.callsTo(endpoint.MethodPoll), polls+100)
	})
}

func TestPushesLandAtOnceAndFloodsAreCoalesced(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		n.run(newPod("a", "cpu=1"))
		writes := n.writes.Load()
		for i := range 500 {
			cpus.setProperty(pluginapi.PropertyCPUShares, fmt.Sprint(1000+i))
			n.wait(time.Millisecond)
			require.EqualValues(t, 1000+i, n.runtime.latest("a", mainContainer).resources.CpuShares)
		}
		n.wait(time.Minute)
		assert.EqualValues(t, 1, n.writes.Load()-writes)
	})
}

func TestBrokenStreamIsMadeUpForAndReopened(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		n.run(newPod("a", "cpu=1"))
		cpus.on(endpoint.MethodWatch, refuse)
		cpus.setProperty(pluginapi.PropertyCpusetCpus, "3")
		n.wait(period)
		assert.Equal(t, "3", n.cpus("a"))

		cpus.heal()
		n.wait(period)
		cpus.setProperty(pluginapi.PropertyCpusetCpus, "2")
		n.wait(0)
		assert.Equal(t, "2", n.cpus("a"))
	})
}

func TestOldReportCannotUndoAGrant(t *testing.T) {
	twoContainers := newPod("a", "cpu=1")
	twoContainers.Spec.Containers = append(twoContainers.Spec.Containers, newContainer("second", "cpu=1"))
	for name, tc := range map[string]struct {
		option func(*state.Options)
		slow   func(*fakePlugin)
	}{
		"a poll that began before it": {func(*state.Options) {}, func(f *fakePlugin) {
			f.change(func() {
				f.after = func(c call, _ any) {
					if c.method == endpoint.MethodPoll {
						time.Sleep(5 * time.Second)
					}
				}
			})
		}},
		"a poll between two containers": {func(*state.Options) {}, func(f *fakePlugin) { f.on(endpoint.MethodAllocate, delay(4*time.Second)) }},
		"a push that lags":              {pushing, func(f *fakePlugin) { f.on(endpoint.MethodWatch, delay(5*time.Second)) }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu, tc.option)
				tc.slow(cpus)
				n.wait(period + time.Second)
				require.Nil(t, n.add(twoContainers.DeepCopy()))
				n.wait(time.Minute)
				assert.Len(t, cpus.callsTo(endpoint.MethodAllocate), 2)
				assert.Empty(t, cpus.callsTo(endpoint.MethodRemovePod))
				assert.Equal(t, "1", n.runtime.latest("a", "second").birth.CpusetCpus)
			})
		})
	}
}

func TestBadReportLeavesTheLastGoodValue(t *testing.T) {
	for _, bad := range []string{"", "two", "0-64", "0-2000000000"} {
		t.Run(bad, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				cpus, _ := n.startPlugin(cpu)
				n.run(newPod("a", "cpu=2"))
				cpus.setProperty(pluginapi.PropertyCpusetCpus, bad)
				n.wait(10 * period)
				assert.Equal(t, "0-1", n.cpus("a"))
				n.crash("a")
				assert.Equal(t, "0-1", n.runtime.latest("a", mainContainer).birth.CpusetCpus)
				assert.Len(t, n.eventsOf("a", ReasonInvalidAnswer), 1)
			})
		})
	}
}

func TestReportKeepsWhatItLeavesOut(t *testing.T) {
	old := map[string]state.Entry{
		"a": {Property: pluginapi.PropertyCpusetCpus, Value: "1", Annotations: map[string]string{"k": "v"}},
		"b": {Property: pluginapi.PropertyCPUQuota, Value: "-1"},
		"c": {Property: pluginapi.PropertyCPUShares, Value: "2"},
	}
	reported := map[string]state.Entry{"a": {Property: pluginapi.PropertyCpusetCpus, Quantity: 3}, "renamed": {Property: pluginapi.PropertyCPUShares, Value: "4"}}
	assert.Equal(t, map[string]state.Entry{
		"a":       {Property: pluginapi.PropertyCpusetCpus, Value: "1", Quantity: 3, Annotations: map[string]string{"k": "v"}},
		"b":       old["b"],
		"renamed": reported["renamed"],
	}, record.ReportedEntries(old, reported))
}

func TestFailedUpdateIsRetriedOnTheNewestContainer(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		n.run(newPod("a", "cpu=1"))
		n.runtime.with(func() { n.runtime.failingUpdates = 3 })
		cpus.setProperty(pluginapi.PropertyCpusetCpus, "2")
		n.wait(time.Second)
		assert.Equal(t, "2", n.cpus("a"))
		assert.Len(t, n.eventsOf("a", notify.UpdateFailed), 1)

		n.runtime.with(func() { n.runtime.failingUpdates = 1 })
		cpus.setProperty(pluginapi.PropertyCpusetCpus, "3")
		n.wait(0)
		n.crash("a")
		n.runtime.with(func() { n.runtime.containers, n.runtime.updates = n.runtime.containers[1:], nil })
		n.wait(time.Second)
		cpus.setProperty(pluginapi.PropertyCpusetCpus, "1")
		n.wait(time.Second)
		assert.Equal(t, "1", n.cpus("a"))
		n.runtime.with(func() { assert.Equal(t, []string{"id000002"}, n.runtime.updates) })
	})
}

func TestChangeDuringAStartIsNotLost(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, pushing)
		n.onStart = func(*v1.Pod, *fakeContainer) {
			cpus.setProperty(pluginapi.PropertyCpusetCpus, "3")
			time.Sleep(100 * time.Millisecond)
			assert.Zero(t, n.runtime.updateCount(), "containerd would drop an update now")
		}
		n.run(newPod("a", "cpu=1"))
		assert.Equal(t, "3", n.cpus("a"))
	})
}

func TestDriftIsRepairedButNotFoughtOver(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu, pushing)
		n.run(newPod("a", "cpu=1"))
		overwrite := func() { n.runtime.with(func() { n.runtime.containers[0].resources.CpusetCpus = "0-7" }) }
		overwrite()
		n.wait(2 * auditEvery * period)
		assert.Equal(t, "0", n.cpus("a"))
		assert.Len(t, n.eventsOf("a", notify.Repaired), 1)
		assert.Empty(t, n.eventsOf("a", notify.Contested))

		for range 200 {
			overwrite()
			n.wait(auditEvery * period)
		}
		require.Len(t, n.eventsOf("a", notify.Contested), 1)
		assert.Contains(t, n.eventsOf("a", notify.Contested)[0], "CpusetCpus:0-7")
		assert.Less(t, n.runtime.updateCount(), 10)
	})
}

func TestPluginValuesWinOverTheKubelets(t *testing.T) {
	scenario(t, withPolicy(cpu, PolicyWait), func(t *testing.T, n *node) {
		require.Nil(t, n.add(newPod("a", "cpu=1")))
		cpus := newFakePlugin(cpu)
		cpus.setProperty(pluginapi.PropertyCPUQuota, "-1")
		n.start(cpus)
		n.with(func() { assert.True(t, n.quotaLifted["a"], "a late grant must lift the pod's quota") })

		own := &runtimeapi.LinuxContainerResources{CpuQuota: 200000, CpuShares: 2048}
		require.NoError(t, n.m.Update("id000001", own, func() error { return nil }))
		assert.Equal(t, []int64{0, 2048}, []int64{own.CpuQuota, own.CpuShares}, "zero leaves the container without a quota")

		cpus.setProperty(pluginapi.PropertyCPUQuota, "50000")
		n.wait(period)
		assert.EqualValues(t, 50000, n.runtime.latest("a", mainContainer).resources.CpuQuota)
		n.with(func() { assert.False(t, n.quotaLifted["a"]) })
	})
}

func TestOnePluginsFailureDoesNotHideAnothersData(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		nics, _ := n.startPlugin(nic)
		nics.on(endpoint.MethodPlacements, refuse)
		n.run(newPod("a", "cpu=2", nic+"=1"))
		before := n.m.View()
		require.Len(t, before.Pods["a"].Containers[0].Resources, 1)
		assert.EqualValues(t, 2, before.Pods["a"].Containers[0].Resources[0].AggregatedQuantity)

		nics.heal()
		<-before.Outdated()
		assert.Len(t, n.m.View().Pods["a"].Containers[0].Resources, 2)
		assert.Same(t, before.Allocatable, n.m.View().Allocatable)
	})
}

func TestANewPodDoesNotWaitForThePlacementsOfThePoolThatItShrinks(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		const shared, callTakes = 10, 10 * time.Millisecond
		for i := range shared {
			n.run(newPod(fmt.Sprint("shared", i)))
		}
		before := len(cpus.callsTo(endpoint.MethodPlacements))
		cpus.on(endpoint.MethodPlacements, delay(callTakes))
		start := time.Now()
		require.Nil(t, n.add(newPod("owner", "cpu=2")))
		assert.Equal(t, callTakes, time.Since(start))
		n.wait(session.PlacementsDelay - time.Millisecond)
		assert.Len(t, cpus.callsTo(endpoint.MethodPlacements), before+1, "the CPUs are left to its start")
		n.wait(time.Millisecond + shared*callTakes)
		assert.Len(t, cpus.callsTo(endpoint.MethodPlacements), before+1+shared)
	})
}

func TestARunOfOwnersDoesNotKeepThePoolsPlacementsFromBeingAsked(t *testing.T) {
	withCPUPlugin(t, false, func(t *testing.T, n *node, cpus *fakePlugin) {
		n.run(newPod("shared"))
		before := len(cpus.callsTo(endpoint.MethodPlacements))
		const owners = 4
		for i := range owners {
			require.Nil(t, n.add(newPod(fmt.Sprint("owner", i), "cpu=1")))
			n.wait(session.PlacementsDelay / owners)
		}
		assert.Len(t, cpus.callsTo(endpoint.MethodPlacements), before+owners+1)
	})
}
