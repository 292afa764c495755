package podresources

import (
	"context"
	"errors"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

var system = os.DirFS("/sys/devices/system")

var errGateOff = status.Error(codes.FailedPrecondition, "the kubelet's QoSResourceManager feature gate is off")

// Extend adds the manager's services to the kubelet's pod-resources server, and
// returns the lister to serve in place of upstream. A nil manager means that the
// feature gate is off: upstream is then returned as it is, and the services say so.
func Extend(server grpc.ServiceRegistrar, manager *resourcemanager.Manager, upstream podresourcesv1.PodResourcesListerServer, activePods func() []*v1.Pod) podresourcesv1.PodResourcesListerServer {
	podresourcesapi.RegisterWatcherServer(server, &watcher{manager: manager})
	podresourcesapi.RegisterManagerServer(server, &operator{manager: manager})
	if manager == nil {
		return upstream
	}
	return &lister{upstream: upstream, view: manager.View, activePods: activePods, cpuNodes: followCPUNodes(system)}
}

// RegisterKatalyst adds what Katalyst expects on resource-plugins/kubelet.sock to a server.
func RegisterKatalyst(server grpc.ServiceRegistrar, manager *resourcemanager.Manager, upstream podresourcesv1.PodResourcesListerServer, activePods func() []*v1.Pod) {
	podresourcesv1.RegisterPodResourcesListerServer(server, &lister{upstream: upstream, view: manager.View, activePods: activePods, cpuNodes: followCPUNodes(system), foldSidecars: true})
	pluginapi.RegisterRegistrationServer(server, &registration{manager: manager})
}

type registration struct {
	pluginapi.UnimplementedRegistrationServer
	manager *resourcemanager.Manager
}

func (r *registration) Register(ctx context.Context, plugin *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	if err := r.manager.Register(ctx, plugin); err != nil {
		return nil, err
	}
	return &pluginapi.Empty{}, nil
}

type operator struct {
	podresourcesapi.UnimplementedManagerServer
	manager *resourcemanager.Manager
}

func (o *operator) GetStatus(context.Context, *podresourcesapi.GetStatusRequest) (*podresourcesapi.GetStatusResponse, error) {
	if o.manager == nil {
		return nil, errGateOff
	}
	return o.manager.Status(), nil
}

func (o *operator) Explain(_ context.Context, r *podresourcesapi.ExplainRequest) (*podresourcesapi.ExplainResponse, error) {
	if o.manager == nil {
		return nil, errGateOff
	}
	return &podresourcesapi.ExplainResponse{Pods: o.manager.Explain(r.Namespace, r.Name)}, nil
}

func (o *operator) Retire(ctx context.Context, r *podresourcesapi.RetireRequest) (*podresourcesapi.RetireResponse, error) {
	if o.manager == nil {
		return nil, errGateOff
	}
	switch err := o.manager.Retire(ctx, r.Resource); {
	case errors.Is(err, resourcemanager.ErrNotOwned):
		return nil, status.Error(codes.NotFound, err.Error())
	case errors.Is(err, resourcemanager.ErrInUse):
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	case err != nil:
		return nil, status.Error(codes.Internal, err.Error())
	}
	return &podresourcesapi.RetireResponse{}, nil
}
