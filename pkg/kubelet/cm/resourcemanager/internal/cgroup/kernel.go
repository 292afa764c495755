package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Mounts holds the mount point of each cgroup controller.
type Mounts map[string]string

// Container is a container's cgroup, as the kernel has it. The runtime only
// reports what it last wrote, which misses a change made behind its back.
type Container struct {
	mounts Mounts
	// paths holds, relative to a mount point, the cgroup and any below it that
	// the runtime made. The limits of each apply.
	paths   []string
	unified bool
}

// Find returns a container's cgroup, or nil if there is none directly below
// podDir, the pod's cpuset cgroup. A container in a virtual machine has none.
func (m Mounts) Find(podDir, containerID string) *Container {
	children, readErr := os.ReadDir(podDir)
	pod, relErr := filepath.Rel(m["cpuset"], podDir)
	if readErr != nil || relErr != nil {
		return nil
	}
	for _, child := range children {
		// CRI-O puts its monitor in a sibling that is named after the container too.
		if !strings.Contains(child.Name(), containerID) || strings.Contains(child.Name(), "conmon") {
			continue
		}
		c := &Container{mounts: m, paths: []string{filepath.Join(pod, child.Name())}, unified: exists(podDir, "cgroup.controllers")}
		// Under systemd, crun leaves the scope to systemd and uses this cgroup below it.
		if c.Unit() != "" && exists(podDir, child.Name(), "container") {
			c.paths = append(c.paths, filepath.Join(c.paths[0], "container"))
		}
		return c
	}
	return nil
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// Unit returns the systemd unit that the cgroup belongs to, or "" under the cgroupfs driver.
func (c *Container) Unit() string {
	if name := filepath.Base(c.paths[0]); strings.HasSuffix(name, ".scope") {
		return name
	}
	return ""
}

// Unified reports whether it is a cgroup v2.
func (c *Container) Unified() bool { return c.unified }

// Read returns the values that are in force for the properties of wanted. One that
// the kernel or systemd has only rounded is returned as it is wanted. One whose
// file does not exist, as without swap accounting, is left out.
func (c *Container) Read(wanted Values) (Values, error) {
	found := Values{}
	for property, want := range wanted {
		switch value, err := c.readLevels(property, want); {
		case err == nil:
			found[property] = value
		case !errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("reading %s from the kernel: %w", property, err)
		}
	}
	// Every update carries it along.
	if swap, err := c.text(c.paths[len(c.paths)-1], "memory", swapMaxFile); err == nil {
		found[swapMaxFile] = swap
	}
	return found, nil
}

func (c *Container) readLevels(property, want string) (found string, missing error) {
	if file, isFile := cgroupfile.Of(property); isFile {
		return c.readFile(file, want)
	}
	missing = fs.ErrNotExist
	for _, path := range c.paths {
		value, err := c.read(path, property, want)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return "", err
		// A level that sets no bound leaves it to the other, and a wrong bound stands.
		case isUnbounded(found) || found == want && !isUnbounded(value):
			found, missing = value, nil
		}
	}
	return found, missing
}

func isUnbounded(value string) bool { return value == "" || value == Unlimited }

func (c *Container) read(path, property, want string) (string, error) {
	switch property {
	case pluginapi.PropertyCpusetCpus:
		return c.text(path, "cpuset", cpusFile)
	case pluginapi.PropertyCpusetMems:
		return c.text(path, "cpuset", memsFile)
	}
	number, err := strconv.ParseInt(want, 10, 64)
	if err != nil {
		return "", err
	}
	switch property {
	case pluginapi.PropertyCPUQuota, pluginapi.PropertyCPUPeriod:
		number, err = c.readBandwidth(path, property, number)
	case pluginapi.PropertyCPUShares:
		number, err = c.readShares(path, number)
	case pluginapi.PropertyMemoryLimitInBytes, pluginapi.PropertyMemorySwapLimitInBytes:
		number, err = c.readMemory(path, property, number)
	default:
		err = fs.ErrNotExist
	}
	return strconv.FormatInt(number, 10), err
}

func (c *Container) readBandwidth(path, property string, want int64) (int64, error) {
	files := []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}
	if c.unified {
		files = []string{"cpu.max"}
	}
	numbers, err := c.numbers(path, "cpu", 2, files...)
	if err != nil {
		return 0, err
	}
	switch quota, period := numbers[0], numbers[1]; {
	// With no quota the period has no effect, and systemd resets it.
	case property == pluginapi.PropertyCPUPeriod && quota == unlimited:
		return want, nil
	case property == pluginapi.PropertyCPUPeriod:
		return period, nil
	// systemd is given the quota in whole percent, rounded up.
	case c.Unit() != "" && want != unlimited && quota > want && quota <= want+period/100:
		return want, nil
	default:
		return quota, nil
	}
}

func (c *Container) readShares(path string, want int64) (int64, error) {
	file := "cpu.shares"
	if c.unified {
		file = "cpu.weight"
	}
	// Only the outer cgroup competes with other containers, and an idle one has no weight.
	if path != c.paths[0] || c.Idle() {
		return 0, fs.ErrNotExist
	}
	numbers, err := c.numbers(path, "cpu", 1, file)
	if err != nil {
		return 0, err
	}
	if !c.unified {
		return numbers[0], nil
	}
	// Older runtimes map shares to a weight by a line, and newer ones by a curve.
	weight, log := numbers[0], math.Log2(float64(want))
	curve := math.Pow(10, (log*log+125*log)/612-7.0/34)
	if weight == 1+(want-2)*9999/262142 || math.Abs(float64(weight)-curve) <= 1 {
		return want, nil
	}
	// The shares that the line maps to this weight.
	return 2 + ((weight-1)*262142+9998)/9999, nil
}

func (c *Container) readMemory(path, property string, want int64) (int64, error) {
	var files []string
	switch withSwap := property == pluginapi.PropertyMemorySwapLimitInBytes; {
	case c.unified && withSwap && want == unlimited:
		files = []string{swapMaxFile}
	case c.unified && withSwap:
		files = []string{"memory.max", swapMaxFile}
	case c.unified:
		files = []string{"memory.max"}
	case withSwap:
		files = []string{"memory.memsw.limit_in_bytes"}
	default:
		files = []string{"memory.limit_in_bytes"}
	}
	numbers, err := c.numbers(path, "memory", len(files), files...)
	if err != nil {
		return 0, err
	}
	var sum int64
	for _, number := range numbers {
		if number == unlimited {
			return unlimited, nil
		}
		sum += number
	}
	// The kernel counts each file's limit in whole pages.
	if sum < want && want-sum < int64(len(files)*os.Getpagesize()) {
		return want, nil
	}
	return sum, nil
}

func (c *Container) text(path, controller, file string) (string, error) {
	mount, mounted := c.mounts[controller]
	if !mounted {
		return "", fs.ErrNotExist
	}
	data, err := os.ReadFile(filepath.Join(mount, path, file))
	return strings.TrimSpace(string(data)), err
}

// numbers returns the count numbers that the files hold between them.
func (c *Container) numbers(path, controller string, count int, files ...string) ([]int64, error) {
	var numbers []int64
	for _, file := range files {
		text, err := c.text(path, controller, file)
		if err != nil {
			return nil, err
		}
		for field := range strings.FieldsSeq(text) {
			number, err := strconv.ParseInt(field, 10, 64)
			if field == "max" || number >= noLimitFrom {
				number, err = unlimited, nil
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
			numbers = append(numbers, number)
		}
	}
	if len(numbers) != count {
		return nil, fmt.Errorf("%v hold %d numbers, not %d", files, len(numbers), count)
	}
	return numbers, nil
}
