package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	gi        = 1 << 30
	hugePages = "hugepages-2Mi"
)

// testingT is what testing.T, testing.B and rapid.T share.
type testingT interface {
	require.TestingT
	Context() context.Context
	Cleanup(func())
}

type requests = map[string]float64

// pod lists its main container first.
type pod struct {
	uid, class, level string
	containers        []*extension.ContainerRequests
}

func guaranteed(uid string, main requests) *pod {
	return (&pod{uid: uid, class: "Guaranteed"}).with("main", api.ContainerType_MAIN, main)
}

func (p *pod) with(name string, kind api.ContainerType, r requests) *pod {
	p.containers = append(p.containers, &extension.ContainerRequests{Name: name, Type: kind, Requests: r})
	return p
}

func (p *pod) as(class, level string) *pod {
	p.class, p.level = class, level
	return p
}

var errNotAligned = errors.New("no preferred hint suits every resource")

// node plays the kubelet against the plugins, over their sockets.
type node struct {
	t       testingT
	root    string
	server  *resourceplugin.Server
	clients map[string]api.ResourcePluginClient
	// order is that of the calls, on which nothing may depend.
	order []string
	// restricted selects that topology policy instead of none.
	restricted, podScope bool
}

func newNode(t testingT, topology *machine.Topology, config cpupool.Config, more ...resourceplugin.Plugin) *node {
	// The path of t.TempDir is too long for a socket.
	root, err := os.MkdirTemp("", "rp")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	n := &node{t: t, root: root}
	n.restart(topology, config, more...)
	return n
}

func (n *node) restart(topology *machine.Topology, config cpupool.Config, more ...resourceplugin.Plugin) {
	if n.server != nil {
		n.server.Stop()
	}
	plugins, err := pinning.Plugins(topology, &config, &pinning.MemoryConfig{})
	require.NoError(n.t, err)
	plugins = append(plugins, more...)
	n.server, err = resourceplugin.Start(context.Background(), resourceplugin.Options{KubeletRootDir: n.root, Logger: slog.New(slog.DiscardHandler)}, plugins...)
	require.NoError(n.t, err)
	n.t.Cleanup(n.server.Stop)
	n.clients, n.order = map[string]api.ResourcePluginClient{}, nil
	for _, plugin := range plugins {
		conn, err := grpc.NewClient("unix://"+n.server.Socket(plugin.Resource), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(n.t, err)
		n.t.Cleanup(func() { _ = conn.Close() })
		n.clients[plugin.Resource], n.order = api.NewResourcePluginClient(conn), append(n.order, plugin.Resource)
	}
}

// asked lists the plugins that hear of these requests.
func (n *node) asked(r requests) []string {
	return slices.DeleteFunc(slices.Clone(n.order), func(resource string) bool {
		return r[resource] == 0 && resource != "cpu" && resource != "memory"
	})
}

func (n *node) request(p *pod, c *extension.ContainerRequests, resource string, wholePod bool) (context.Context, *api.ResourceRequest) {
	siblings, err := proto.Marshal(&extension.PodRequests{PodScope: wholePod, Containers: p.containers})
	require.NoError(n.t, err)
	return metadata.AppendToOutgoingContext(n.t.Context(), extension.PodRequestsMetadata, string(siblings)), &api.ResourceRequest{
		PodUid: p.uid, ContainerName: c.Name, ContainerType: c.Type, NativeQosClass: p.class,
		ResourceName: resource, ResourceRequests: requests{resource: c.Requests[resource]},
		Annotations: map[string]string{api.AnnotationQoSLevel: p.level},
	}
}

// preferred returns one plugin's preferred sets, or nil for no preference.
func (n *node) preferred(p *pod, c *extension.ContainerRequests, resource string, wholePod bool) ([][]uint64, error) {
	reply, err := n.clients[resource].GetTopologyHints(n.request(p, c, resource, wholePod))
	if err != nil || reply.ResourceHints[0].Value == nil {
		return nil, err
	}
	sets := [][]uint64{}
	for _, hint := range reply.ResourceHints[0].Value.Hints {
		if hint.Preferred {
			sets = append(sets, hint.Nodes)
		}
	}
	return sets, nil
}

// align returns the first set that every plugin prefers.
func (n *node) align(p *pod, c *extension.ContainerRequests, resources []string, wholePod bool) ([]uint64, error) {
	if !n.restricted {
		return nil, nil
	}
	var common [][]uint64
	for _, resource := range resources {
		sets, err := n.preferred(p, c, resource, wholePod)
		if err != nil {
			return nil, err
		}
		if common == nil {
			common = sets
		} else if sets != nil {
			common = slices.DeleteFunc(common, func(a []uint64) bool {
				return !slices.ContainsFunc(sets, func(b []uint64) bool { return slices.Equal(a, b) })
			})
		}
	}
	if common == nil {
		return nil, nil
	}
	if len(common) == 0 {
		return nil, errNotAligned
	}
	return common[0], nil
}

func (n *node) allocate(p *pod, c *extension.ContainerRequests, resource string, affinity []uint64) error {
	ctx, request := n.request(p, c, resource, false)
	request.Hint = &api.TopologyHint{Nodes: affinity}
	_, err := n.clients[resource].Allocate(ctx, request)
	return err
}

// admit returns each container's affinity. What hints have offered must be granted.
func (n *node) admit(p *pod) (affinities map[string][]uint64, err error) {
	defer func() {
		if err != nil {
			n.remove(p)
		}
	}()
	var affinity []uint64
	if n.podScope {
		total := &extension.ContainerRequests{Name: "main", Type: api.ContainerType_MAIN, Requests: requests{}}
		for _, c := range p.containers {
			for resource, quantity := range c.Requests {
				total.Requests[resource] += quantity
			}
		}
		if affinity, err = n.align(p, total, n.asked(total.Requests), true); err != nil {
			return nil, err
		}
	}
	affinities = map[string][]uint64{}
	for _, c := range p.containers {
		if !n.podScope {
			if affinity, err = n.align(p, c, n.asked(c.Requests), false); err != nil {
				return nil, err
			}
		}
		affinities[c.Name] = affinity
		for _, resource := range n.asked(c.Requests) {
			if err := n.allocate(p, c, resource, affinity); err != nil {
				require.False(n.t, n.restricted, "refused after offering %v: %v", affinity, err)
				return nil, err
			}
		}
	}
	return affinities, nil
}

func (n *node) run(p *pod) *pod {
	_, err := n.admit(p)
	require.NoError(n.t, err)
	return p
}

// resize changes the main container, asking only the plugins whose request differs.
func (n *node) resize(p *pod, changes requests) error {
	main := p.containers[0]
	old := main.Requests
	main.Requests = maps.Clone(old)
	maps.Copy(main.Requests, changes)
	changed := slices.DeleteFunc(slices.Clone(n.order), func(resource string) bool { return main.Requests[resource] == old[resource] })
	affinity, err := n.align(p, main, changed, false)
	done := 0
	for ; err == nil && done < len(changed); done++ {
		err = n.allocate(p, main, changed[done], affinity)
	}
	if err != nil {
		main.Requests = old
		for _, resource := range changed[:done] {
			require.NoError(n.t, n.allocate(p, main, resource, nil), "undo")
		}
	}
	return err
}

func (n *node) remove(p *pod) {
	for _, client := range n.clients {
		_, err := client.RemovePod(n.t.Context(), &api.RemovePodRequest{PodUid: p.uid})
		require.NoError(n.t, err)
	}
}

// outcome is what the plugins tell the kubelet to do with one container.
type outcome struct {
	cgroup, envs, annotations map[string]string
	// amounts is by resource and NUMA node.
	amounts map[string]map[uint64]uint64
}

func (o outcome) set(property string) cpuset.CPUSet {
	cpus, _ := cpuset.Parse(o.cgroup[property])
	return cpus
}

// poll returns the outcomes by "pod/container".
func (n *node) poll() map[string]outcome {
	outcomes := map[string]outcome{}
	for _, client := range n.clients {
		reply, err := client.GetResourcesAllocation(n.t.Context(), &api.GetResourcesAllocationRequest{})
		require.NoError(n.t, err)
		for uid, p := range reply.PodResources {
			for name, c := range p.ContainerResources {
				o, found := outcomes[uid+"/"+name]
				if !found {
					o = outcome{map[string]string{}, map[string]string{}, map[string]string{}, map[string]map[uint64]uint64{}}
					outcomes[uid+"/"+name] = o
				}
				for resource, entry := range c.ResourceAllocation {
					if entry.OciPropertyName != "" {
						require.NotContains(n.t, o.cgroup, entry.OciPropertyName, "one owner for each property")
						o.cgroup[entry.OciPropertyName] = entry.AllocationResult
					}
					maps.Copy(o.envs, entry.Envs)
					maps.Copy(o.annotations, entry.Annotations)
					if entry.TopologyAssignments != nil {
						o.amounts[resource] = entry.TopologyAssignments
					}
				}
			}
		}
	}
	return outcomes
}

// where returns a container's values as "CPUS on MEMS", and its quota if one is set.
func (n *node) where(container string) string {
	cgroup := n.poll()[container].cgroup
	text := cgroup[api.PropertyCpusetCpus] + " on " + cgroup[api.PropertyCpusetMems]
	if quota, found := cgroup[api.PropertyCPUQuota]; found {
		text += " quota " + quota
	}
	return text
}
