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

package app

import (
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/cm"
)

func resourcePluginSettings(c *kubeletconfig.KubeletConfiguration) cm.ResourcePluginSettings {
	return cm.ResourcePluginSettings{
		ReconcilePeriod: c.QoSResourceManagerReconcilePeriod.Duration,
		NamesMap:        c.QoSResourceManagerResourceNamesMap,
		NumericAligned:  c.NumericTopologyAlignResources,
		FailurePolicies: c.QoSResourceManagerFailurePolicies,
		NonResizable:    c.QoSResourceManagerNonResizableResources,
		DRAAttributes:   c.QoSResourceManagerDRALocalityAttributes,
	}
}

// defaultResourcePluginSettings makes /configz show the values in force, which Katalyst reads there.
func defaultResourcePluginSettings(c *kubeletconfig.KubeletConfiguration) {
	if utilfeature.DefaultFeatureGate.Enabled(features.QoSResourceManager) {
		settings := resourcePluginSettings(c).WithDefaults()
		c.QoSResourceManagerReconcilePeriod.Duration, c.NumericTopologyAlignResources = settings.ReconcilePeriod, settings.NumericAligned
	}
}
