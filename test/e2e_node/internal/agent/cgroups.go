package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// systemCgroup holds, on cgroup v2, every process of a node that is not in a pod.
	systemCgroup = cgroupRoot + "/system"
)

// neededControllers are those without which a kubelet can't run on cgroup v2.
var neededControllers = []string{"cpu", "cpuset", "memory", "pids"}

// hierarchy is one line of /proc/self/cgroup.
type hierarchy struct {
	// controllers is such as "cpu,cpuacct" or "name=systemd", and empty for v2.
	controllers string
	own         string
}

func (h hierarchy) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(h.controllers, "name="))
}

// cgroupHierarchies lists the one v2 hierarchy, or else the mounted v1 ones.
func cgroupHierarchies() ([]hierarchy, error) {
	var root unix.Statfs_t
	if err := unix.Statfs(cgroupRoot, &root); err != nil {
		return nil, fmt.Errorf("%s: %w", cgroupRoot, err)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var hierarchies []hierarchy
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		h := hierarchy{controllers: fields[1], own: fields[2]}
		if (h.controllers == "") != (root.Type == unix.CGROUP2_SUPER_MAGIC) {
			continue
		}
		if _, err := os.Stat(h.mountPoint()); err == nil {
			hierarchies = append(hierarchies, h)
		}
	}
	return hierarchies, nil
}

// create makes a cgroup for a node, as close below the caller's as it can be.
func (h hierarchy) create(name string) (string, error) {
	parent := filepath.Join(h.mountPoint(), h.own)
	if h.controllers == "" {
		// A v2 cgroup that holds processes can't hand controllers down, except the root.
		for parent != cgroupRoot && !delegatesAll(parent) {
			parent = filepath.Dir(parent)
		}
		if err := delegate(parent, neededControllers); err != nil {
			return "", fmt.Errorf("no cgroup above %s can hand down %v: %w", h.own, neededControllers, err)
		}
	}
	dir := filepath.Join(parent, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	if slices.Contains(strings.Split(h.controllers, ","), "cpuset") {
		// A v1 cpuset starts empty, and takes no process until it is filled.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, file))
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, file), value, 0)
			}
			if err != nil {
				return "", errors.Join(err, os.Remove(dir))
			}
		}
	}
	return dir, nil
}

func delegatesAll(dir string) bool {
	enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	return !slices.ContainsFunc(neededControllers, func(controller string) bool {
		return !slices.Contains(strings.Fields(string(enabled)), controller)
	})
}

func delegate(dir string, controllers []string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+strings.Join(controllers, " +")), 0)
}

func join(dir string, pid int) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// removeCgroup removes a tree of cgroups whose processes have been killed.
func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	// A process leaves its cgroup a moment after it is reaped.
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
		}
	}
}

// mountCgroups mounts, inside a cgroup namespace, the hierarchies that the host has.
func mountCgroups(hierarchies []hierarchy) error {
	if len(hierarchies) == 1 && hierarchies[0].controllers == "" {
		return mountCgroupV2()
	}
	mounts := []mount{{"tmpfs", cgroupRoot, "mode=755"}}
	for _, h := range hierarchies {
		options := h.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		mounts = append(mounts, mount{"cgroup", h.mountPoint(), options})
	}
	if err := mountAll("/", mounts); err != nil {
		return err
	}
	for _, h := range hierarchies {
		if controllers := strings.Split(h.controllers, ","); len(controllers) > 1 {
			for _, controller := range controllers {
				if err := os.Symlink(h.controllers, filepath.Join(cgroupRoot, controller)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// mountCgroupV2 also moves the agent to a leaf, so that the node's top cgroup
// can hand its controllers down.
func mountCgroupV2() error {
	if err := mountAll("/", []mount{{"cgroup2", cgroupRoot, ""}}); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(systemCgroup, 0o755), join(systemCgroup, os.Getpid())); err != nil {
		return err
	}
	available, err := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers"))
	if err != nil {
		return err
	}
	return delegate(cgroupRoot, strings.Fields(string(available)))
}

// holdCPUQuota keeps a quota on an empty cgroup. The kernel rewrites its
// scheduler's code when the first quota is set and when the last one goes, which
// can hang QEMU 7.2's emulation if other CPUs are running that code.
func holdCPUQuota() error {
	return writeFile(filepath.Join(cgroupRoot, "quota-holder/cpu.max"), []byte("100000"))
}
