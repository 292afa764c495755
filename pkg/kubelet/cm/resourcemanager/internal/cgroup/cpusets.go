package cgroup

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
)

const (
	cpusFile = "cpuset.cpus"
	memsFile = "cpuset.mems"
)

// CPUs returns the CPUs that the cgroup is limited to, which are none if it has no limit of its own.
func (c *Container) CPUs() (cpumask.Set, error) { return c.list(cpusFile) }

// Mems is CPUs for the memory nodes.
func (c *Container) Mems() (cpumask.Set, error) { return c.list(memsFile) }

func (c *Container) list(file string) (limit cpumask.Set, err error) {
	for _, path := range c.paths {
		text, err := c.text(path, "cpuset", file)
		if err != nil {
			return limit, err
		}
		list := cpumask.Parse(text)
		// The kernel ignores a list that shares nothing with the one above it.
		if limit.IsEmpty() {
			limit = list
		} else if both := limit.Intersection(list); !both.IsEmpty() {
			limit = both
		}
	}
	return limit, nil
}

// SetCPUs moves the container's processes at once, behind the runtime's back.
func (c *Container) SetCPUs(cpus cpumask.Set) error {
	outer := c.paths[0]
	if len(c.paths) == 1 {
		return c.writeCPUs(outer, cpus)
	}
	// On cgroup v1, the inner cgroup's CPUs must be among the outer one's at every step.
	now, err := c.CPUs()
	if err != nil {
		return err
	}
	return errors.Join(c.writeCPUs(outer, now.Union(cpus)), c.writeCPUs(c.paths[1], cpus), c.writeCPUs(outer, cpus))
}

func (c *Container) writeCPUs(path string, cpus cpumask.Set) error {
	return os.WriteFile(filepath.Join(c.mounts["cpuset"], path, cpusFile), []byte(cpus.String()), 0)
}
