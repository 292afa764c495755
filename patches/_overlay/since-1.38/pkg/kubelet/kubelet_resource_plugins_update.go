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

package kubelet

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
)

// From 1.38 on, an update is a transaction, and goes on as a dry run after a refusal.

func isDryRun(attrs *lifecycle.PodAdmitAttributes) bool { return attrs.DryRun }

func resizeRefusal(reason, message string) lifecycle.PodAdmitResult {
	// Preempting pods by their totals need not make room on a NUMA node.
	result := lifecycle.PodAdmitResult{Reason: reason, Message: message, RejectionType: lifecycle.RejectionBlocked}
	if reason == v1.PodReasonInfeasible {
		result.RejectionType = lifecycle.RejectionInfeasible
	}
	return result
}

var _ lifecycle.PodAdmitTransactionalHandler = resourcePluginWatchedHandler{}

func (h resourcePluginWatchedHandler) CompleteAdmit(ctx context.Context, attrs *lifecycle.PodAdmitAttributes, result lifecycle.AdmitResult) {
	if handler, ok := h.handler.(lifecycle.PodAdmitTransactionalHandler); ok {
		handler.CompleteAdmit(ctx, attrs, result)
	}
}

func (a *resourcePluginAdmission) retryResizes(ctx context.Context) {
	a.kubelet.allocationManager.RetryPendingAllocations(ctx, triggerResourcePluginChanged)
}
