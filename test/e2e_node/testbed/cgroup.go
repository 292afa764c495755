package testbed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Unlimited stands for no quota or no limit.
const Unlimited = -1

// Limits are a cgroup's settings, in the same terms for v1 and v2.
type Limits struct {
	// CPUQuota and CPUPeriod are in microseconds.
	CPUQuota, CPUPeriod int64
	// CPUShares is set on v1, and CPUWeight on v2.
	CPUShares, CPUWeight int64
	// Memory and MemoryAndSwap are in bytes. The second means nothing where the
	// kernel does not account for swap.
	Memory, MemoryAndSwap int64
}

// Limits reads the container's own cgroup.
func (c *Container) Limits(ctx context.Context) (Limits, error) { return c.limits(ctx, ".") }

// PodLimits reads the cgroup of the container's pod.
func (c *Container) PodLimits(ctx context.Context) (Limits, error) { return c.limits(ctx, "..") }

// CgroupDir is the folder on the node that holds the container's files for a
// controller, such as "cpuset".
func (c *Container) CgroupDir(ctx context.Context, controller string) (string, error) {
	dir, _, err := c.cgroupDir(ctx, controller)
	return dir, err
}

func (c *Container) cgroupDir(ctx context.Context, controller string) (dir string, v2 bool, err error) {
	membership, err := c.Proc(ctx, "cgroup")
	if err != nil {
		return "", false, err
	}
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			return path.Join("/sys/fs/cgroup", controller, fields[2]), false, nil
		}
		if fields[1] == "" {
			dir = path.Join("/sys/fs/cgroup", fields[2])
		}
	}
	return dir, true, nil
}

func (c *Container) limits(ctx context.Context, relative string) (Limits, error) {
	cpu, v2, cpuErr := c.cgroupDir(ctx, "cpu")
	memory, _, memoryErr := c.cgroupDir(ctx, "memory")
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return Limits{}, err
	}
	var errs []error
	read := func(dir, file string, field int) int64 {
		data, err := c.node.ReadFile(ctx, path.Join(dir, relative, file))
		if err != nil {
			if isSwap := strings.Contains(file, "sw"); !isSwap || !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
			}
			return 0
		}
		text := strings.Fields(string(data))[field]
		value, err := strconv.ParseInt(text, 10, 64)
		// Cgroup v1 has no word for it, and gives the largest page-aligned number.
		if text == "max" || value > 1<<62 {
			return Unlimited
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", file, err))
		}
		return value
	}
	var l Limits
	if v2 {
		l.CPUQuota, l.CPUPeriod, l.CPUWeight = read(cpu, "cpu.max", 0), read(cpu, "cpu.max", 1), read(cpu, "cpu.weight", 0)
		l.Memory, l.MemoryAndSwap = read(memory, "memory.max", 0), Unlimited
		if swap := read(memory, "memory.swap.max", 0); swap != Unlimited && l.Memory != Unlimited {
			l.MemoryAndSwap = l.Memory + swap
		}
	} else {
		l.CPUQuota, l.CPUPeriod, l.CPUShares = read(cpu, "cpu.cfs_quota_us", 0), read(cpu, "cpu.cfs_period_us", 0), read(cpu, "cpu.shares", 0)
		l.Memory, l.MemoryAndSwap = read(memory, "memory.limit_in_bytes", 0), read(memory, "memory.memsw.limit_in_bytes", 0)
	}
	return l, errors.Join(errs...)
}
