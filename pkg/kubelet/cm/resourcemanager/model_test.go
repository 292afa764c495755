package resourcemanager

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// model drives a node through random events and faults. rapid prints the seed
// of a failure, and -rapid.checks sets how many runs there are.
type model struct {
	*node
	plugins []*fakePlugin
	named   int
	// lingering holds force-deleted pods whose containers may still run.
	lingering []types.UID
	// violations are found on other goroutines, which may not fail a rapid test themselves.
	violations []string
	// cpusForgotten means that the CPU plugin has lost its state.
	cpusForgotten bool
	// unprotected holds, by container, the CPUs that it may have to share because a kubelet ended while one was granted twice.
	unprotected map[string]cpuset.CPUSet
}

func TestModel(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			dir, err := os.MkdirTemp(root, "")
			require.NoError(t, err)
			defer func() { _ = os.RemoveAll(dir) }()
			m := newModel(t, dir)
			defer m.close()
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "add": m.addPod, "add again": m.addPod, "delete": m.deletePod, "crash": m.crashPod, "resize": m.resizePod,
				"plugin process": m.pluginProcess, "plugin fault": m.pluginFault, "disk": m.toggleDisk, "kubelet": m.kubeletProcess,
				"wait": m.pass, "wait again": m.pass,
			})
			m.heal()
			m.check(t)
			m.checkAgreement(t)
			for _, spec := range m.activePods() {
				m.remove(spec.UID)
			}
			m.wait(time.Minute)
			m.checkNothingLeft(t)
		})
	})
}

func newModel(t *rapid.T, dir string) *model {
	m := &model{node: newNode(t, dir), plugins: []*fakePlugin{newFakePlugin(cpu), newFakePlugin(nic)}, unprotected: map[string]cpuset.CPUSet{}}
	m.config.Settings.FailurePolicies = map[string]string{cpu: string(PolicyWait), nic: string(PolicyWait)}
	m.config.TopologyScope = rapid.SampledFrom([]string{"container", align.ScopePod}).Draw(t, "scope")
	m.config.TopologyPolicy = rapid.SampledFrom([]string{"restricted", align.PolicyNone}).Draw(t, "policy")
	m.onStart = func(spec *v1.Pod, c *fakeContainer) {
		needs, _ := request.Rules{Owned: map[string]request.Plugin{cpu: {}, nic: {}}}.Needs(spec)
		needs = slices.DeleteFunc(needs, func(need request.Need) bool { return need.Container.Name != c.name })
		if !policy.NeverFails(spec) && (len(c.entries) != len(needs) || len(needs) > 0 && c.birth.CpusetCpus == "") {
			m.violate("%s/%s started without its grant", spec.UID, c.name)
		}
	}
	if rapid.Bool().Draw(t, "cgroups") {
		m.withKernel()
	}
	m.plugins[0].states = rapid.Bool().Draw(t, "states")
	m.startKubelet()
	for _, plugin := range m.plugins {
		plugin.options.Pushes = rapid.Bool().Draw(t, "pushes") || plugin.states
		plugin.onRemove = func(uid types.UID) {
			if m.inUse(uid, plugin.name) {
				m.violate("%s was released from %s while it uses it", uid, plugin.name)
			}
		}
		m.start(plugin)
	}
	return m
}

// inUse reports whether a running container has something from a plugin. A critical pod can run without.
func (m *model) inUse(uid types.UID, resource string) (used bool) {
	m.runtime.with(func() {
		used = slices.ContainsFunc(m.runtime.containers, func(c *fakeContainer) bool {
			return c.pod == uid && c.state == runtimeapi.ContainerState_CONTAINER_RUNNING &&
				slices.ContainsFunc(c.entries, func(e state.Entry) bool { return (e.Envs != nil) == (resource == nic) })
		})
	})
	return used
}

func (m *model) violate(format string, args ...any) {
	m.with(func() { m.violations = append(m.violations, fmt.Sprintf(format, args...)) })
}

func (m *model) check(t *rapid.T) {
	var violations []string
	m.with(func() { violations = m.violations })
	require.Empty(t, violations)
	m.checkPromise(t)
}

// checkPromise finds no container on the CPUs of another pod's container that started with its grant.
func (m *model) checkPromise(t *rapid.T) {
	owners, running := map[string]bool{}, m.runsOn()
	m.runtime.with(func() {
		for _, c := range m.runtime.containers {
			owners[string(c.pod)+"/"+c.name] = slices.ContainsFunc(c.entries, func(e state.Entry) bool { return e.Property != "" })
		}
	})
	var events string
	m.with(func() { events = strings.Join(m.events, "\n") })
	// Without CPU 0 set aside, the others may have nowhere to go.
	if !m.plugins[0].states {
		return
	}
	for owner, own := range running {
		for other, cpus := range running {
			if owners[owner] && path.Dir(owner) != path.Dir(other) && !own.Intersection(cpus).IsSubsetOf(m.unprotected[owner]) {
				// rapid keeps only this message of a failure that it cannot repeat.
				t.Fatalf("%s can run on CPUs of %s: %v, unprotected: %v\n%s", other, owner, running, m.unprotected, events)
			}
		}
	}
}

// endKubelet kills the kubelet, and notes what the next cannot tell from the checkpoint: which of two
// owners has a CPU that was granted twice, and which CPUs an owner is on while it waits for another to leave.
func (m *model) endKubelet() {
	if m.killKubelet(); !m.cpusForgotten {
		return
	}
	stored, running := m.checkpoint(), m.runsOn()
	granted := func(name string) cpuset.CPUSet {
		return cpusOf(stored.Pods[types.UID(path.Dir(name))].Containers[path.Base(name)].Grants[cpu].Entries[cpu].Value)
	}
	for owner, on := range running {
		for rival, rivalOn := range running {
			own, rivals := granted(owner), granted(rival)
			if rival != owner && !rivals.IsEmpty() && !own.Intersection(rivals.Union(rivalOn)).IsEmpty() {
				m.unprotected[owner] = m.unprotected[owner].Union(own.Intersection(rivals), on.Difference(own))
			}
		}
	}
}

func (m *model) addPod(t *rapid.T) {
	m.named++
	requests := func() []string {
		list := []string{fmt.Sprint("cpu=", rapid.IntRange(1, 3).Draw(t, "cpus"))}
		if rapid.Bool().Draw(t, "nic") {
			list = append(list, nic+"=1")
		}
		return list
	}
	spec := newPod(fmt.Sprint("p", m.named), requests()...)
	if rapid.Bool().Draw(t, "sidecar") {
		spec.Spec.Containers = append(spec.Spec.Containers, newContainer("sidecar", requests()...))
	}
	if rapid.IntRange(0, 5).Draw(t, "bystander") == 5 {
		spec = newPod(spec.Name)
	}
	if rapid.IntRange(0, 5).Draw(t, "critical") == 5 {
		spec.Spec.PriorityClassName = "system-node-critical"
	}
	start := time.Now()
	m.add(spec)
	require.LessOrEqual(t, time.Since(start), admissionBudget)
}

// pick draws among all pods ever added, because which of them live depends on goroutine scheduling.
func (m *model) pick(t *rapid.T) (uid types.UID, alive bool) {
	uid = types.UID(fmt.Sprint("p", m.named-rapid.IntRange(0, min(m.named, 5)).Draw(t, "age")))
	return uid, slices.ContainsFunc(m.activePods(), func(spec *v1.Pod) bool { return spec.UID == uid })
}

func (m *model) deletePod(t *rapid.T) {
	uid, alive := m.pick(t)
	switch force := rapid.Bool().Draw(t, "force"); {
	case !alive:
		m.stopContainers(uid)
	case force:
		m.forceDelete(uid)
		m.lingering = append(m.lingering, uid)
	default:
		m.remove(uid)
	}
}

func (m *model) crashPod(t *rapid.T) {
	uid, _ := m.pick(t)
	m.crash(uid)
}

func (m *model) resizePod(t *rapid.T) {
	cpus := rapid.Int64Range(1, 4).Draw(t, "cpus")
	if uid, alive := m.pick(t); alive && m.m != nil {
		// Either outcome is allowed. checkAgreement holds the result to the spec.
		_ = m.resize(uid, cpus)
	}
}

func (m *model) pluginProcess(t *rapid.T) {
	if live := m.liveInstances(); len(live) > 0 && (len(live) > 3 || rapid.Bool().Draw(t, "kill")) {
		m.kill(live[rapid.IntRange(0, len(live)-1).Draw(t, "instance")])
		return
	}
	m.start(m.plugins[rapid.IntRange(0, 1).Draw(t, "plugin")])
}

func (m *model) pluginFault(t *rapid.T) {
	plugin := m.plugins[rapid.IntRange(0, 1).Draw(t, "plugin")]
	method := rapid.SampledFrom([]string{endpoint.MethodAllocate, endpoint.MethodHints, endpoint.MethodRemovePod, endpoint.MethodPoll, endpoint.MethodWatch}).Draw(t, "method")
	switch rapid.SampledFrom([]string{"heal", "hang", "slow", "late", "refuse", "forget"}).Draw(t, "fault") {
	case "heal":
		plugin.heal()
	case "hang":
		plugin.on(method, hang)
	case "slow":
		plugin.on(method, delay(3*time.Second))
	case "late":
		plugin.on(method, delay(12*time.Second))
	case "refuse":
		plugin.on(method, refuse)
	case "forget":
		plugin.forget()
		m.cpusForgotten = m.cpusForgotten || plugin.name == cpu
	}
}

func (m *model) toggleDisk(t *rapid.T) { m.diskFails.Store(rapid.Bool().Draw(t, "fails")) }

func (m *model) kubeletProcess(t *rapid.T) {
	switch rapid.SampledFrom([]string{"restart", "kill", "kill in a call", "reboot"}).Draw(t, "how") {
	case "restart":
		m.endKubelet()
		m.startKubelet()
	case "kill":
		m.endKubelet()
	case "kill in a call":
		if m.m == nil {
			m.startKubelet()
		}
		plugin, cancel := m.plugins[rapid.IntRange(0, 1).Draw(t, "plugin")], m.cancel
		method := rapid.SampledFrom([]string{endpoint.MethodAllocate, endpoint.MethodHints, endpoint.MethodPlacements}).Draw(t, "method")
		plugin.on(method, func(context.Context, call) error { cancel(); return nil })
		m.addPod(t)
		plugin.heal()
		m.endKubelet()
		m.startKubelet()
	case "reboot":
		m.powerOff()
		clear(m.unprotected)
		m.startKubelet()
	}
}

func (m *model) pass(t *rapid.T) {
	m.wait(rapid.SampledFrom([]time.Duration{100 * time.Millisecond, time.Second, 4 * time.Second, 15 * time.Second}).Draw(t, "duration"))
}

func (m *model) heal() {
	m.diskFails.Store(false)
	for _, uid := range m.lingering {
		m.stopContainers(uid)
	}
	for _, plugin := range m.plugins {
		plugin.heal()
		if !slices.ContainsFunc(m.liveInstances(), func(i *instance) bool { return i.plugin == plugin }) {
			m.start(plugin)
		}
	}
	if m.m == nil {
		m.startKubelet()
	}
	m.wait(3 * time.Minute)
}

// checkAgreement holds manager, plugins, runtime and checkpoint against each other.
func (m *model) checkAgreement(t *rapid.T) {
	reported, stored, active := m.m.Status(), m.checkpoint(), m.activePods()
	require.Len(t, reported.Pods, len(active), "%v", reported)
	for _, spec := range active {
		pod := reported.Pods[slices.IndexFunc(reported.Pods, func(p *podresourcesapi.PodStatus) bool { return p.Uid == string(spec.UID) })]
		require.Empty(t, pod.Releasing)
		for _, container := range pod.Containers {
			for _, allocation := range container.Allocations {
				if allocation.WaitingFor != "" {
					// Only a pod that cannot be failed may wait for good, and only for room.
					// One that has never run was granted CPUs that a forgetful plugin had given another.
					doubleBooked := policy.NeverFails(spec) && len(m.eventsOf(spec.UID, notify.Crowded)) > 0
					require.True(t, doubleBooked || m.runtime.latest(spec.UID, mainContainer) != nil, "%v", pod)
					require.Regexp(t, "no NUMA placement|wanted, . free", fmt.Sprint(pod))
					continue
				}
				m.checkAllocation(t, spec, container.Name, allocation, stored)
			}
		}
	}
	for _, plugin := range m.plugins {
		for _, uid := range plugin.holders() {
			require.Contains(t, stored.Pods[uid].Holders, plugin.name, "%s holds %s", plugin.name, uid)
		}
	}
}

func (m *model) checkAllocation(t *rapid.T, spec *v1.Pod, container string, allocation *podresourcesapi.AllocationStatus, stored *state.Checkpoint) {
	plugin := m.plugins[slices.IndexFunc(m.plugins, func(f *fakePlugin) bool { return f.name == allocation.Resource })]
	held, _ := plugin.unitsHeld(spec.UID, container)
	requests := spec.Spec.Containers[slices.IndexFunc(spec.Spec.Containers, func(c v1.Container) bool { return c.Name == container })].Resources.Requests
	requested := requests[v1.ResourceName(plugin.name)]
	require.EqualValues(t, requested.Value(), held.Size(), "%s of %s/%s", plugin.name, spec.UID, container)
	if plugin.name != cpu {
		return
	}
	require.Equal(t, held.String(), allocation.Cgroup[pluginapi.PropertyCpusetCpus])
	require.Equal(t, held.String(), stored.Pods[spec.UID].Containers[container].Grants[cpu].Entries[cpu].Value)
	// A plugin that has forgotten a pod, and has no room for it now, has given away CPUs that stay that pod's.
	if len(m.eventsOf(spec.UID, notify.Crowded)) > 0 && strings.Contains(fmt.Sprint(m.m.Status()), "waiting_for") {
		return
	}
	if c := m.runtime.latest(spec.UID, container); c != nil && c.state == runtimeapi.ContainerState_CONTAINER_RUNNING {
		require.Equal(t, held.String(), c.resources.CpusetCpus, "%s/%s: %v\n%s", spec.UID, container, m.runsOn(), strings.Join(m.events, "\n"))
		require.Equal(t, held, m.runsOn()[string(spec.UID)+"/"+container])
	}
}

func (m *model) checkNothingLeft(t *rapid.T) {
	for _, plugin := range m.plugins {
		require.Empty(t, plugin.holders())
	}
	require.Empty(t, m.checkpoint().Pods)
	var left int
	m.m.mon.Locked(func() { left = len(slices.Collect(m.m.store.Pods())) + m.m.queue.Len() })
	require.Zero(t, left)
	require.Len(t, m.liveInstances(), int(m.openConns.Load()))
}
