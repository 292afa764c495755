// Package audit finds all that the kernel would let run on an exclusive CPU.
//
// The kubelet says which CPUs are exclusive, and the runtime names the containers. Both
// are asked before and after the kernel is read, so that a pod which comes or goes in
// the meantime is not taken for a fault.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

var (
	// ErrNotOnNode means that a clean report would prove nothing.
	ErrNotOnNode = errors.New("the node's containers cannot be seen from here")
	// ErrNoRuntime means that the containers cannot be named.
	ErrNoRuntime = errors.New("cannot reach the container runtime")
)

// Node is what an audit reads.
type Node struct {
	// Root is the folder that holds its proc and sys.
	Root    string
	Status  func(context.Context) (*api.GetStatusResponse, error)
	Runtime cri.RuntimeServiceClient
}

// Report is the result of an audit. Beyond Owners, each CPUs field holds the exclusive
// CPUs of others that its subject may run on.
type Report struct {
	ExclusiveCPUs string      `json:"exclusiveCPUs"`
	Owners        []Owner     `json:"owners"`
	Containers    []Container `json:"containers"`
	// PauseContainers are confined by nobody, and only sleep.
	PauseContainers []Container `json:"pauseContainers"`
	Processes       []Process   `json:"processes"`
	KernelThreads   []Process   `json:"kernelThreads"`
	IRQs            []IRQ       `json:"irqs"`
}

// Name identifies a container. A sandbox has no Container, and what the runtime does
// not know has only a PodUID.
type Name struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	PodUID    string `json:"podUID"`
	Container string `json:"container"`
}

// Owner is a container that has exclusive CPUs.
type Owner struct {
	Name
	CPUs    string `json:"cpus"`
	Running bool   `json:"running"`
}

// Container is one whose cpuset, or the affinity of one of whose threads, has exclusive CPUs.
type Container struct {
	Name
	ID   string `json:"id"`
	CPUs string `json:"cpus"`
}

// Process is one outside the containers.
type Process struct {
	PID    int    `json:"pid"`
	Name   string `json:"name"`
	Cgroup string `json:"cgroup"`
	CPUs   string `json:"cpus"`
}

// IRQ is an interrupt.
type IRQ struct {
	Number   int    `json:"number"`
	Handlers string `json:"handlers"`
	CPUs     string `json:"cpus"`
	// DeliveredTo is where it goes now, whether those CPUs are exclusive or not.
	DeliveredTo string `json:"deliveredTo"`
}

// reading is what the kubelet and the runtime say at one time.
type reading struct {
	owners     owners
	identities map[string]identity
}

func (n Node) read(ctx context.Context) (r reading, err error) {
	status, err := n.Status(ctx)
	if err != nil {
		return r, err
	}
	if r.owners, err = ownersOf(status); err != nil {
		return r, err
	}
	r.identities, err = identities(ctx, n.Runtime)
	return r, err
}

type audit struct {
	kernel        kernel
	before, after reading
	// owners had their CPUs in both readings, and exclusive is all of those.
	owners    owners
	exclusive cpuset.CPUSet
	report    Report
}

// Run audits a node.
func Run(ctx context.Context, node Node) (*Report, error) {
	a := &audit{kernel: kernel(node.Root), report: Report{
		Owners: []Owner{}, Containers: []Container{}, PauseContainers: []Container{}, Processes: []Process{}, KernelThreads: []Process{}, IRQs: []IRQ{},
	}}
	var err error
	if a.before, err = node.read(ctx); err != nil {
		return nil, err
	}
	containers, others, err := a.readProcesses()
	if err != nil {
		return nil, err
	}
	interrupts, err := a.kernel.interrupts()
	if err != nil {
		return nil, err
	}
	if a.after, err = node.read(ctx); err != nil {
		return nil, err
	}
	if err := a.checkVisible(containers); err != nil {
		return nil, err
	}
	a.owners = a.before.owners.keptUntil(a.after.owners)
	a.exclusive = a.owners.cpus(func(Name) bool { return true })
	a.addOwners()
	for _, id := range slices.Sorted(maps.Keys(containers)) {
		others = append(others, a.addContainer(id, containers[id])...)
	}
	a.addProcesses(others)
	a.addInterrupts(interrupts)
	for _, list := range [][]Container{a.report.Containers, a.report.PauseContainers} {
		slices.SortStableFunc(list, func(x, y Container) int {
			return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Pod, y.Pod), cmp.Compare(x.Container, y.Container))
		})
	}
	return &a.report, nil
}

// tenant is a container or a sandbox, as the kernel has it.
type tenant struct {
	podUID    string
	processes []process
	// reach is where its threads may run, or may move themselves to.
	reach cpuset.CPUSet
}

func (a *audit) readProcesses() (containers map[string]tenant, others []process, err error) {
	processes, err := a.kernel.processes()
	if err != nil {
		return nil, nil, err
	}
	containers = map[string]tenant{}
	cpusets := map[cgroup]cpuset.CPUSet{}
	for _, p := range processes {
		podUID, id, found := containerOf(p.cgroup)
		if !found {
			others = append(others, p)
			continue
		}
		if _, read := cpusets[p.cgroup]; !read {
			if cpusets[p.cgroup], err = a.kernel.cpuset(p.cgroup); err != nil {
				return nil, nil, err
			}
		}
		t := containers[id]
		containers[id] = tenant{podUID, append(t.processes, p), t.reach.Union(p.affinity, cpusets[p.cgroup])}
	}
	return containers, others, nil
}

// checkVisible keeps an audit from passing in a PID namespace of its own.
func (a *audit) checkVisible(containers map[string]tenant) error {
	running := 0
	for id, before := range a.before.identities {
		if _, seen := containers[id]; seen {
			return nil
		}
		if before.running && !before.sandbox && a.after.identities[id].running {
			running++
		}
	}
	if running > 0 {
		return fmt.Errorf("%w: the runtime runs %d, and no process is in any of them", ErrNotOnNode, running)
	}
	return nil
}

func (a *audit) addOwners() {
	a.report.ExclusiveCPUs = a.exclusive.String()
	for _, o := range a.owners {
		running := false
		for _, known := range a.before.identities {
			running = running || known.running && known.isSame(o.Name)
		}
		a.report.Owners = append(a.report.Owners, Owner{o.Name, o.cpus.String(), running})
	}
}

// addContainer returns the processes that are the runtime's own, and so count as the host's.
func (a *audit) addContainer(id string, t tenant) []process {
	who, known := a.before.identities[id]
	if _, knownSince := a.after.identities[id]; who.starting || !known && knownSince {
		return t.processes
	}
	if !known {
		who.PodUID = t.podUID
	}
	cpus := t.reach.Intersection(a.owners.closedTo(who.Name, a.before.owners, a.after.owners))
	switch found := (Container{who.Name, id, cpus.String()}); {
	case cpus.IsEmpty():
	// A sandbox with more threads is a virtual machine or the like, and runs the pod's work.
	case who.sandbox && len(t.processes) == 1 && t.processes[0].threads == 1:
		a.report.PauseContainers = append(a.report.PauseContainers, found)
	default:
		a.report.Containers = append(a.report.Containers, found)
	}
	return nil
}

func (a *audit) addProcesses(processes []process) {
	slices.SortFunc(processes, func(x, y process) int { return cmp.Compare(x.pid, y.pid) })
	for _, p := range processes {
		cpus := p.affinity.Intersection(a.exclusive)
		switch found := (Process{p.pid, p.name, p.cgroup.path, cpus.String()}); {
		case cpus.IsEmpty():
		case p.kernelThread:
			a.report.KernelThreads = append(a.report.KernelThreads, found)
		default:
			a.report.Processes = append(a.report.Processes, found)
		}
	}
}

func (a *audit) addInterrupts(interrupts []interrupt) {
	for _, q := range interrupts {
		if cpus := q.affinity.Union(q.effective).Intersection(a.exclusive); !cpus.IsEmpty() {
			a.report.IRQs = append(a.report.IRQs, IRQ{q.number, q.handlers, cpus.String(), q.effective.String()})
		}
	}
}
