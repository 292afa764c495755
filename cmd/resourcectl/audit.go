package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/resourcectl/internal/audit"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

// maxRuntimeReply is the kubelet's own limit.
const maxRuntimeReply = 16 << 20

var runtimeSockets = []string{"run/containerd/containerd.sock", "run/crio/crio.sock"}

func (o *options) auditCommand() *cobra.Command {
	var root, endpoint string
	command := &cobra.Command{
		Use:   "audit",
		Short: "List all that the kernel would let run on an exclusive CPU",
		Long: `List every container, host process and IRQ that the kernel would let run on an
exclusive CPU that is not its own. It fails if there is such a container, other
than a pause container.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			runtime, err := dialRuntime(root, endpoint, o)
			if err != nil {
				return err
			}
			defer func() { _ = runtime.Close() }()
			report, err := audit.Run(command.Context(), audit.Node{
				Root:    root,
				Runtime: cri.NewRuntimeServiceClient(runtime),
				Status:  func(context.Context) (*api.GetStatusResponse, error) { return ask(command, o, (*client.Client).Status) },
			})
			switch {
			case errors.Is(err, audit.ErrNoRuntime):
				return advised{err, "Run this as root on the node, and give the kubelet's containerRuntimeEndpoint as --runtime-endpoint."}
			case errors.Is(err, audit.ErrNotOnNode):
				return advised{err, "Run this on the node itself, not in a pod."}
			case err != nil:
				return err
			}
			if err := o.format.print(command.OutOrStdout(), report, func(p *page) { describeAudit(p, report) }); err != nil {
				return err
			}
			if n := len(report.Containers); n > 0 {
				return fmt.Errorf("containers that can run on another's exclusive CPUs: %d", n)
			}
			return nil
		},
	}
	command.Flags().StringVar(&root, "host-root", "/", "where the node's proc, sys and run are")
	command.Flags().StringVar(&endpoint, "runtime-endpoint", "", "the container runtime's socket (default containerd's, or else CRI-O's)")
	return command
}

// dialRuntime connects on first use, and gives each call the timeout.
func dialRuntime(root, endpoint string, o *options) (*grpc.ClientConn, error) {
	sockets := []string{strings.TrimPrefix(endpoint, "unix://")}
	if endpoint == "" {
		sockets = nil
		for _, socket := range runtimeSockets {
			sockets = append(sockets, filepath.Join(root, socket))
		}
	}
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxRuntimeReply)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			var first error
			for _, socket := range sockets {
				conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
				if err == nil {
					return conn, nil
				}
				first = cmp.Or(first, err)
			}
			return nil, first
		}),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			ctx, cancel := context.WithTimeout(ctx, o.timeout)
			defer cancel()
			return invoke(ctx, method, request, reply, conn, options...)
		}),
	)
}

func describeAudit(p *page, report *audit.Report) {
	if len(report.Owners) == 0 {
		p.linef("No CPU is exclusive.")
		return
	}
	var rows [][]string
	for _, owner := range report.Owners {
		state := "running"
		if !owner.Running {
			state = "not running"
		}
		rows = append(rows, []string{"Owner", containerLabel(owner.Name), owner.CPUs, state})
	}
	addContainers := func(kind string, containers []audit.Container) {
		for _, c := range containers {
			rows = append(rows, []string{kind, containerLabel(c.Name), c.CPUs, fmt.Sprintf("id %.13s", c.ID)})
		}
	}
	addContainers("Container", report.Containers)
	addContainers("Pause", report.PauseContainers)
	for _, process := range report.Processes {
		rows = append(rows, []string{"Process", process.Name, process.CPUs, fmt.Sprintf("pid %d in %s", process.PID, process.Cgroup)})
	}
	for _, thread := range report.KernelThreads {
		rows = append(rows, []string{"KernelThread", thread.Name, thread.CPUs, fmt.Sprint("pid ", thread.PID)})
	}
	for _, irq := range report.IRQs {
		detail := "irq " + strconv.Itoa(irq.Number)
		if irq.DeliveredTo != "" {
			detail += ", now on " + irq.DeliveredTo
		}
		rows = append(rows, []string{"IRQ", irq.Handlers, irq.CPUs, detail})
	}
	p.table("KIND NAME EXCLUSIVE-CPUS DETAIL", rows)
	p.linef("")
	p.linef("Others that may run on CPUs %s: containers %d, pause containers %d, processes %d, kernel threads %d, IRQs %d.", report.ExclusiveCPUs,
		len(report.Containers), len(report.PauseContainers), len(report.Processes), len(report.KernelThreads), len(report.IRQs))
}

func containerLabel(name audit.Name) string {
	return strings.TrimSuffix(podLabel(name.Namespace, name.Pod, name.PodUID)+"/"+name.Container, "/")
}
