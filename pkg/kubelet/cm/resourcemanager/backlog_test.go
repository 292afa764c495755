package resourcemanager

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// mostDelay is what a plugin may cost a pod that does not use it.
const mostDelay = 3 * time.Second

func podName(i int) types.UID { return types.UID(fmt.Sprint("p", i)) }

func (f *fakePlugin) answerIn(d time.Duration) {
	f.change(func() {
		f.before = func(_ context.Context, c call) error {
			if c.method != endpoint.MethodWatch {
				time.Sleep(d)
			}
			return nil
		}
	})
}

// awaitRunning returns how long after a time a pod is found running.
func (n *node) awaitRunning(uid types.UID, since time.Time) time.Duration {
	for !n.runtime.running(uid) {
		require.Less(n.t, time.Since(since), time.Hour, "pod %s does not run", uid)
		n.wait(10 * time.Millisecond)
	}
	return time.Since(since)
}

func TestABacklogDelaysAnUnrelatedPodBriefly(t *testing.T) {
	for answer, pods := range map[time.Duration]int{30 * time.Millisecond: 60, 500 * time.Millisecond: 20, 1500 * time.Millisecond: 20, 5 * time.Second: 3} {
		t.Run(answer.String(), func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				// Every pod needs a turn at this one.
				n.startPlugin(cpu, seeingAll)
				nics, _ := n.startPlugin(nic)
				nics.answerIn(answer)
				start := time.Now()
				for i := range pods {
					spec := newPod(string(podName(i)), nic+"=0")
					spec.Spec.Containers = append(spec.Spec.Containers, newContainer("second", nic+"=0"))
					require.Nil(t, n.add(spec))
				}
				n.deviceHints["unrelated"] = []numa.Hint{{Mask: 0b10, Preferred: true}}
				require.Nil(t, n.add(newPod("unrelated", "cpu=1")))
				assert.LessOrEqual(t, n.awaitRunning("unrelated", start), mostDelay)
				assert.Equal(t, "4", n.cpus("unrelated"))

				n.wait(time.Duration(4*pods)*answer + 5*time.Second)
				assert.True(t, n.runtime.running(podName(pods-1)))
				assert.Len(t, nics.callsTo(endpoint.MethodAllocate), 2*pods, "no call may be wasted")
			})
		})
	}
}

func TestAdmissionStillWaitsForAPluginThatIsQuick(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu)
		cpus.answerIn(10 * time.Millisecond)
		nics, _ := n.startPlugin(nic, pushing)
		nics.answerIn(400 * time.Millisecond)
		for i := range 20 {
			require.Nil(t, n.add(newPod(string(podName(i)), nic+"=0")))
		}
		assert.NotNil(t, n.add(newPod("too-big", "cpu=9")))
	})
}

// The plugin that all pods need is busy here too, so it is never free while a pod waits for the other.
func TestAPodPassesThoseThatNeedMoreLaggingPlugins(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		cpus, _ := n.startPlugin(cpu, seeingAll, pushing)
		nics, _ := n.startPlugin(nic, pushing)
		cpus.answerIn(30 * time.Millisecond)
		nics.answerIn(70 * time.Millisecond)
		for i := range 50 {
			require.Nil(t, n.add(newPod(string(podName(i)), nic+"=0")))
		}
		n.wait(2 * time.Second)
		n.run(newPod("unrelated", "cpu=1"))
		assert.False(t, n.runtime.running(podName(49)))
	})
}

func TestSlowPluginsShareOneBudget(t *testing.T) {
	scenario(t, nil, func(t *testing.T, n *node) {
		names := []string{"example.com/a", "example.com/b", "example.com/c"}
		for _, name := range names {
			plugin, _ := n.startPlugin(name)
			plugin.answerIn(400 * time.Millisecond)
		}
		start := time.Now()
		for i := range 30 {
			require.Nil(t, n.add(newPod(string(podName(i)), names[i%len(names)]+"=0")))
		}
		require.Nil(t, n.add(newPod("unrelated")))
		assert.LessOrEqual(t, n.awaitRunning("unrelated", start), mostDelay)

		n.wait(time.Minute)
		assert.NotNil(t, n.add(newPod("too-big", names[0]+"=9")), "after a pause, admission waits again")
	})
}

func TestSlowReleasesAndResizesDelayAnUnrelatedPodBriefly(t *testing.T) {
	for name, burden := range map[string]func(*node, types.UID){
		"releases": func(n *node, uid types.UID) { n.remove(uid); n.add(newPod(string(uid)+"-again", nic+"=0")) },
		"resizes":  func(n *node, uid types.UID) { _ = n.update(uid, requestOneNIC) },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, nil, func(t *testing.T, n *node) {
				n.startPlugin(cpu, seeingAll)
				nics, _ := n.startPlugin(nic)
				for i := range 8 {
					n.run(newPod(string(podName(i)), nic+"=0"))
				}
				nics.answerIn(700 * time.Millisecond)
				start := time.Now()
				for i := range 8 {
					burden(n, podName(i))
				}
				require.Nil(t, n.add(newPod("unrelated", "cpu=1")))
				assert.LessOrEqual(t, n.awaitRunning("unrelated", start), mostDelay)
			})
		})
	}
}

func requestOneNIC(spec *v1.Pod) { spec.Spec.Containers[0] = newContainer(mainContainer, nic+"=1") }

func TestARefusalEndsAPodsOtherWaits(t *testing.T) {
	scenario(t, withPolicy(nic, PolicyWait), func(t *testing.T, n *node) {
		ended := make(chan types.UID, 3)
		await := func(uid types.UID) {
			_ = n.m.UnlessRejected(n.ctx, uid, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
			ended <- uid
		}
		for uid, request := range map[types.UID]string{"fits": nic + "=1", "too-big": nic + "=9"} {
			require.Nil(t, n.add(newPod(string(uid), request)))
			n.workers.Go(func() { await(uid) })
		}
		n.startPlugin(nic)
		n.wait(time.Second)
		require.Len(t, ended, 1)
		assert.EqualValues(t, "too-big", <-ended)
		// One that begins after the refusal ends too.
		await("too-big")
	})
}
