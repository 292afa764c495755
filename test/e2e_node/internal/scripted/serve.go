package scripted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"path"
	"syscall"
	"time"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Serve runs one instance of a resource's plugin until the context ends, and
// then removes its socket.
func Serve(ctx context.Context, resource, instance string) error {
	p := &plugin{resource: resource, instance: instance, files: FilesOf(resource), revision: 1, changed: make(chan struct{})}
	calls, err := os.OpenFile(p.files.Calls(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = calls.Close() }()
	p.calls = io.MultiWriter(calls, os.Stdout)

	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	go func() {
		for range reload {
			p.mutex.Lock()
			p.announce()
			p.mutex.Unlock()
		}
	}()

	socket := p.files.Socket(instance)
	if err := os.MkdirAll(path.Dir(socket), 0o750); err != nil {
		return err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(p.intercept))
	registration.RegisterRegistrationServer(server, registrar{resource: resource})
	api.RegisterResourcePluginServer(server, p)
	extension.RegisterFeaturesServer(server, p)
	extension.RegisterUpdatesServer(server, p)
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	resource string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: api.PluginType, Name: r.resource, SupportedVersions: []string{api.Version}}, nil
}

func (r registrar) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	log.Printf("%s: %v", r.resource, status)
	return &registration.RegistrationStatusResponse{}, nil
}

// script rereads until the file is whole, since a spec writes it in place.
func (p *plugin) script() Script {
	for attempt := 0; ; attempt++ {
		var script Script
		err := readJSON(p.files.Script(), &script)
		if err == nil {
			return script
		}
		if attempt == 1000 {
			log.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func readJSON(file string, into any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// intercept records each call and applies the script's faults to it.
func (p *plugin) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	call := Call{Time: time.Now(), Instance: p.instance, Method: path.Base(info.FullMethod)}
	about := request
	if r, ok := request.(*api.AssociatedDeviceRequest); ok {
		about = r.GetResourceRequest()
	}
	if r, ok := about.(interface{ GetPodUid() string }); ok {
		call.PodUID = r.GetPodUid()
	}
	if r, ok := about.(interface{ GetPodName() string }); ok {
		call.Pod = r.GetPodName()
	}
	if r, ok := about.(interface{ GetContainerName() string }); ok {
		call.Container = r.GetContainerName()
	}
	call.Request, _ = about.(*api.ResourceRequest)
	if err := json.NewEncoder(p.calls).Encode(call); err != nil {
		return nil, err
	}

	fault := p.script().faultFor(call)
	for ; fault.Hang; fault = p.script().faultFor(call) {
		time.Sleep(100 * time.Millisecond)
	}
	if fault.Refuse != "" {
		return nil, errors.New(fault.Refuse)
	}
	defer time.Sleep(fault.Delay)
	return handler(ctx, request)
}

func (s Script) faultFor(call Call) Fault {
	for _, f := range s.Faults {
		if f.Method == call.Method && (f.Pod == "" || f.Pod == call.Pod) && (f.Container == "" || f.Container == call.Container) {
			return f
		}
	}
	return Fault{}
}
