// Package cgroupfiles takes containers through the life of their cgroup v2 files. The
// node specs do that under the cgroupfs driver, and the cluster's under systemd with each runtime.
package cgroupfiles

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Files holds values or contents by the file's name. The lines of a content are sorted.
type Files map[string]string

// Entries returns the entries that set the files.
func (f Files) Entries() map[string]*api.ResourceAllocationInfo {
	entries := map[string]*api.ResourceAllocationInfo{}
	for file, value := range f {
		entries["example.com/"+file] = &api.ResourceAllocationInfo{OciPropertyName: "Unified/" + file, AllocationResult: value}
	}
	return entries
}

// Read returns the content of some files in a folder of the node.
func Read(ctx context.Context, n *framework.Node, dir string, names ...string) (Files, error) {
	out, err := n.Run(ctx, "sh", "-c", "cd "+dir+" && grep -H '' "+strings.Join(names, " "))
	return parse(out), err
}

func parse(grepped string) Files {
	files := Files{}
	for _, line := range slices.Sorted(strings.Lines(grepped)) {
		name, content, _ := strings.Cut(strings.TrimSpace(line), ":")
		files[name] = strings.TrimSpace(files[name] + "\n" + content)
	}
	return files
}

// group is a plugin, with a pod for each runtime.
type group struct {
	resource string
	plugin   *framework.Plugin
	pods     []*v1.Pod
	// printed is what the kernel should have.
	printed Files
}

// Scenario is two groups of pods, of which one starts in the idle class.
type Scenario struct {
	n            *framework.Node
	normal, idle *group
	// disks holds two device numbers, in order.
	disks []string
}

// Start runs the pods, and checks what their first commands saw. "" is the default runtime.
func Start(ctx context.Context, n *framework.Node, runtimes ...string) *Scenario {
	ginkgo.GinkgoHelper()
	s := &Scenario{n: n, normal: &group{resource: "example.com/normal"}, idle: &group{resource: "example.com/idle"}}
	for _, serial := range []string{testbed.SpareDiskA, testbed.SpareDiskB} {
		s.disks = append(s.disks, framework.Must(n.Disk(ctx, serial)).Number)
	}
	slices.Sort(s.disks)
	for g, idle := range map[*group]string{s.normal: "0", s.idle: "1"} {
		// The kernel prints most of these in another way.
		values := Files{
			"cpu.idle": idle, "cpu.max.burst": "40000", "memory.high": "100000001", "memory.low": "10M", "pids.max": "77",
			"io.weight": "300", "io.max": s.disks[1] + " wiops=500 rbps=max\n" + s.disks[0] + " wbps=1000000",
		}
		g.printed = Files{
			"cpu.idle": idle, "cpu.max.burst": "40000", "memory.high": "99999744", "memory.low": "10485760", "pids.max": "77",
			"io.weight": "default 300", "io.max": s.disks[0] + " rbps=max wbps=1000000 riops=max wiops=max\n" + s.disks[1] + " rbps=max wbps=max riops=max wiops=500",
		}
		g.plugin = n.NewPlugin(ctx, scripted.Script{Resource: g.resource, NoHints: true, Push: true, Entries: values.Entries()})
		g.plugin.Launch(ctx)
		ginkgo.DeferCleanup(func(ctx context.Context) error {
			n.DeletePods(ctx, g.pods...)
			gomega.Eventually(ctx, g.plugin.Holders).Should(gomega.BeEmpty())
			return g.plugin.Process.Stop(ctx)
		})
	}
	for _, g := range s.groups() {
		gomega.Eventually(ctx, n.Allocatable(g.resource)).ShouldNot(gomega.BeZero())
		for _, runtime := range runtimes {
			pod := framework.Pod(strings.Trim(path.Base(g.resource)+"-"+runtime, "-"), "cpu=500m", "memory=128Mi", g.resource+"=1")
			script := &pod.Spec.Containers[0].Command[2]
			*script = "cd /sys/fs/cgroup; grep -H '' " + strings.Join(g.names(), " ") + " >/born.new; mv /born.new /born; " + *script
			if runtime != "" {
				pod.Spec.RuntimeClassName = &runtime
			}
			g.pods = append(g.pods, n.CreatePod(ctx, pod))
		}
	}
	for _, g := range s.groups() {
		for _, pod := range g.pods {
			container := n.RunningContainer(ctx, n.WaitRunning(ctx, pod), framework.Main)
			gomega.Eventually(ctx, container.ReadFile).WithArguments("/born").ShouldNot(gomega.BeEmpty())
			born, want := parse(framework.Must(container.ReadFile(ctx, "/born"))), maps.Clone(g.printed)
			// Only a value's first line is promised so early.
			born["io.max"], _, _ = strings.Cut(born["io.max"], "\n")
			want["io.max"], _, _ = strings.Cut(want["io.max"], "\n")
			gomega.Expect(born).To(gomega.Equal(want), "the first command of %s", pod.Name)
		}
	}
	gomega.Eventually(ctx, s.InForce).Should(gomega.Succeed())
	return s
}

func (s *Scenario) groups() []*group { return []*group{s.normal, s.idle} }

// Pods returns all of the pods.
func (s *Scenario) Pods() []*v1.Pod { return slices.Concat(s.normal.pods, s.idle.pods) }

// Printed returns what the kernel should have for one of them.
func (s *Scenario) Printed(pod *v1.Pod) Files {
	if slices.Contains(s.idle.pods, pod) {
		return s.idle.printed
	}
	return s.normal.printed
}

func (g *group) names() []string { return slices.Sorted(maps.Keys(g.printed)) }

// levels returns the folder of a pod's container, after that of the scope if crun has put it below one.
func (s *Scenario) levels(ctx context.Context, pod *v1.Pod) ([]string, error) {
	container, err := s.n.Container(ctx, pod.UID, framework.Main)
	if err != nil {
		return nil, err
	}
	dir, err := container.CgroupDir(ctx, "cpu")
	if path.Base(dir) == "container" {
		return []string{path.Dir(dir), dir}, err
	}
	return []string{dir}, err
}

// InForce checks that the kernel has the plugins' values.
func (s *Scenario) InForce(assert gomega.Gomega, ctx context.Context) { //nolint:revive // Gomega wants this order.
	for _, g := range s.groups() {
		for _, pod := range g.pods {
			levels, err := s.levels(ctx, pod)
			assert.Expect(err).NotTo(gomega.HaveOccurred())
			for _, dir := range levels {
				assert.Expect(Read(ctx, s.n, dir, g.names()...)).To(gomega.Equal(g.printed), "%s in %s", pod.Name, dir)
			}
		}
	}
}

// push has both plugins report these values and leave out all others.
func (s *Scenario) push(ctx context.Context, values, printed Files) {
	ginkgo.GinkgoHelper()
	for _, g := range s.groups() {
		g.plugin.Change(ctx, func(script *scripted.Script) { script.Entries = values.Entries() })
		g.plugin.Push(ctx)
		maps.Copy(g.printed, printed)
	}
	gomega.Eventually(ctx, s.InForce).Should(gomega.Succeed())
}

// Change puts every container in the idle class, and changes other files before and after that.
func (s *Scenario) Change(ctx context.Context) {
	ginkgo.GinkgoHelper()
	s.push(ctx, Files{"cpu.idle": "1", "memory.high": "110M", "io.weight": "default 50"}, Files{"cpu.idle": "1", "memory.high": "115343360", "io.weight": "default 50"})
	s.push(ctx, Files{"pids.max": "88", "io.max": s.disks[0] + " wbps=max\n" + s.disks[1] + " wiops=600"},
		Files{"pids.max": "88", "io.max": s.disks[1] + " rbps=max wbps=max riops=max wiops=600"})
}

// Resize gives the containers a quota below their burst, and more memory.
func (s *Scenario) Resize(ctx context.Context) {
	ginkgo.GinkgoHelper()
	for _, g := range s.groups() {
		for _, pod := range g.pods {
			s.n.Resize(ctx, pod, "cpu=300m", "memory=192Mi")
		}
		g.printed["cpu.max.burst"], g.printed["cpu.max"], g.printed["memory.max"] = "30000", "30000 100000", fmt.Sprint(192<<20)
	}
	gomega.Eventually(ctx, s.InForce).Should(gomega.Succeed())
	for _, pod := range s.Pods() {
		gomega.Eventually(ctx, func() string {
			resources := framework.Must(s.n.GetPod(ctx, pod)).Status.ContainerStatuses[0].Resources
			return fmt.Sprint(resources.Requests.Cpu(), resources.Limits.Memory())
		}).Should(gomega.Equal("300m 192Mi"), pod.Name)
	}
}

// Wake takes the containers out of the idle class. They must have the weight of their request of 300m again.
func (s *Scenario) Wake(ctx context.Context) {
	ginkgo.GinkgoHelper()
	s.push(ctx, Files{"cpu.idle": "0"}, Files{"cpu.idle": "0"})
	for _, pod := range s.Pods() {
		// Runtimes have two formulas.
		gomega.Eventually(ctx, func() (Files, error) {
			return Read(ctx, s.n, framework.Must(s.levels(ctx, pod))[0], "cpu.weight")
		}).Should(gomega.HaveKeyWithValue("cpu.weight", gomega.BeElementOf("12", "39", "40")), pod.Name)
	}
}

// Drift overwrites two files of half of the containers, and waits for their repair. No other file may count as drift.
func (s *Scenario) Drift(ctx context.Context) {
	ginkgo.GinkgoHelper()
	for _, pod := range s.normal.pods {
		dir := framework.Must(s.levels(ctx, pod))[0]
		framework.Must(s.n.Run(ctx, "sh", "-c", fmt.Sprintf("cd %s && echo 999 >pids.max && echo %s wiops=max >io.max", dir, s.disks[1])))
	}
	gomega.Eventually(ctx, s.InForce).Should(gomega.Succeed())
	for _, pod := range s.normal.pods {
		gomega.Eventually(ctx, s.n.PodEvents(pod, "ResourceRepaired")).Should(gomega.ConsistOf(
			gomega.MatchRegexp(`to map\[(Unified/io.max:\S+ wiops=max )?Unified/pids.max:999\]`)))
	}
	for _, pod := range s.idle.pods {
		gomega.Expect(s.n.PodEvents(pod, "ResourceRepaired")(ctx)).To(gomega.BeEmpty())
	}
	for _, pod := range s.Pods() {
		gomega.Expect(s.n.PodEvents(pod, "ResourceUpdateFailed")(ctx)).To(gomega.BeEmpty())
	}
}
