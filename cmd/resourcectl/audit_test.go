package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/resourcectl/internal/audit"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// layout is one cgroup version and driver.
type layout struct{ unified, systemd bool }

// auditedNode is a made-up kernel, runtime and kubelet. CPUs 2 and 3 are exclusive to a/db/main.
type auditedNode struct {
	cri.UnimplementedRuntimeServiceServer
	layout

	t          *testing.T
	root       string
	manager    *fakeManager
	sandboxes  []*cri.PodSandbox
	containers []*cri.Container
	pids       int
	// meanwhile runs once, after the first reading of the kubelet and the runtime.
	meanwhile func()
}

func newAuditedNode(t *testing.T, l layout) *auditedNode {
	n := &auditedNode{t: t, layout: l, manager: &fakeManager{status: &api.GetStatusResponse{}}}
	n.root = serve(t, n.manager)
	n.write("proc/irq/default_smp_affinity", "f")
	n.setCpuset("/", "0-3")
	n.own("db", "main", "2-3")
	n.container("db", "main", "2-3", "2-3")

	socket := filepath.Join(n.root, runtimeSockets[1])
	require.NoError(t, os.MkdirAll(filepath.Dir(socket), 0o700))
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, n)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return n
}

func (n *auditedNode) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{Items: n.sandboxes}, nil
}

func (n *auditedNode) ListContainers(context.Context, *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	reply := &cri.ListContainersResponse{Containers: n.containers}
	if n.meanwhile != nil {
		n.meanwhile()
		n.meanwhile = nil
	}
	return reply, nil
}

func (n *auditedNode) write(path, text string) {
	path = filepath.Join(n.root, path)
	require.NoError(n.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(n.t, os.WriteFile(path, []byte(text+"\n"), 0o600))
}

func (n *auditedNode) setCpuset(cgroup, cpus string) {
	if n.unified {
		n.write("sys/fs/cgroup"+cgroup+"/cpuset.cpus.effective", cpus)
	} else {
		n.write("sys/fs/cgroup/cpuset"+cgroup+"/cpuset.effective_cpus", cpus)
	}
}

// process adds one with a thread for each affinity, and returns its folder.
func (n *auditedNode) process(name, cgroup string, flags int, affinities ...string) string {
	n.pids++
	dir := fmt.Sprint("proc/", n.pids)
	n.write(dir+"/stat", fmt.Sprintf("%d (%s) S 1 1 1 0 -1 %d 0 0", n.pids, name, flags))
	membership := "0::" + cgroup
	if !n.unified {
		membership = "4:memory:/other\n3:cpuset:" + cgroup + "\n0::/"
	}
	for i, affinity := range affinities {
		n.write(fmt.Sprint(dir, "/task/", i, "/status"), "Name:\tx\nState:\tS (sleeping)\nCpus_allowed_list:\t"+affinity)
		n.write(fmt.Sprint(dir, "/task/", i, "/cgroup"), membership)
	}
	return dir
}

func uidOf(pod string) string { return fmt.Sprintf("%08x-0000-0000-0000-000000000000", pod) }

func idOf(pod, container string) string {
	return (fmt.Sprintf("%x", pod+container) + strings.Repeat("0", 64))[:64]
}

func (n *auditedNode) cgroupOf(pod, container string) string {
	if n.systemd {
		return fmt.Sprintf("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod%s.slice/cri-containerd-%s.scope",
			strings.ReplaceAll(uidOf(pod), "-", "_"), idOf(pod, container))
	}
	return "/kubepods/pod" + uidOf(pod) + "/" + idOf(pod, container)
}

// container adds a running one, or a sandbox if it has no name.
func (n *auditedNode) container(pod, name, cpuset string, affinities ...string) {
	labels := map[string]string{
		kubelettypes.KubernetesPodNamespaceLabel: "a", kubelettypes.KubernetesPodNameLabel: pod, kubelettypes.KubernetesPodUIDLabel: uidOf(pod),
	}
	if name == "" {
		n.sandboxes = append(n.sandboxes, &cri.PodSandbox{Id: idOf(pod, name), Labels: labels})
	} else {
		n.containers = append(n.containers, &cri.Container{
			Id: idOf(pod, name), Labels: labels, Metadata: &cri.ContainerMetadata{Name: name}, State: cri.ContainerState_CONTAINER_RUNNING,
		})
	}
	n.setCpuset(n.cgroupOf(pod, name), cpuset)
	n.process("pause", n.cgroupOf(pod, name), 0, affinities...)
}

func (n *auditedNode) own(pod, container, cpus string) {
	n.manager.status.Pods = append(n.manager.status.Pods, &api.PodStatus{
		Namespace: "a", Name: pod, Uid: uidOf(pod), Containers: []*api.ContainerStatus{{Name: container, ExclusiveCpus: cpus}},
	})
}

func (n *auditedNode) audit(args ...string) (string, int) {
	return resourcectl(n.t, n.root, append([]string{"audit", "--host-root", n.root}, args...)...)
}

func (n *auditedNode) report() (report audit.Report, exit int) {
	output, exit := n.audit("-o", "json")
	require.NoError(n.t, json.NewDecoder(strings.NewReader(output)).Decode(&report), output)
	return report, exit
}

func TestAuditFailsOnlyForContainersOnOthersCPUs(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*auditedNode)
		want    []string
	}{
		"a shared container that has left": {arrange: func(n *auditedNode) { n.container("web", "main", "0-1", "0-1") }},
		"one that has not":                 {func(n *auditedNode) { n.container("web", "main", "0-2", "0-2") }, []string{"a/web/main 2"}},
		"one that only keeps itself off":   {func(n *auditedNode) { n.container("web", "main", "0-3", "0") }, []string{"a/web/main 2-3"}},
		"one thread that is left behind":   {func(n *auditedNode) { n.container("web", "main", "0-1", "0-1", "3") }, []string{"a/web/main 3"}},
		"a sidecar that lists the CPU": {arrange: func(n *auditedNode) {
			n.own("db", "side", "2-3")
			n.container("db", "side", "2-3", "2-3")
		}},
		"a sidecar that does not": {func(n *auditedNode) { n.container("db", "side", "0-2", "0-2") }, []string{"a/db/side 2"}},
		"two pods that are given one CPU": {func(n *auditedNode) {
			n.own("web", "main", "3")
			n.container("web", "main", "3", "3")
		}, []string{"a/db/main 3", "a/web/main 3"}},
		"a cgroup inside a container": {func(n *auditedNode) {
			n.container("web", "main", "0-1", "0-1")
			n.process("inner", n.cgroupOf("web", "main")+"/container", 0, "2")
		}, []string{"a/web/main 2"}},
		"a container that the runtime has lost": {func(n *auditedNode) { n.process("x", n.cgroupOf("web", "main"), 0, "0-3") }, []string{uidOf("web") + " 2-3"}},
		"a pause container":                     {arrange: func(n *auditedNode) { n.container("web", "", "0-3", "0-3") }},
		"a sandbox that is a virtual machine":   {func(n *auditedNode) { n.container("web", "", "0-3", "0-3", "0-3") }, []string{"a/web 2-3"}},
		"CRI-O's monitor": {arrange: func(n *auditedNode) {
			n.process("conmon", filepath.Dir(n.cgroupOf("web", "main"))+"/crio-conmon-"+idOf("web", "main"), 0, "0-3")
		}},
		"a zombie": {arrange: func(n *auditedNode) {
			n.write(n.process("x", n.cgroupOf("web", "main"), 0, "0-3")+"/task/0/status", "State:\tZ (zombie)\nCpus_allowed_list:\t0-3")
		}},
		"the runtime's helper, before the start": {arrange: func(n *auditedNode) {
			n.container("web", "main", "0-3", "0-3")
			n.containers[1].State = cri.ContainerState_CONTAINER_CREATED
		}},
		"a CPU that is released during the audit": {arrange: func(n *auditedNode) {
			n.meanwhile = func() {
				n.manager.status.Pods = nil
				n.container("web", "main", "0-3", "0-3")
			}
			n.container("batch", "main", "0-3", "0-3")
		}},
	} {
		for _, l := range []layout{{false, false}, {false, true}, {true, false}, {true, true}} {
			t.Run(fmt.Sprintf("%s %+v", name, l), func(t *testing.T) {
				n := newAuditedNode(t, l)
				test.arrange(n)
				report, exit := n.report()
				var got []string
				for _, c := range report.Containers {
					got = append(got, containerLabel(c.Name)+" "+c.CPUs)
				}
				require.Equal(t, test.want, got)
				require.Equal(t, min(1, len(test.want)), exit)
			})
		}
	}
}

func TestAuditFindsTheCpusetAboveACgroupWithoutOne(t *testing.T) {
	n := newAuditedNode(t, layout{unified: true})
	cgroup := n.cgroupOf("web", "main")
	n.process("x", cgroup, 0, "0")
	n.write("sys/fs/cgroup"+cgroup+"/cgroup.controllers", "cpu memory")
	n.setCpuset(filepath.Dir(cgroup), "0-2")
	report, _ := n.report()
	require.Len(t, report.Containers, 1)
	require.Equal(t, "2", report.Containers[0].CPUs)
}

func TestAuditListsTheHost(t *testing.T) {
	n := newAuditedNode(t, layout{true, true})
	n.container("db", "", "0-3", "0-3")
	n.container("web", "", "0-3", "0-3")
	n.process("sshd", "/system.slice/ssh.service", 0, "0-1", "0-2")
	n.process("cron", "/system.slice/cron.service", 0, "0-1")
	n.process("ksoftirqd/3", "/", 0x4208040, "3")
	for irq, files := range map[string][3]string{"9": {"acpi", "0", "0"}, "10": {"", "0-3", ""}, "24": {"eth0", "0-3", "1"}, "25": {"nvme0q1", "0", "3"}} {
		n.write("sys/kernel/irq/"+irq+"/actions", files[0])
		n.write("proc/irq/"+irq+"/smp_affinity_list", files[1])
		n.write("proc/irq/"+irq+"/effective_affinity_list", files[2])
	}
	output, exit := n.audit()
	require.Zero(t, exit)
	expectText(t, output, `
KIND           NAME          EXCLUSIVE-CPUS   DETAIL
Owner          a/db/main     2-3              running
Pause          a/web         2-3              id 7765620000000
Process        sshd          2                pid 4 in /system.slice/ssh.service
KernelThread   ksoftirqd/3   3                pid 6
IRQ            eth0          2-3              irq 24, now on 1
IRQ            nvme0q1       3                irq 25, now on 3

Others that may run on CPUs 2-3: containers 0, pause containers 1, processes 1, kernel threads 1, IRQs 2.
`)

	n.manager.status.Pods = nil
	output, _ = n.audit()
	expectText(t, output, "No CPU is exclusive.\n")
}

func TestAuditTreatsNamesAsText(t *testing.T) {
	n := newAuditedNode(t, layout{})
	name := hostile + ") R 1 1 1 0 -1 2097152 ("
	n.process(name, "/a:b", 0, "0-3")
	n.process("\xff\x9b", "/", 0, "0-3")
	report, _ := n.report()
	require.Len(t, report.Processes, 2)
	require.Equal(t, audit.Process{PID: 2, Name: name, Cgroup: "/a:b", CPUs: "2-3"}, report.Processes[0])
	for _, format := range formats {
		_, exit := n.audit("-o", format)
		require.Zero(t, exit)
	}
}

func TestAuditDoesNotPassWhatItCannotSee(t *testing.T) {
	expectFailure := func(want string, arrange func(*auditedNode), args ...string) {
		n := newAuditedNode(t, layout{unified: true})
		arrange(n)
		output, exit := n.audit(args...)
		require.Contains(t, output, want)
		require.Equal(t, 1, exit)
	}
	remove := func(path string) func(*auditedNode) {
		return func(n *auditedNode) { require.NoError(t, os.RemoveAll(filepath.Join(n.root, path))) }
	}
	expectFailure("not in a pod", remove("proc/1"))
	expectFailure("cpuset controller", remove("sys"))
	expectFailure("--runtime-endpoint", remove("run"))
	expectFailure("outside this cgroup namespace", func(n *auditedNode) { n.process("x", "/../.."+n.cgroupOf("web", "main"), 0, "0") })
	missing := filepath.Join(t.TempDir(), "cri.sock")
	expectFailure(missing, func(*auditedNode) {}, "--runtime-endpoint", "unix://"+missing)
}
