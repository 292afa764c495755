package isolation

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

const (
	defaultAffinityFile = "default_smp_affinity"
	defaultAffinityName = "new IRQs"
)

var errUnmovable = errors.New("the kernel lets nobody move it, as for a timer or a device queue that belongs to one CPU")

// irqs is the affinity of each interrupt, and of those to come.
type irqs struct {
	dir        string
	irqbalance irqbalance
	topology   func() *machine.Topology
}

func newIRQs(root string, topology func() *machine.Topology) irqs {
	return irqs{filepath.Join(root, "proc/irq"), irqbalance{filepath.Join(root, "run/irqbalance")}, topology}
}

func (q irqs) check(context.Context) error {
	return checkWritable(filepath.Join(q.dir, defaultAffinityFile))
}

// meet does not leave the moving to irqbalance, which would take two of its periods.
func (q irqs) meet(ctx context.Context, d demand, r *record) failures {
	failed := q.move(d, r)
	told, unheard := q.irqbalance.ban(ctx, d.exclusive, r)
	if told {
		// It may have moved some back before it heard.
		failed = q.move(d, r)
	}
	maps.Copy(failed, unheard)
	return failed
}

func (q irqs) move(d demand, r *record) failures {
	entries, err := os.ReadDir(q.dir)
	if err != nil {
		return failures{"IRQs": err}
	}
	suit := avoid(q.topology(), d.exclusive)
	values := []value{maskFile(defaultAffinityName, filepath.Join(q.dir, defaultAffinityFile), suit)}
	for _, entry := range entries {
		if entry.IsDir() {
			v := maskFile("IRQ "+entry.Name(), filepath.Join(q.dir, entry.Name(), "smp_affinity"), suit)
			v.template = defaultAffinityName
			values = append(values, v)
		}
	}
	failed := r.converge(values)
	for name, err := range failed {
		switch {
		case name == defaultAffinityName:
		case errors.Is(err, fs.ErrNotExist):
			// Its device has just gone.
			delete(failed, name)
		// Older kernels answer EIO. Newer ones answer EPERM, and make the file read-only.
		case errors.Is(err, unix.EIO) || errors.Is(err, fs.ErrPermission):
			failed[name] = errUnmovable
		}
	}
	return failed
}
