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
	"encoding/json"
	"fmt"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// explainReconcilePeriod returns a clearer error than decodeErr if the configuration,
// in YAML or JSON, has a malformed reconcile period. A duration's own error names no field.
func explainReconcilePeriod(decodeErr error, configuration []byte) error {
	var fields struct {
		Period json.RawMessage `json:"qosResourceManagerReconcilePeriod"`
	}
	if yaml.Unmarshal(configuration, &fields) != nil || fields.Period == nil || json.Unmarshal(fields.Period, &metav1.Duration{}) == nil {
		return decodeErr
	}
	return fmt.Errorf("qosResourceManagerReconcilePeriod: %s is not a duration: write a number and its unit with no space between, such as 3s or 500ms", fields.Period)
}

// explainReconcilePeriodIn is explainReconcilePeriod for a file.
func explainReconcilePeriodIn(loadErr error, file string) error {
	configuration, err := os.ReadFile(file)
	if err != nil {
		return loadErr
	}
	return explainReconcilePeriod(loadErr, configuration)
}
