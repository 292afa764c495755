package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/utils/cpuset"
)

// kernelThreadFlag is PF_KTHREAD, among the flags of a stat file.
const kernelThreadFlag = 0x200000

// kernel is the folder that holds the node's proc and sys.
type kernel string

type process struct {
	pid          int
	name         string
	kernelThread bool
	threads      int
	// affinity has each CPU that any of its threads has.
	affinity cpuset.CPUSet
	cgroup   cgroup
}

// cgroup is a place in the hierarchy that has the cpuset controller.
type cgroup struct {
	path    string
	unified bool
}

type interrupt struct {
	number   int
	handlers string
	// effective is where it is delivered now. After a change of affinity, that can lag until it next fires.
	affinity, effective cpuset.CPUSet
}

// isGone reports whether a read failed because its subject has just ended.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.ENODEV)
}

// numbered lists, in order, the entries of a folder whose names are numbers.
func numbered(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func readCPUs(file string) (cpuset.CPUSet, error) {
	list, err := os.ReadFile(file)
	if err != nil {
		return cpuset.New(), err
	}
	cpus, err := cpuset.Parse(string(bytes.TrimSpace(list)))
	if err != nil {
		return cpus, fmt.Errorf("%s: %w", file, err)
	}
	return cpus, nil
}

// processes lists those that have a live thread.
func (k kernel) processes() ([]process, error) {
	pids, err := numbered(filepath.Join(string(k), "proc"))
	if err != nil {
		return nil, err
	}
	var processes []process
	for _, pid := range pids {
		switch p, err := k.process(pid); {
		case isGone(err):
		case err != nil:
			return nil, fmt.Errorf("read process %d: %w", pid, err)
		case p.threads > 0:
			processes = append(processes, p)
		}
	}
	return processes, nil
}

func (k kernel) process(pid int) (process, error) {
	p, dir := process{pid: pid}, filepath.Join(string(k), "proc", strconv.Itoa(pid))
	stat, err := os.ReadFile(filepath.Join(dir, "stat"))
	if err != nil {
		return p, err
	}
	if p.name, p.kernelThread, err = parseStat(string(stat)); err != nil {
		return p, err
	}
	threads, err := numbered(filepath.Join(dir, "task"))
	if err != nil {
		return p, err
	}
	for _, id := range threads {
		thread := filepath.Join(dir, "task", strconv.Itoa(id))
		affinity, err := readAffinity(thread)
		// A first thread that has ended no longer shows its cgroup.
		if err == nil && p.threads == 0 {
			p.cgroup, err = readCgroup(thread)
		}
		if isGone(err) {
			continue
		}
		if err != nil {
			return p, err
		}
		p.threads++
		p.affinity = p.affinity.Union(affinity)
	}
	return p, nil
}

// parseStat allows for a name that has brackets, spaces or line breaks in it.
func parseStat(stat string) (name string, kernelThread bool, err error) {
	const flagsField = 6
	start, end := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if start < 0 || end < start || len(fields) <= flagsField {
		return "", false, fmt.Errorf("unexpected stat %.100q", stat)
	}
	flags, err := strconv.ParseUint(fields[flagsField], 10, 64)
	return stat[start+1 : end], flags&kernelThreadFlag != 0, err
}

// readAffinity takes a zombie for gone: it never runs again, and no cpuset moves it.
func readAffinity(thread string) (cpuset.CPUSet, error) {
	status, err := os.ReadFile(filepath.Join(thread, "status"))
	if err != nil {
		return cpuset.New(), err
	}
	for line := range strings.Lines(string(status)) {
		key, value, _ := strings.Cut(line, ":")
		switch value = strings.TrimSpace(value); {
		case key == "State" && (strings.HasPrefix(value, "Z") || strings.HasPrefix(value, "X")):
			return cpuset.New(), syscall.ESRCH
		case key == "Cpus_allowed_list":
			return cpuset.Parse(value)
		}
	}
	return cpuset.New(), errors.New("its status has no Cpus_allowed_list")
}

func readCgroup(thread string) (cgroup, error) {
	membership, err := os.ReadFile(filepath.Join(thread, "cgroup"))
	found := cgroup{path: "/", unified: true}
	for line := range strings.Lines(string(membership)) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "cpuset"):
			return cgroup{path: fields[2]}, nil
		case fields[1] == "":
			found.path = fields[2]
		}
	}
	return found, err
}

// cpuset returns the CPUs that a cgroup's processes can give themselves. It is empty
// for a cgroup that has just been removed.
func (k kernel) cpuset(c cgroup) (cpuset.CPUSet, error) {
	if strings.HasPrefix(c.path, "/..") {
		return cpuset.New(), fmt.Errorf("%w: cgroup %s is outside this cgroup namespace", ErrNotOnNode, c.path)
	}
	mount, file := filepath.Join(string(k), "sys/fs/cgroup"), "cpuset.cpus.effective"
	if !c.unified {
		mount, file = filepath.Join(mount, "cpuset"), "cpuset.effective_cpus"
	}
	if _, err := os.Stat(filepath.Join(mount, file)); err != nil {
		return cpuset.New(), fmt.Errorf("find the cpuset controller: %w", err)
	}
	// On v2, a cgroup for which the controller is not enabled has its parent's CPUs.
	for dir := path.Join("/", c.path); ; dir = path.Dir(dir) {
		cpus, err := readCPUs(filepath.Join(mount, dir, file))
		if !isGone(err) || dir == "/" {
			return cpus, err
		}
		if !c.unified || !inheritsCpuset(filepath.Join(mount, dir)) {
			return cpuset.New(), nil
		}
	}
}

// inheritsCpuset tells a cgroup that lacks the controller from one that is being removed.
func inheritsCpuset(dir string) bool {
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	return err == nil && !slices.Contains(strings.Fields(string(controllers)), "cpuset")
}

// interrupts lists those that a driver has asked for.
func (k kernel) interrupts() ([]interrupt, error) {
	numbers, err := numbered(filepath.Join(string(k), "proc/irq"))
	if err != nil {
		return nil, err
	}
	var interrupts []interrupt
	for _, number := range numbers {
		handlers, err := os.ReadFile(filepath.Join(string(k), "sys/kernel/irq", strconv.Itoa(number), "actions"))
		q := interrupt{number: number, handlers: string(bytes.TrimSpace(handlers))}
		if err == nil && q.handlers == "" {
			continue
		}
		dir := filepath.Join(string(k), "proc/irq", strconv.Itoa(number))
		if q.affinity, err = readCPUs(filepath.Join(dir, "smp_affinity_list")); err == nil {
			// Not every architecture has this file.
			q.effective, err = readCPUs(filepath.Join(dir, "effective_affinity_list"))
			interrupts = append(interrupts, q)
		}
		if err != nil && !isGone(err) {
			return nil, err
		}
	}
	return interrupts, nil
}
