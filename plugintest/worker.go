package plugintest

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// syncPods does the part of the kubelet's pod workers, and reports whether it has changed anything.
func (n *Node) syncPods() (changed bool) {
	for _, p := range n.pods.active() {
		if rejection := n.kubelet.manager.Rejected(p.spec.UID); rejection != nil {
			n.fail(p, rejection)
			n.kubelet.manager.Release(p.spec.UID)
			changed = true
			continue
		}
		var started int
		started, p.waiting = n.syncPod(p.spec)
		changed = changed || started > 0
	}
	return changed
}

// syncPod starts a pod's containers in order, up to the first that has to wait.
func (n *Node) syncPod(spec *v1.Pod) (started int, err error) {
	if !slices.ContainsFunc(containerNames(spec), func(name string) bool { return n.runtime.latest(spec.UID, name).running() }) {
		if err := n.kubelet.manager.PreSandbox(spec); err != nil {
			return 0, err
		}
	}
	for i, container := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
		if last := n.runtime.latest(spec.UID, container.Name); !last.running() && !last.completed {
			completes := i < len(spec.Spec.InitContainers) && container.RestartPolicy == nil
			if err := n.startContainer(spec, container.Name, last.starts, completes); err != nil {
				return started, err
			}
			started++
		}
	}
	return started, nil
}

func (n *Node) startContainer(spec *v1.Pod, name string, starts int, completes bool) error {
	manager := n.kubelet.manager
	entries, err := manager.Entries(spec, name)
	if err != nil {
		return err
	}
	resources := &runtimeapi.LinuxContainerResources{}
	if err := manager.PreCreate(spec, name, resources); err != nil {
		return err
	}
	id := n.runtime.create(instance{pod: spec.UID, name: name, starts: starts + 1, entries: entries, resources: resources})
	created := func(c *instance) bool { return c.id == id }
	if err := manager.PreStart(spec, name, id); err != nil {
		n.runtime.remove(created)
		return err
	}
	n.runtime.change(created, func(c *instance) {
		if c.state, c.completed = runtimeapi.ContainerState_CONTAINER_RUNNING, completes; completes {
			c.state = runtimeapi.ContainerState_CONTAINER_EXITED
		}
	})
	manager.Started(id)
	return nil
}
