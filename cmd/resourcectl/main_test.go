package main

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

// hostile has a 7-bit and an 8-bit escape sequence, DEL, a right-to-left
// override, an invisible tag character, and what would break a table.
const hostile = "a\x1b[2J\u009b2J\x7f\u202e\U000e0041\r\n\tb"

type fakeManager struct {
	api.UnimplementedManagerServer
	status *api.GetStatusResponse
	err    error
}

func (f *fakeManager) GetStatus(ctx context.Context, _ *api.GetStatusRequest) (*api.GetStatusResponse, error) {
	if f.status == nil && f.err == nil {
		<-ctx.Done()
		return nil, status.Error(codes.DeadlineExceeded, "hung")
	}
	return f.status, f.err
}

func (f *fakeManager) Retire(context.Context, *api.RetireRequest) (*api.RetireResponse, error) {
	return nil, status.Error(codes.NotFound, hostile)
}

// serve returns the root folder of a kubelet, which is unpatched if manager is nil.
func serve(t *testing.T, manager *fakeManager) string {
	t.Helper()
	// Not t.TempDir, whose name can be too long for a socket.
	root, err := os.MkdirTemp("", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	if err := os.Mkdir(filepath.Dir(client.SocketPath(root)), 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("unix", client.SocketPath(root))
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	if manager != nil {
		api.RegisterManagerServer(server, manager)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return root
}

// resourcectl returns all that the command printed, and its exit status.
func resourcectl(t *testing.T, root string, args ...string) (string, int) {
	t.Helper()
	var output strings.Builder
	command := newCommand()
	command.SetOut(&output)
	command.SetErr(&output)
	command.SetArgs(append([]string{args[0], "--kubelet-root-dir=" + root, "--timeout=1m"}, args[1:]...))
	exit := run(t.Context(), command)
	if i := strings.IndexFunc(output.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); i >= 0 {
		t.Errorf("%v printed a control character: %q", args, output.String()[i:])
	}
	return output.String(), exit
}

func expectText(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Errorf("(-want +got):\n%s\ngot:\n%s", diff, got)
	}
}

func TestPluginsSaysWhyOneStandsBy(t *testing.T) {
	node := busyNode("")
	for _, resource := range node.status.Resources {
		resource.StandingBy = "a static manager is on"
	}
	output, _ := resourcectl(t, serve(t, node), "plugins")
	expectText(t, output, `
RESOURCE   STATE        ON-FAILURE   OPTIONS      SOCKET      LAST-ERROR
cpu        StandingBy   Wait         hints,push   /new.sock   -
cpu        Standby      Wait         hints,push   /old.sock   -
memory     Absent       Reject       -            -           -

cpu stands by, because a static manager is on. No pod waits or fails for it.

memory stands by, because a static manager is on. No pod waits or fails for it.
`)
}

func busyNode(lastError string) *fakeManager {
	return &fakeManager{status: &api.GetStatusResponse{
		Resources: []*api.ResourceStatus{
			{
				Name: "cpu", FailurePolicy: "Wait", Options: &api.PluginOptions{WithTopologyAlignment: true, PushesUpdates: true},
				Endpoints: []*api.EndpointStatus{{Socket: "/new.sock", Connected: true, Serving: true}, {Socket: "/old.sock", Connected: true}},
			},
			{Name: "memory", FailurePolicy: "Reject", LastError: lastError},
		},
		Pods: []*api.PodStatus{
			{Namespace: "a", Name: "db", Containers: []*api.ContainerStatus{{Name: "main", Allocations: []*api.AllocationStatus{
				{Resource: "cpu", Request: 2, NumaNodes: []uint32{0, 1}, Cgroup: map[string]string{"CpusetCpus": "3-4", "CpuQuota": "-1"}},
			}}}},
			{Namespace: "a", Name: "untouched"},
			{Namespace: "b", Name: "web", Containers: []*api.ContainerStatus{{Name: "main", Allocations: []*api.AllocationStatus{
				{Resource: "memory", Request: 64 << 20, WaitingFor: lastError},
			}}}},
			{Uid: "1234", Releasing: []string{"memory"}},
		},
	}}
}

func TestTables(t *testing.T) {
	root := serve(t, busyNode("no plugin"))
	for args, want := range map[string]string{
		"plugins": `
RESOURCE   STATE     ON-FAILURE   OPTIONS      SOCKET      LAST-ERROR
cpu        Serving   Wait         hints,push   /new.sock   -
cpu        Standby   Wait         hints,push   /old.sock   -
memory     Absent    Reject       -            -           no plugin
`,
		"pods": `
POD     CONTAINER   RESOURCE   REQUEST   NUMA   STATE       DETAIL
a/db    main        cpu        2         0,1    Granted     CpuQuota=-1 CpusetCpus=3-4
b/web   main        memory     64Mi      -      Waiting     no plugin
1234    -           memory     -         -      Releasing   the plugin has yet to confirm
`,
		"pods --waiting": `
POD     CONTAINER   RESOURCE   REQUEST   NUMA   STATE     DETAIL
b/web   main        memory     64Mi      -      Waiting   no plugin
`,
		"pods -n b db":         "No pods found.\n",
		"pods -n c -o yaml":    "items: []\n",
		"__complete retire me": "cpu\nmemory\n:4\nCompletion ended with directive: ShellCompDirectiveNoFileComp\n",
	} {
		got, _ := resourcectl(t, root, strings.Fields(args)...)
		expectText(t, got, want)
	}
}

func TestHostileTextIsEscapedButKept(t *testing.T) {
	root := serve(t, busyNode(hostile))
	for _, args := range [][]string{{"plugins"}, {"pods"}, {"retire", "cpu"}} {
		if got, _ := resourcectl(t, root, args...); !strings.Contains(got, `a\x1b[2J\u009b2J\x7f\u202e\U000e0041\r\n\tb`) {
			t.Errorf("%v printed %s", args, got)
		}
	}
	for format, decode := range map[string]func([]byte, any) error{
		"json": json.Unmarshal,
		"yaml": func(text []byte, value any) error { return yaml.Unmarshal(text, value) },
	} {
		text, _ := resourcectl(t, root, "plugins", "-o", format)
		var got struct{ Items []struct{ LastError string } }
		if err := decode([]byte(text), &got); err != nil || len(got.Items) != 2 || got.Items[1].LastError != hostile {
			t.Errorf("%s: decoded %q, %v from %s", format, got, err, text)
		}
	}
}

func TestErrorsSayWhatToDo(t *testing.T) {
	notListening := t.TempDir()
	if err := os.MkdirAll(client.SocketPath(notListening), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ root, args, want string }{
		{t.TempDir(), "pods", "give the same one as --kubelet-root-dir"},
		{notListening, "watch", "systemctl status kubelet"},
		{serve(t, nil), "plugins", "Install the patched kubelet"},
		{serve(t, &fakeManager{err: status.Error(codes.FailedPrecondition, "off")}), "pods", "QoSResourceManager: true"},
		{serve(t, &fakeManager{}), "pods --timeout=10ms", "raise --timeout"},
		{t.TempDir(), "pods -o xml", "use one of table, json, yaml"},
		{t.TempDir(), "retire", "one resource name"},
		{t.TempDir(), "pod", "--help' for the commands"},
		{t.TempDir(), "check x --annotation=a", "want KEY=VALUE"},
		{t.TempDir(), "check " + filepath.Join(t.TempDir(), "*.sock"), "no plugin is listening"},
		{t.TempDir(), "checkpoint", "once a plugin has registered"},
	} {
		if got, exit := resourcectl(t, test.root, strings.Fields(test.args)...); exit != 1 || !strings.Contains(got, test.want) {
			t.Errorf("%s: exit status %d and %q, want %q", test.args, exit, got, test.want)
		}
	}
}

func TestCheckpoint(t *testing.T) {
	root := t.TempDir()
	file, _, _ := state.Open(filepath.Join(root, "resource-plugins"))
	_, err := file.Save(&state.Checkpoint{
		BootID:    "boot",
		Resources: map[string]state.Resource{"cpu": {}, "memory": {}},
		Pods: map[types.UID]state.Pod{"1": {Namespace: "a", Name: "db", Holders: []string{"cpu", "memory"}, Containers: map[string]state.Container{
			"main": {Grants: map[string]state.Grant{"cpu": {Request: 1 << 30, Entries: map[string]state.Entry{"cpu": {Property: "CpusetCpus", Value: "2"}}}}},
		}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	got, _ := resourcectl(t, root, "checkpoint")
	expectText(t, got, `
Checksum:   correct
Boot ID:    boot
Resources:  cpu, memory
Pods:       1

POD    CONTAINER   RESOURCE   REQUEST      NUMA   STATE     DETAIL
a/db   -           memory     -            -      Asked     the plugin may hold something
a/db   main        cpu        1073741824   -      Granted   CpusetCpus=2
`)
	if got, _ := resourcectl(t, root, "checkpoint", "-o", "yaml"); !strings.Contains(got, "request: 1073741824\n") {
		t.Errorf("the YAML is %s", got)
	}
	if got, exit := resourcectl(t, root, "checkpoint", "--verify"); got != "" || exit != 0 {
		t.Errorf("--verify gave %d and %q", exit, got)
	}

	sound, err := os.ReadFile(filepath.Join(root, "resource-plugins", state.FileName))
	if err != nil {
		t.Fatal(err)
	}
	for contents, want := range map[string]string{
		"": "is empty",
		strings.Replace(string(sound), "db", "dc", 1): "checksum does not match",
		`{"version": 99}`:             "that release's resourcectl",
		`{"Data": {}, "Checksum": 1}`: "Leave it there",
	} {
		path := filepath.Join(root, "other")
		if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, exit := resourcectl(t, root, "checkpoint", "--verify", path); exit != 1 || !strings.Contains(got, want) {
			t.Errorf("exit status %d and %q, want %q", exit, got, want)
		}
	}
}

func TestWatchNamesRemovedPods(t *testing.T) {
	var output strings.Builder
	printer := eventPrinter{format: formatTable, out: &output}
	db := []*api.PodAllocations{{Uid: "1", Namespace: "a", Name: "db", Containers: []*api.ContainerAllocations{{
		Name: "main",
		Resources: []*api.TopologyAwareResource{
			{ResourceName: "cpu", AggregatedQuantity: 2, TopologyAwareQuantityList: []*api.TopologyAwareQuantity{{Node: 1, ResourceValue: 2}}},
		},
	}}}}
	for _, event := range []*api.WatchEvent{{Snapshot: true, Changed: db}, {Changed: db}, {RemovedPodUids: []string{"1"}}} {
		if err := printer.print(event, time.Time{}); err != nil {
			t.Fatal(err)
		}
	}
	expectText(t, output.String(), `
00:00:00  snapshot     pods with grants: 1
00:00:00  added        a/db/main  cpu 2 (numa1=2)
00:00:00  changed      a/db/main  cpu 2 (numa1=2)
00:00:00  removed      a/db
`)
}

func TestCheckRefusesThePluginOfAKubeletThatDoesNotAnswer(t *testing.T) {
	root := serve(t, &fakeManager{err: status.Error(codes.Unavailable, "starting")})
	socket := filepath.Join(root, "plugins_registry", "cpu.sock")
	if err := os.Mkdir(filepath.Dir(socket), 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	if got, exit := resourcectl(t, root, "check", socket); exit != 1 || !strings.Contains(got, "kubelet is using") {
		t.Errorf("check gave %d and %q", exit, got)
	}
}
