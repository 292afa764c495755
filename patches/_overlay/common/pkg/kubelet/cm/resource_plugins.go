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

package cm

import (
	"context"

	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
)

// ResourcePluginSettings are the kubelet's settings for resource plugins.
type ResourcePluginSettings = resourcemanager.Settings

// ResourcePluginHost is also implemented by the ContainerManager when the
// QoSResourceManager feature gate is on.
type ResourcePluginHost interface {
	ResourceManager() *resourcemanager.Manager
	// OnResizePossible sets, before Start, what to call when a resize that
	// plugins deferred may succeed.
	OnResizePossible(retry func(context.Context))
}
