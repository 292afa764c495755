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

package features

import (
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-base/featuregate"
)

// QoSResourceManager lets resource plugins allocate and adjust containers'
// resources, and enables the numeric topology policy.
const QoSResourceManager featuregate.Feature = "QoSResourceManager"

// hack/update-featuregates.sh finds gates only in map literals of this type.
var resourcePluginFeatureGates = map[featuregate.Feature]featuregate.VersionedSpecs{
	QoSResourceManager: {
		{Version: version.MustParse("1.24"), Default: false, PreRelease: featuregate.Alpha},
	},
}

// Variables are initialized before any init function, so the gate is in both
// maps by the time that kube_features.go registers them.
var _ = func() bool {
	for feature, specs := range resourcePluginFeatureGates {
		defaultVersionedKubernetesFeatureGates[feature] = specs
		defaultKubernetesFeatureGateDependencies[feature] = []featuregate.Feature{}
	}
	return true
}()
