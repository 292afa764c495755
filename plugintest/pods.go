package plugintest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
)

var (
	// ErrWaiting is wrapped by the error of a pod that is admitted, and has a container that cannot start yet.
	ErrWaiting = errors.New("the pod waits")
	// ErrInfeasible is wrapped by the error of a resize that the kubelet would not try again. It defers the others.
	ErrInfeasible = resourcemanager.ErrInfeasible
)

// Failure is why the kubelet has failed a pod, as the pod's status would show it.
type Failure struct {
	// Reason is ResourcePluginRefused, ResourcePluginInvalidAnswer, ResourcePluginUnavailable or TopologyAffinityError.
	Reason  string
	Message string
}

func (f *Failure) Error() string { return f.Reason + ": " + f.Message }

// pod is one that has been bound to the node.
type pod struct {
	// spec and failure are written under the lock of pods, since the manager reads them.
	spec    *v1.Pod
	failure *Failure
	waiting error
}

type pods struct {
	mu   sync.Mutex
	list []*pod
}

func (ps *pods) locked(do func()) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	do()
}

func (ps *pods) active() []*pod {
	return slices.DeleteFunc(slices.Clone(ps.list), func(p *pod) bool { return p.failure != nil })
}

func (ps *pods) activeSpecs() (specs []*v1.Pod) {
	ps.locked(func() {
		for _, p := range ps.active() {
			specs = append(specs, p.spec)
		}
	})
	return specs
}

func (ps *pods) remove(name string) {
	ps.locked(func() { ps.list = slices.DeleteFunc(ps.list, func(p *pod) bool { return p.spec.Name == name }) })
}

func (n *Node) pod(name string) *pod {
	n.t.Helper()
	i := slices.IndexFunc(n.pods.list, func(p *pod) bool { return p.spec.Name == name })
	if i < 0 {
		n.t.Fatalf("plugintest: the node has no pod %q", name)
	}
	return n.pods.list[i]
}

// Run gives the node a pod, and returns [Node.Err] for it. Its name must be new on the
// node, or that of a pod that has failed. Init containers complete as soon as they start.
func (n *Node) Run(spec *v1.Pod) error {
	n.t.Helper()
	n.runningKubelet()
	spec, err := withDefaults(spec)
	n.must(err)
	if slices.ContainsFunc(n.pods.active(), func(p *pod) bool { return p.spec.Name == spec.Name || p.spec.UID == spec.UID }) {
		n.t.Fatalf("plugintest: the node has a pod with the name %q or its UID already", spec.Name)
	}
	spec.CreationTimestamp = metav1.Now()
	p := &pod{spec: spec}
	n.pods.remove(spec.Name)
	n.pods.locked(func() { n.pods.list = append(n.pods.list, p) })
	n.admit(p)
	n.Sync()
	return n.Err(spec.Name)
}

// Err returns nil if all of a pod's containers have started. Otherwise it is a [*Failure], or wraps [ErrWaiting].
func (n *Node) Err(pod string) error {
	n.t.Helper()
	switch p := n.pod(pod); {
	case p.failure != nil:
		return p.failure
	case p.waiting != nil:
		return fmt.Errorf("%w: %w", ErrWaiting, p.waiting)
	}
	return nil
}

// Resize gives the pod of the same name these containers' requests and limits, and these pod-level ones,
// in place. A resize that fails is taken back, so it is not tried again, and plugins are told to undo it.
func (n *Node) Resize(spec *v1.Pod) error {
	n.t.Helper()
	spec, err := withDefaults(spec)
	n.must(err)
	p := n.pod(spec.Name)
	if p.failure != nil || !slices.Equal(containerNames(spec), containerNames(p.spec)) || len(spec.Spec.Containers) != len(p.spec.Spec.Containers) {
		n.t.Fatalf("plugintest: to be resized, pod %q must not have failed, and must keep its containers %q", spec.Name, containerNames(p.spec))
	}
	resized := p.spec.DeepCopy()
	resized.Spec.Resources = spec.Spec.Resources
	for i, container := range spec.Spec.InitContainers {
		resized.Spec.InitContainers[i].Resources = container.Resources
	}
	for i, container := range spec.Spec.Containers {
		resized.Spec.Containers[i].Resources = container.Resources
	}
	if err = n.askToResize(resized); err == nil {
		n.pods.locked(func() { p.spec = resized })
	} else {
		n.must(n.askToResize(p.spec))
	}
	n.Sync()
	return err
}

func (n *Node) askToResize(spec *v1.Pod) (err error) {
	n.t.Helper()
	select {
	case err = <-n.runningKubelet().beginResize(spec):
	case <-time.After(patience):
		n.t.Fatalf("plugintest: the resize of pod %q has no answer after %v", spec.Name, patience)
	}
	return err
}

// Delete stops a pod and has the plugins release it, at once or when they are back.
func (n *Node) Delete(pod string) {
	n.t.Helper()
	uid := n.pod(pod).spec.UID
	manager := n.runningKubelet().manager
	n.pods.remove(pod)
	n.runtime.remove(func(c *instance) bool { return c.pod == uid })
	n.devices.forget(uid)
	manager.Release(uid)
	n.Sync()
}

func (n *Node) admit(p *pod) {
	if rejection := n.kubelet.admit(p.spec); rejection != nil {
		n.fail(p, rejection)
		return
	}
	// This tells a later kubelet that the pod is not new.
	admitted := p.spec.DeepCopy()
	admitted.Status.StartTime = new(metav1.Now())
	n.pods.locked(func() { p.spec = admitted })
}

func (n *Node) fail(p *pod, rejection *resourcemanager.Rejection) {
	n.pods.locked(func() { p.failure = &Failure{Reason: rejection.Reason, Message: rejection.Message} })
	n.devices.forget(p.spec.UID)
}
