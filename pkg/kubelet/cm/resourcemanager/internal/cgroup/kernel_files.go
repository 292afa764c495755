package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// anyController stands for all of them, which cgroup v2 mounts together.
const anyController = "cpuset"

// Cgroups returns what the node's cgroups allow, which is anything if no mount is known.
func (m Mounts) Cgroups() validation.Cgroups {
	if mount, mounted := m[anyController]; mounted {
		return validation.CgroupsAt(mount)
	}
	return validation.Cgroups{}
}

// unmet returns what one level has in place of a file's wanted settings.
func (c *Container) unmet(path string, file cgroupfile.File, wanted cgroupfile.Settings) (cgroupfile.Settings, error) {
	content, err := c.text(path, anyController, string(file))
	if err != nil && !file.Known() {
		// It may be one that can only be written.
		return nil, fs.ErrNotExist
	}
	return file.Unmet(wanted, content), err
}

// readFile returns want only if every level has it. A weight counts on the outer one alone.
func (c *Container) readFile(file cgroupfile.File, want string) (string, error) {
	for _, path := range c.paths {
		if unmet, err := c.unmet(path, file, Settings(file.Property(), want)); err != nil || len(unmet) > 0 {
			return unmet.String(), err
		}
	}
	return want, nil
}

// WriteFiles writes what the kernel lacks of the files among the values, behind the runtime's
// back. That is the lines after a value's first, and the scope that crun leaves to systemd.
func (c *Container) WriteFiles(values Values) error {
	var failures []error
	for property, value := range values.Select(IsFile) {
		file, _ := cgroupfile.Of(property)
		wanted := Settings(property, value)
		for _, path := range c.paths {
			unmet, err := c.unmet(path, file, wanted)
			if err == nil && len(unmet) > 0 {
				for setting := range unmet {
					unmet[setting] = wanted[setting]
				}
				err = c.write(path, string(file), unmet.String())
			}
			if !errors.Is(err, fs.ErrNotExist) {
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

func (c *Container) write(path, file, value string) error {
	out, err := os.OpenFile(filepath.Join(c.mounts[anyController], path, file), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	for line := range strings.Lines(value) {
		if _, writeErr := out.WriteString(line); writeErr != nil {
			err = errors.Join(err, fmt.Errorf("writing %q to %s: %w", strings.TrimSpace(line), file, errors.Unwrap(writeErr)))
		}
	}
	return errors.Join(err, out.Close())
}

// KeepOOMGroup returns a function that turns the cgroup's memory.oom.group on again, if it is on now.
// The kubelet sets that file, and systemd clears it whenever the unit is given any value.
func (c *Container) KeepOOMGroup() (restore func() error) {
	const file = "memory.oom.group"
	if value, _ := c.text(c.paths[0], anyController, file); value != on {
		return func() error { return nil }
	}
	return func() error { return c.write(c.paths[0], file, on) }
}

// Idle reports whether any level of the cgroup is in the idle class.
func (c *Container) Idle() bool {
	return c.unified && slices.ContainsFunc(c.paths, func(path string) bool {
		idle, _ := c.text(path, anyController, idleFile)
		return idle == on
	})
}

// SuspendIdle lets a runtime that will write a CPU weight make an update: neither the
// kernel nor the update has the idle class then. resume follows the update, and is told if it failed.
func (c *Container) SuspendIdle(update *runtimeapi.LinuxContainerResources) (resume func(failed bool) error, err error) {
	was, asked := c.Idle(), update.Unified[idleFile]
	setFile(update, idleFile, off)
	return func(failed bool) error {
		if was && (failed || asked != off) || asked == on && !failed {
			return c.WriteFiles(Values{idleProperty: on})
		}
		return nil
	}, c.WriteFiles(Values{idleProperty: off})
}

// MakesIdle reports whether an update puts a container in the idle class.
func MakesIdle(update *runtimeapi.LinuxContainerResources) bool {
	return update.GetUnified()[idleFile] == on
}

// LowerBurst makes way for an update whose quota is below the cgroup's present burst.
func (c *Container) LowerBurst(update *runtimeapi.LinuxContainerResources) error {
	if !c.unified || update.CpuQuota <= 0 {
		return nil
	}
	// A kernel without the file has no burst.
	if burst, _ := c.numbers(c.paths[len(c.paths)-1], anyController, 1, burstFile); len(burst) == 0 || burst[0] <= update.CpuQuota {
		return nil
	}
	if update.Unified[burstFile] == "" {
		setFile(update, burstFile, strconv.FormatInt(update.CpuQuota, 10))
	}
	return c.WriteFiles(Values{burstProperty: update.Unified[burstFile]})
}
