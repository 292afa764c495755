package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

const (
	// maxPods bounds the attempts to fill a plugin, which may have no limit.
	maxPods       = 64
	containerName = "main"
)

// kubelet makes the calls that a kubelet would, for pods of one container.
type kubelet struct {
	Options
	conn     *grpc.ClientConn
	plugin   api.ResourcePluginClient
	info     *registration.PluginInfo
	options  *api.ResourcePluginOptions
	features *extension.GetFeaturesResponse
	// pods holds the UIDs that the plugin may have granted something to.
	pods []string
	// invalid is the first reply that the kubelet would have rejected.
	invalid error
}

// request is one call's worth of choices.
type request struct {
	pod      string
	quantity float64
	resize   bool
	hint     *api.TopologyHint
}

// grant is a successful Allocate.
type grant struct {
	request
	entries map[string]*api.ResourceAllocationInfo
	trailer metadata.MD
}

func (k *kubelet) start(ctx context.Context, socket string) (err error) {
	if k.Quantity < 0 || math.IsNaN(k.Quantity) || math.IsInf(k.Quantity, 0) {
		return fmt.Errorf("cannot request a quantity of %v", k.Quantity)
	}
	if k.Machine == nil {
		k.Machine = new(validation.LargestMachine())
	}
	if err := k.connect(ctx, socket); err != nil {
		return err
	}
	if k.info, err = registration.NewRegistrationClient(k.conn).GetInfo(ctx, &registration.InfoRequest{}); failed(err) {
		return err
	}
	if k.features, err = extension.NewFeaturesClient(k.conn).GetFeatures(ctx, &extension.GetFeaturesRequest{}); failed(err) {
		return err
	}
	if k.Resource == "" {
		k.Resource = k.info.GetName()
	}
	if k.Resource == "" {
		return errors.New("it does not name its resource, so the name must be given")
	}
	if err := validation.ResourceName(k.Resource); err != nil {
		k.invalid = fmt.Errorf("registration: %w", err)
	}
	if k.Quantity == 0 {
		// The check of the totals reports a failure of this call.
		all, _ := k.allocatable(ctx)
		smallest := all.GetAggregatedAllocatableQuantity()
		for _, zone := range all.GetTopologyAwareAllocatableQuantityList() {
			if zone.ResourceValue > 0 {
				smallest = min(smallest, zone.ResourceValue)
			}
		}
		k.Quantity = 1
		if smallest >= 8 && !math.IsInf(smallest, 0) {
			k.Quantity = math.Floor(smallest / 4)
		}
	}
	return nil
}

// failed reports whether a call to an optional service went wrong.
func failed(err error) bool { return err != nil && status.Code(err) != codes.Unimplemented }

func (k *kubelet) connect(ctx context.Context, socket string) error {
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(validation.MaxReplyBytes)),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			ctx, cancel := context.WithTimeout(k.Machine.Cgroups.WithCapabilities(ctx), validation.CallTimeout)
			defer cancel()
			err := invoke(ctx, method, in, out, conn, options...)
			k.inspect(path.Base(method), out, err)
			if err != nil {
				return fmt.Errorf("%s: %w", path.Base(method), err)
			}
			return nil
		}))
	if err != nil {
		return err
	}
	k.disconnect()
	k.conn, k.plugin = conn, api.NewResourcePluginClient(conn)
	k.options, err = k.plugin.GetResourcePluginOptions(ctx, &api.Empty{})
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("it is not a resource plugin: %w", err)
	}
	return err
}

func (k *kubelet) disconnect() {
	if k.conn != nil {
		_ = k.conn.Close()
	}
}

// isRefusal tells a plugin's "no" from an outage, as the kubelet does.
func isRefusal(err error) bool {
	return err != nil && !validation.IsOutage(status.Code(err))
}

func (k *kubelet) newRequest() request {
	return request{pod: "conformance-" + strings.ToLower(rand.Text()), quantity: k.Quantity}
}

func (k *kubelet) encode(ctx context.Context, r request) (context.Context, *api.ResourceRequest, error) {
	in := &api.ResourceRequest{
		PodUid: r.pod, PodNamespace: "conformance", PodName: r.pod,
		ContainerName: containerName, ContainerType: api.ContainerType_MAIN,
		ResourceName: k.Resource, ResourceRequests: map[string]float64{k.Resource: r.quantity},
		NativeQosClass: "Guaranteed", Annotations: map[string]string{}, Hint: r.hint,
	}
	maps.Copy(in.Annotations, k.Annotations)
	if r.resize {
		in.Annotations[api.AnnotationResizing] = "true"
	}
	if !k.features.GetPodRequests() {
		return ctx, in, nil
	}
	// A Guaranteed container requests CPU too, and a whole one gets its memory pinned.
	requests := map[string]float64{"cpu": 1}
	requests[k.Resource] = r.quantity
	pod, err := proto.Marshal(&extension.PodRequests{Containers: []*extension.ContainerRequests{
		{Name: containerName, Type: api.ContainerType_MAIN, Requests: requests},
	}})
	return metadata.AppendToOutgoingContext(ctx, extension.PodRequestsMetadata, string(pod)), in, err
}

// hints returns nil for no preference.
func (k *kubelet) hints(ctx context.Context, r request) (*api.ListOfTopologyHints, error) {
	if !k.options.GetWithTopologyAlignment() {
		return nil, nil
	}
	r.hint = nil
	ctx, in, err := k.encode(ctx, r)
	if err != nil {
		return nil, err
	}
	reply, err := k.plugin.GetTopologyHints(ctx, in)
	// inspect has noted an invalid list.
	list, _ := k.Machine.Hints(reply, k.Resource)
	return list, err
}

func (k *kubelet) allocate(ctx context.Context, r request) (grant, error) {
	if r.hint == nil {
		r.hint = &api.TopologyHint{}
	}
	if !slices.Contains(k.pods, r.pod) {
		k.pods = append(k.pods, r.pod)
	}
	g := grant{request: r}
	ctx, in, err := k.encode(ctx, r)
	if err != nil {
		return g, err
	}
	reply, err := k.plugin.Allocate(ctx, in, grpc.Trailer(&g.trailer))
	g.entries = reply.GetAllocationResult().GetResourceAllocation()
	return g, err
}

var errFitsNowhere = errors.New("GetTopologyHints: the list is empty, which means that it fits nowhere")

// admit asks for hints and allocates with the best. The grant has the hint even if
// Allocate fails.
func (k *kubelet) admit(ctx context.Context, r request) (grant, error) {
	list, err := k.hints(ctx, r)
	if err != nil {
		return grant{}, err
	}
	if list != nil && len(list.Hints) == 0 {
		return grant{}, errFitsNowhere
	}
	for _, hint := range list.GetHints() {
		if r.hint == nil || hint.Preferred && !r.hint.Preferred || hint.Preferred == r.hint.Preferred && len(hint.Nodes) < len(r.hint.Nodes) {
			r.hint = hint
		}
	}
	return k.allocate(ctx, r)
}

// admitFirst admits the pod that a check starts with.
func (k *kubelet) admitFirst(ctx context.Context) (grant, error) {
	g, err := k.admit(ctx, k.newRequest())
	if err != nil {
		err = fmt.Errorf("a first request for %v failed (does the plugin need another quantity, or annotations?): %w", k.Quantity, err)
	}
	return g, err
}

// fill admits pods until one is refused, and returns that attempt too.
func (k *kubelet) fill(ctx context.Context) (grants []grant, refused grant, err error) {
	g, err := k.admitFirst(ctx)
	if err != nil {
		return nil, grant{}, err
	}
	for grants = []grant{g}; len(grants) < maxPods; grants = append(grants, g) {
		if g, err = k.admit(ctx, k.newRequest()); isRefusal(err) {
			return grants, g, nil
		} else if err != nil {
			return nil, grant{}, err
		}
	}
	return grants, grant{}, nil
}

func (k *kubelet) remove(ctx context.Context, pod string) error {
	_, err := k.plugin.RemovePod(ctx, &api.RemovePodRequest{PodUid: pod})
	if err == nil {
		k.pods = slices.DeleteFunc(k.pods, func(uid string) bool { return uid == pod })
	}
	return err
}

// removeAll tries each pod once, and returns the first failure.
func (k *kubelet) removeAll(ctx context.Context) (first error) {
	pods := k.pods
	k.pods = nil
	for _, pod := range pods {
		err := k.remove(ctx, pod)
		if err != nil && first == nil {
			first = fmt.Errorf("pod %s may be left behind: %w", pod, err)
		}
		if status.Code(err) == codes.DeadlineExceeded {
			break
		}
	}
	return first
}

// poll returns a pod's entries, or nil if it is not listed.
func (k *kubelet) poll(ctx context.Context, pod string) (map[string]*api.ResourceAllocationInfo, error) {
	reply, err := k.plugin.GetResourcesAllocation(ctx, &api.GetResourcesAllocationRequest{})
	return reply.GetPodResources()[pod].GetContainerResources()[containerName].GetResourceAllocation(), err
}

func (k *kubelet) topology(ctx context.Context, pod string) (*api.TopologyAwareResource, error) {
	reply, err := k.plugin.GetTopologyAwareResources(ctx, &api.GetTopologyAwareResourcesRequest{PodUid: pod, ContainerName: containerName})
	return reply.GetContainerTopologyAwareResources().GetAllocatedResources()[k.Resource], err
}

// nodes returns the NUMA nodes that a grant is on.
func (k *kubelet) nodes(ctx context.Context, g grant) ([]uint64, error) {
	if len(g.entries) == 0 {
		return nil, nil
	}
	topology, err := k.topology(ctx, g.pod)
	var nodes []uint64
	for _, quantity := range topology.GetTopologyAwareQuantityList() {
		if quantity.TopologyLevel == api.TopologyLevel_NUMA && quantity.ResourceValue > 0 {
			nodes = append(nodes, quantity.Node)
		}
	}
	return nodes, err
}

func (k *kubelet) allocatable(ctx context.Context) (*api.AllocatableTopologyAwareResource, error) {
	reply, err := k.plugin.GetTopologyAwareAllocatableResources(ctx, &api.GetTopologyAwareAllocatableResourcesRequest{})
	return reply.GetAllocatableResources()[k.Resource], err
}
