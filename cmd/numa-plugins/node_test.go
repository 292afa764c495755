package main

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/pinning"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/plugintest"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	gi        = 1 << 30
	hugePages = "hugepages-2Mi"
)

var silent = slog.New(slog.DiscardHandler)

// testingT is what testing.T, testing.B and rapid.T share.
type testingT interface {
	require.TestingT
	plugintest.T
	Context() context.Context
}

type requests = map[string]float64

// pod lists its main container first.
type pod struct {
	uid, class, level string
	namespace         string
	annotations       map[string]string
	containers        []*extension.ContainerRequests
	// The rest is for tests that call the plugins themselves.
	podLevel, podLimits requests
	taken               string
	resizing            bool
}

func guaranteed(uid string, main requests) *pod {
	return (&pod{uid: uid, class: "Guaranteed"}).with("main", api.ContainerType_MAIN, main)
}

func (p *pod) with(name string, kind api.ContainerType, r requests) *pod {
	p.containers = append(p.containers, &extension.ContainerRequests{Name: name, Type: kind, Requests: r})
	return p
}

func (p *pod) container(name string) *extension.ContainerRequests {
	return p.containers[slices.IndexFunc(p.containers, func(c *extension.ContainerRequests) bool { return c.Name == name })]
}

// on says where the container that was added last runs now.
func (p *pod) on(cpus, mems string) *pod {
	p.containers[len(p.containers)-1].Current = &extension.Cpusets{Cpus: cpus, Mems: mems}
	return p
}

// limited gives limits to the container that was added last.
func (p *pod) limited(limits requests) *pod {
	p.containers[len(p.containers)-1].Limits = limits
	return p
}

// asking adds annotations in our domain, each as "name=value".
func (p *pod) asking(annotations ...string) *pod {
	p.annotations = map[string]string{}
	for _, annotation := range annotations {
		name, value, _ := strings.Cut(annotation, "=")
		p.annotations["resource-plugins.kubeletresourceplugins.github.io/"+name] = value
	}
	return p
}

func (p *pod) allAnnotations() map[string]string {
	all := map[string]string{api.AnnotationQoSLevel: p.level, api.AnnotationResizing: strconv.FormatBool(p.resizing)}
	maps.Copy(all, p.annotations)
	return all
}

func (p *pod) within(r requests) *pod {
	p.podLevel, p.podLimits = r, r
	return p
}

func (p *pod) as(class, level string) *pod {
	p.class, p.level = class, level
	return p
}

func (p *pod) spec() *v1.Pod {
	spec := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.uid, Namespace: p.namespace, UID: types.UID(p.uid), Annotations: p.allAnnotations()},
		Status:     v1.PodStatus{QOSClass: v1.PodQOSClass(p.class)},
	}
	for _, c := range p.containers {
		container := v1.Container{Name: c.Name, Resources: v1.ResourceRequirements{Requests: v1.ResourceList{}}}
		for name, quantity := range c.Requests {
			if quantity > 0 {
				container.Resources.Requests[v1.ResourceName(name)] = *resource.NewMilliQuantity(int64(quantity*1000), resource.DecimalSI)
			}
		}
		if c.Type == api.ContainerType_INIT {
			spec.Spec.InitContainers = append(spec.Spec.InitContainers, container)
		} else {
			spec.Spec.Containers = append(spec.Spec.Containers, container)
		}
	}
	return spec
}

// node is a machine with the plugins on their sockets. Its kubelet starts with
// the first pod, so until then a test can set its policy, or call the plugins itself.
type node struct {
	t        testingT
	bed      *plugintest.Node
	topology *machine.Topology
	// hardware is what the plugins read of the machine, and memory their settings from the next restart.
	hardware  atomic.Pointer[machine.Topology]
	memory    pinning.MemoryConfig
	server    *resourceplugin.Server
	resources []string
	clients   map[string]api.ResourcePluginClient
	// restricted selects that topology policy instead of none.
	restricted, podScope bool
	kubeletRuns          bool
}

func newNode(t testingT, topology *machine.Topology, config cpupool.Config, more ...resourceplugin.Plugin) *node {
	n := &node{t: t, bed: plugintest.New(t, plugintest.Options{Logger: silent})}
	n.restart(topology, config, more...)
	return n
}

// restart reboots the machine, which may come back changed.
func (n *node) restart(topology *machine.Topology, config cpupool.Config, more ...resourceplugin.Plugin) {
	n.bed.PowerOff()
	n.kubeletRuns = false
	n.hardware.Store(topology)
	pinner, err := pinning.New(n.hardware.Load, &config, &n.memory)
	require.NoError(n.t, err)
	plugins := append(pinner.Plugins(), more...)
	n.bed.StartPlugins(plugins...)
	n.server = n.bed.Server()
	n.topology, n.clients, n.resources = topology, map[string]api.ResourcePluginClient{}, nil
	for _, plugin := range plugins {
		conn, err := grpc.NewClient("unix://"+n.server.Socket(plugin.Resource), grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(n.t, err)
		n.t.Cleanup(func() { _ = conn.Close() })
		n.clients[plugin.Resource], n.resources = api.NewResourcePluginClient(conn), append(n.resources, plugin.Resource)
	}
}

// request is for a test that calls a plugin itself, about a pod's main container.
func (n *node) request(p *pod, resource string) (context.Context, *api.ResourceRequest) {
	return n.requestFor(p, p.containers[0], resource)
}

func (n *node) requestFor(p *pod, c *extension.ContainerRequests, resource string) (context.Context, *api.ResourceRequest) {
	siblings, err := proto.Marshal(&extension.PodRequests{Containers: p.containers, Requests: p.podLevel, Limits: p.podLimits, TakenCpus: p.taken})
	require.NoError(n.t, err)
	return metadata.AppendToOutgoingContext(n.t.Context(), extension.PodRequestsMetadata, string(siblings)), &api.ResourceRequest{
		PodUid: p.uid, ContainerName: c.Name, ContainerType: c.Type, NativeQosClass: p.class,
		ResourceName: resource, ResourceRequests: requests{resource: c.Requests[resource]},
		Annotations: p.allAnnotations(),
	}
}

// ask allocates CPUs and memory for the named containers in turn, or for all.
func (n *node) ask(p *pod, names ...string) {
	containers := p.containers
	if len(names) > 0 {
		containers = nil
		for _, name := range names {
			containers = append(containers, p.container(name))
		}
	}
	for _, c := range containers {
		for _, resource := range []string{"cpu", "memory"} {
			_, err := n.clients[resource].Allocate(n.requestFor(p, c, resource))
			require.NoError(n.t, err)
		}
	}
}

// preferred returns one plugin's preferred sets, or nil for no preference.
func (n *node) preferred(p *pod, resource string) [][]uint64 {
	reply, err := n.clients[resource].GetTopologyHints(n.request(p, resource))
	require.NoError(n.t, err)
	if reply.ResourceHints[0].Value == nil {
		return nil
	}
	sets := [][]uint64{}
	for _, hint := range reply.ResourceHints[0].Value.Hints {
		if hint.Preferred {
			sets = append(sets, hint.Nodes)
		}
	}
	return sets
}

func (n *node) allocate(p *pod, resource string, affinity ...uint64) error {
	ctx, request := n.request(p, resource)
	request.Hint = &api.TopologyHint{Nodes: affinity}
	_, err := n.clients[resource].Allocate(ctx, request)
	return err
}

// booted returns the node once its kubelet runs, which after a reboot first starts its pods again.
func (n *node) booted() *plugintest.Node {
	if n.kubeletRuns {
		return n.bed
	}
	options := plugintest.Options{NUMANodes: map[int]string{}, Logger: silent}
	for _, node := range n.topology.Nodes {
		options.NUMANodes[node.ID] = node.CPUs().String()
	}
	if n.restricted {
		options.TopologyPolicy = "restricted"
	}
	if n.podScope {
		options.TopologyScope = "pod"
	}
	n.bed.Configure(options)
	n.bed.StartKubelet()
	n.kubeletRuns = true
	return n.bed
}

// admit starts a new pod, and returns each container's affinity.
func (n *node) admit(p *pod) (map[string]numa.Mask, error) {
	if err := n.booted().Run(p.spec()); err != nil {
		require.NotErrorIs(n.t, err, plugintest.ErrWaiting)
		require.False(n.t, n.restricted && strings.Contains(err.Error(), "refused Allocate"), "what hints offer must be granted: %v", err)
		return nil, err
	}
	affinities := map[string]numa.Mask{}
	for _, c := range p.containers {
		affinities[c.Name] = numa.MaskOf(n.bed.Container(p.uid, c.Name).Nodes...)
	}
	return affinities, nil
}

func (n *node) run(p *pod) *pod {
	_, err := n.admit(p)
	require.NoError(n.t, err)
	return p
}

// resume starts pods again after a reboot.
func (n *node) resume(pods ...*pod) {
	for _, p := range pods {
		require.NoError(n.t, n.booted().Err(p.uid))
	}
}

// resize changes the main container's requests, if the manager agrees.
func (n *node) resize(p *pod, changes requests) error {
	main := p.containers[0]
	old := main.Requests
	main.Requests = maps.Clone(old)
	maps.Copy(main.Requests, changes)
	err := n.booted().Resize(p.spec())
	if err != nil {
		main.Requests = old
	}
	return err
}

func (n *node) remove(p *pod) { n.booted().Delete(p.uid) }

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

func (n *node) exclusive(container string) string {
	return n.poll()[container].annotations[extension.AnnotationExclusiveCPUs]
}
