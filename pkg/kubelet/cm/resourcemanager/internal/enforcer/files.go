package enforcer

import (
	"context"
	"errors"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
)

// spelling is how the kernel prints a value of a file whose format is not known.
type spelling struct{ written, printed string }

// writeFiles completes the runtime's work on a container's cgroup v2 files.
func (e *Enforcer) writeFiles(c *container, values cgroup.Values) error {
	files := values.Select(cgroup.IsFile)
	if len(files) == 0 {
		return nil
	}
	kernel := e.cgroupOf(c.key, c.id)
	if kernel == nil {
		return nil
	}
	if err := kernel.WriteFiles(files); err != nil {
		return err
	}
	printed, err := kernel.Read(files)
	c.spellings = map[string]spelling{}
	for property, value := range files {
		if file, _ := cgroupfile.Of(property); !file.Known() {
			c.spellings[property] = spelling{value, printed[property]}
		}
	}
	return err
}

// respell turns what the kernel prints for a wanted value back into that value.
func (c *container) respell(inForce, wanted cgroup.Values) {
	for property, known := range c.spellings {
		if printed, found := inForce[property]; found && known == (spelling{wanted[property], printed}) {
			inForce[property] = known.written
		}
	}
}

// makingWay runs an update that the kernel might refuse for the order of its writes. A runtime
// writes all that it has stored at each update, and the cgroup v2 files last.
func (e *Enforcer) makingWay(ctx context.Context, c *container, update *runtimeapi.LinuxContainerResources, send func() error) error {
	if update == nil || !e.unified {
		return send()
	}
	kernel := e.cgroupOf(c.key, c.id)
	if kernel == nil {
		return send()
	}
	if err := kernel.LowerBurst(update); err != nil {
		return err
	}
	if !kernel.Idle() && !cgroup.MakesIdle(update) {
		return send()
	}
	// One that was created in the idle class has no shares, and so need never leave it.
	if stored, err := e.stored(ctx, c.id); err == nil && len(stored) > 0 && stored.Shares() == 0 && update.CpuShares == 0 {
		return send()
	}
	resume, err := kernel.SuspendIdle(update)
	if err == nil {
		err = send()
	}
	if resumeErr := resume(err != nil); resumeErr != nil {
		return errors.Join(err, resumeErr)
	}
	return err
}
