package isolation

import (
	"context"
	"path/filepath"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// workqueues is the one mask that bounds all of the kernel's unbound work queues.
type workqueues struct {
	path     string
	topology func() *machine.Topology
}

func newWorkqueues(root string, topology func() *machine.Topology) workqueues {
	return workqueues{filepath.Join(root, "sys/devices/virtual/workqueue/cpumask"), topology}
}

func (w workqueues) check(context.Context) error { return checkWritable(w.path) }

func (w workqueues) meet(_ context.Context, d demand, r *record) failures {
	return r.converge([]value{maskFile("unbound work queues", w.path, avoid(w.topology(), d.exclusive))})
}
