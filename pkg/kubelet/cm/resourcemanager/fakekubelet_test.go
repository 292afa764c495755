package resourcemanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// fakePod is a pod as the API server has it.
type fakePod struct {
	spec   *v1.Pod
	failed *Rejection
	// desired is set while a resize is pending.
	desired   *v1.Pod
	resizeErr error
	// sandbox holds the plugins' annotations on its sandbox, and is nil until it has one.
	sandbox map[string]string
	wake    monitor.Signal
	// stopWorker ends the pod's worker and waits for it.
	stopWorker func()
}

// add gives the node a pod, and returns the kubelet's verdict if it is running.
func (n *node) add(spec *v1.Pod) *Rejection {
	spec.CreationTimestamp = metav1.Now()
	p := &fakePod{spec: spec, wake: monitor.NewSignal(), stopWorker: func() {}}
	n.with(func() {
		n.pods[spec.UID], n.order = p, append(slices.DeleteFunc(n.order, func(uid types.UID) bool { return uid == spec.UID }), spec.UID)
	})
	if n.m == nil {
		return nil
	}
	defer n.wait(0)
	return n.admit(p)
}

func (n *node) admit(p *fakePod) *Rejection {
	m, spec := n.m, n.specOf(p)
	rejection := cmp.Or(m.Admit(n.ctx, spec, func() *Rejection { return n.topologyAdmit(spec) }), n.laterHandler)
	if rejection != nil {
		m.Refused(spec, *rejection)
		m.Withdraw(spec.UID)
		n.with(func() { p.failed = rejection })
		return rejection
	}
	if n.preempt != nil {
		n.preempt()
	}
	n.with(func() {
		p.spec = spec.DeepCopy()
		p.spec.Status.StartTime = ptr.To(metav1.Now())
	})
	n.startWorker(p)
	return nil
}

func (n *node) specOf(p *fakePod) (spec *v1.Pod) {
	n.with(func() { spec = p.spec })
	return spec
}

// topologyAdmit is the topology manager under the restricted policy, with
// n.deviceHints standing for its other providers.
func (n *node) topologyAdmit(spec *v1.Pod) *Rejection {
	spec = n.m.WithoutAssociatedDevices(spec)
	var affinity numa.Hint
	for i, container := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		if podScope := n.config.TopologyScope == align.ScopePod; n.m.Aligns(spec.UID) && (!podScope || i == 0) {
			key := container.Name
			if podScope {
				key = ""
			}
			var admit bool
			if affinity, admit = n.merge(spec.UID, key); !admit {
				return &Rejection{Reason: ReasonUnaligned, Message: "refused by the topology manager"}
			}
		}
		if _, requested := container.Resources.Requests[gpu]; requested {
			if err := n.gpus.Assign(n.ctx, spec, container.Name, gpu, nil); err != nil {
				return &Rejection{Reason: "UnexpectedAdmissionError", Message: err.Error()}
			}
		}
		n.m.Aligned(spec.UID, container.Name, affinity)
	}
	return nil
}

func (n *node) merge(uid types.UID, container string) (numa.Hint, bool) {
	var offers []numa.Offer
	if hints := n.deviceHints[uid]; hints != nil {
		offers = append(offers, numa.Offer{Provider: "device plugin", Resource: "device", Hints: hints})
	}
	hints := n.m.Hints(uid, container)
	for _, resource := range sortedKeys(hints) {
		offers = append(offers, numa.Offer{Provider: PluginsProvider, Resource: resource, Hints: hints[resource]})
	}
	return n.m.Merge(offers, func(_ string, keep func(numa.Mask) bool) (numa.Hint, bool) {
		kept := map[string][]numa.Hint{}
		for _, offer := range offers {
			kept[offer.Resource] = slices.DeleteFunc(slices.Clone(offer.Hints), func(hint numa.Hint) bool { return keep != nil && !keep(hint.Mask) })
		}
		return n.config.Merge(kept)
	})
}

func mergeRestricted(hints map[string][]numa.Hint) (numa.Hint, bool) {
	for _, mask := range []numa.Mask{0b01, 0b10, 0b11} {
		constrained, offered := false, true
		for _, list := range hints {
			constrained = constrained || list != nil
			offered = offered && (list == nil || slices.Contains(list, numa.Hint{Mask: mask, Preferred: true}))
		}
		if offered && (constrained || mask == 0b11) {
			return numa.Hint{Mask: mask, Preferred: true}, true
		}
	}
	return numa.Hint{Mask: 0b11}, false
}

// workerBackoff is so long that a test which waits for it would notice a missing wake-up.
const workerBackoff = time.Minute

func (n *node) startWorker(p *fakePod) {
	ctx, cancel := context.WithCancel(n.ctx)
	m, done := n.m, make(chan struct{})
	p.stopWorker = func() { cancel(); <-done }
	n.workers.Go(func() {
		defer close(done)
		for n.syncPod(m, p) && monitor.Sleep(ctx, workerBackoff, p.wake) {
		}
	})
}

// syncPod starts the containers that do not run, and reports whether the pod lives on.
func (n *node) syncPod(m *Manager, p *fakePod) bool {
	spec := n.specOf(p)
	if rejection := m.Rejected(spec.UID); rejection != nil {
		m.Release(spec.UID)
		n.with(func() { p.failed = rejection })
		return false
	}
	if !n.runtime.running(spec.UID) {
		if m.PreSandbox(spec) != nil {
			return true
		}
		annotations := m.SandboxAnnotations(spec.UID)
		n.with(func() { p.sandbox = annotations })
	}
	containers := slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers)
	for _, ephemeral := range spec.Spec.EphemeralContainers {
		containers = append(containers, v1.Container{Name: ephemeral.Name})
	}
	for i, container := range containers {
		once := i < len(spec.Spec.InitContainers) && container.RestartPolicy == nil
		if c := n.runtime.latest(spec.UID, container.Name); c != nil && (once || c.state == runtimeapi.ContainerState_CONTAINER_RUNNING) {
			continue
		}
		if n.startContainer(m, spec, container.Name, once) != nil {
			break
		}
	}
	return true
}

func (n *node) startContainer(m *Manager, spec *v1.Pod, name string, exits bool) error {
	entries, err := m.Entries(spec, name)
	if err != nil {
		return err
	}
	c := &fakeContainer{pod: spec.UID, name: name, entries: entries, resources: &runtimeapi.LinuxContainerResources{CpuShares: 2}}
	if err := m.PreCreate(spec, name, c.resources); err != nil {
		return err
	}
	c.birth = proto.CloneOf(c.resources)
	r := n.runtime
	r.with(func() {
		r.created++
		c.id, r.containers = fmt.Sprintf("id%06d", r.created), append(r.containers, c)
	})
	if n.onCreate != nil {
		n.onCreate(spec)
	}
	if err := m.PreStart(spec, name, c.id); err != nil {
		r.with(func() {
			r.containers = slices.DeleteFunc(r.containers, func(other *fakeContainer) bool { return other == c })
		})
		return err
	}
	if n.onStart != nil {
		n.onStart(spec, c)
	}
	r.with(func() {
		if c.state = runtimeapi.ContainerState_CONTAINER_RUNNING; exits {
			c.state = runtimeapi.ContainerState_CONTAINER_EXITED
		}
		r.kernel.write(c)
	})
	m.Started(c.id)
	return nil
}

// forceDelete takes a pod out of the active ones, and leaves its containers running.
func (n *node) forceDelete(uid types.UID) {
	var p *fakePod
	n.with(func() { p = n.pods[uid]; delete(n.pods, uid) })
	p.stopWorker()
}

func (n *node) stopContainers(uid types.UID) {
	n.runtime.stop(func(c *fakeContainer) bool { return c.pod == uid })
}

// remove deletes a pod in the ordinary way.
func (n *node) remove(uid types.UID) {
	n.forceDelete(uid)
	n.stopContainers(uid)
	if n.m != nil {
		n.m.Release(uid)
	}
	n.wait(0)
}

// crash ends a pod's containers, which its worker then restarts.
func (n *node) crash(uid types.UID) {
	n.stopContainers(uid)
	n.syncPods(n.ctx, []types.UID{uid})
	n.wait(0)
}

// resize changes the first container's CPU request, and returns the kubelet's first verdict.
func (n *node) resize(uid types.UID, cpus int64) error {
	return n.update(uid, func(spec *v1.Pod) {
		spec.Spec.Containers[0].Resources.Requests[cpu] = *apiresource.NewQuantity(cpus, apiresource.DecimalSI)
	})
}

func (n *node) update(uid types.UID, change func(*v1.Pod)) error {
	var p *fakePod
	n.with(func() {
		p = n.pods[uid]
		p.desired = p.spec.DeepCopy()
		change(p.desired)
	})
	defer n.wait(0)
	return n.admitResize(n.ctx, n.m, p)
}

// cancelResize takes a pending resize back, of which the kubelet tells no admit handler.
func (n *node) cancelResize(uid types.UID) { n.with(func() { n.pods[uid].desired = nil }) }

func (n *node) admitResize(ctx context.Context, m *Manager, p *fakePod) (err error) {
	n.admitting <- struct{}{}
	defer func() { <-n.admitting }()
	var desired *v1.Pod
	if n.with(func() { desired = p.desired }); desired == nil {
		return nil
	}
	if err = m.CheckResizable(desired); err == nil {
		err = m.Resize(ctx, desired)
	}
	n.with(func() {
		if p.resizeErr = err; err == nil {
			p.spec = desired
		}
		if p.desired == desired && (err == nil || errors.Is(err, ErrInfeasible)) {
			p.desired = nil
		}
	})
	return err
}

func (n *node) retryResizes(ctx context.Context, m *Manager) {
	var pods []*fakePod
	n.with(func() {
		n.resizeRetries++
		pods = slices.Collect(maps.Values(n.pods))
	})
	for _, p := range pods {
		// The verdict is kept with the pod.
		_ = n.admitResize(ctx, m, p)
	}
}

func (n *node) syncPods(_ context.Context, uids []types.UID) {
	n.with(func() {
		for _, uid := range uids {
			if p := n.pods[uid]; p != nil {
				p.wake.Send()
			}
		}
	})
}

func (n *node) activePods() (active []*v1.Pod) {
	n.with(func() {
		for _, p := range n.pods {
			if p.failed == nil && !n.apiServerAway {
				active = append(active, p.spec)
			}
		}
	})
	return active
}

func (n *node) failure(uid types.UID) (failed *Rejection) {
	n.with(func() { failed = n.pods[uid].failed })
	return failed
}

const mainContainer = "main"

// newPod returns a pod with one container, whose requests are written as "cpu=2".
func newPod(name string, requests ...string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Annotations: map[string]string{}},
		Spec:       v1.PodSpec{Containers: []v1.Container{newContainer(mainContainer, requests...)}},
	}
}

func newContainer(name string, requests ...string) v1.Container {
	list := v1.ResourceList{}
	for _, text := range requests {
		resource, quantity, _ := strings.Cut(text, "=")
		list[v1.ResourceName(resource)] = apiresource.MustParse(quantity)
	}
	return v1.Container{Name: name, Resources: v1.ResourceRequirements{Requests: list}}
}
