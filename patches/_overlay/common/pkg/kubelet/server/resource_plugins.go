/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package server

import (
	"context"
	"os"

	"google.golang.org/grpc"

	"k8s.io/cri-client/pkg/util"
	"k8s.io/klog/v2"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
	apisgrpc "k8s.io/kubernetes/pkg/kubelet/apis/grpc"
	"k8s.io/kubernetes/pkg/kubelet/apis/podresources"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	pluginresources "k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/podresources"
)

// withResourcePlugins adds the resource plugins' data to lister and their services
// to server, and starts serving the resource manager's own socket.
func withResourcePlugins(ctx context.Context, server *grpc.Server, providers podresources.PodResourcesProviders, lister podresourcesapi.PodResourcesListerServer) podresourcesapi.PodResourcesListerServer {
	var manager *resourcemanager.Manager
	if host, enabled := providers.Devices.(cm.ResourcePluginHost); enabled {
		manager = host.ResourceManager()
		katalyst := grpc.NewServer(apisgrpc.WithRateLimiter(ctx, "resource-plugins", podresources.DefaultQPS, podresources.DefaultBurstTokens))
		pluginresources.RegisterKatalyst(katalyst, manager, lister, providers.Pods.GetActivePods)
		go func() {
			// Plugins that use the plugin watcher work without it, so the kubelet goes on.
			if err := serveForRoot(katalyst, manager.SocketPath()); err != nil {
				klog.FromContext(ctx).Error(err, "Failed to serve the resource plugin socket", "socket", manager.SocketPath())
			}
		}()
	}
	return pluginresources.Extend(server, manager, lister, providers.Pods.GetActivePods)
}

func serveForRoot(server *grpc.Server, socket string) error {
	listener, err := util.CreateListener("unix://" + socket)
	if err != nil {
		return err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		_ = listener.Close()
		return err
	}
	return server.Serve(listener)
}
