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

package options

import (
	"github.com/spf13/pflag"

	cliflag "k8s.io/component-base/cli/flag"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
)

// addResourcePluginFlags adds the flags that the KubeWharf fork has for its resource manager.
func addResourcePluginFlags(fs *pflag.FlagSet, c *kubeletconfig.KubeletConfiguration) {
	fs.DurationVar(&c.QoSResourceManagerReconcilePeriod.Duration, "qos-resource-manager-reconcile-period", c.QoSResourceManagerReconcilePeriod.Duration,
		"How often resource plugins are polled; 3s if not set. Requires the QoSResourceManager feature gate.")
	fs.Var(cliflag.NewMapStringString(&c.QoSResourceManagerResourceNamesMap), "qos-resource-manager-resource-names-map",
		"A set of name=plugin pairs that send requests for a resource name to the resource plugin of another. Requires the QoSResourceManager feature gate.")
	fs.StringSliceVar(&c.NumericTopologyAlignResources, "numeric-topology-align-resources", c.NumericTopologyAlignResources,
		"The resources to which the numeric topology policy gives the same NUMA nodes; cpu and memory if not set. Requires the QoSResourceManager feature gate.")
}
