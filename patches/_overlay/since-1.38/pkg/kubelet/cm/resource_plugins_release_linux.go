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
	"fmt"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	resourcehelper "k8s.io/component-helpers/resource"
	kubefeatures "k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// configureForRelease adds what Kubernetes has from 1.38 on.
//
// AllocationMode is left as it is. For a plugin's resource it must not say
// Exclusive, or the kubelet would refuse the resizes that are the plugin's to decide.
func (cm *containerManagerImpl) configureForRelease(config *resourcemanager.Config) error {
	strategy := cm.TopologyManagerPolicyOptions[topologymanager.NUMAAllocationStrategy]
	if config.TopologyPolicy == topologymanager.PolicyNumeric && strategy != "" && strategy != topologymanager.NUMAAllocationStrategyNone {
		return fmt.Errorf("invalid configuration: topologyManagerPolicyOptions: the %s policy has no %s", topologymanager.PolicyNumeric, topologymanager.NUMAAllocationStrategy)
	}
	config.ScoreHints = topologymanager.HintScoresNeeded(cm.topologyManager)
	if utilfeature.DefaultFeatureGate.Enabled(kubefeatures.DRANodeAllocatableResources) {
		config.Claimed = resourcehelper.GetExtraNodeAllocatableResourcesRequests
	}
	return nil
}

var _ lifecycle.PodAdmitTransactionalHandler = resourcePluginAdmitHandler{}

// CompleteAdmit is what puts the static CPU manager's resizes in force.
func (h resourcePluginAdmitHandler) CompleteAdmit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes, result lifecycle.AdmitResult) {
	if handler, ok := h.topology.(lifecycle.PodAdmitTransactionalHandler); ok {
		handler.CompleteAdmit(ctx, attrs, result)
	}
}
