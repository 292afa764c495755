package resourcemanager

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
)

// FailurePolicy says what happens to a new pod while a plugin that it needs is down.
type FailurePolicy string

const (
	// PolicyWait admits the pod and holds back its containers.
	PolicyWait FailurePolicy = "Wait"
	// PolicyReject fails the pod.
	PolicyReject FailurePolicy = "Reject"
	// PolicyIgnore starts the containers and repairs them later.
	PolicyIgnore FailurePolicy = "Ignore"
)

const (
	defaultReconcilePeriod = 3 * time.Second
	minReconcilePeriod     = 100 * time.Millisecond
)

// Settings are the manager's fields of the kubelet's configuration.
type Settings struct {
	ReconcilePeriod time.Duration
	NamesMap        map[string]string
	NumericAligned  []string
	FailurePolicies map[string]string
}

// WithDefaults fills in the settings that are not set.
func (s Settings) WithDefaults() Settings {
	s.ReconcilePeriod = cmp.Or(s.ReconcilePeriod, defaultReconcilePeriod)
	if len(s.NumericAligned) == 0 {
		s.NumericAligned = []string{string(v1.ResourceCPU), string(v1.ResourceMemory)}
	}
	return s
}

func (s Settings) validate() error {
	var errs []error
	check := func(field string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("invalid configuration: %s: %w", field, err))
		}
	}
	if s.ReconcilePeriod < minReconcilePeriod {
		check("qosResourceManagerReconcilePeriod (--qos-resource-manager-reconcile-period)", fmt.Errorf("%v is less than %v", s.ReconcilePeriod, minReconcilePeriod))
	}
	for _, from := range sortedKeys(s.NamesMap) {
		const field = "qosResourceManagerResourceNamesMap (--qos-resource-manager-resource-names-map)"
		to := s.NamesMap[from]
		check(field, cmp.Or(answer.ResourceName(from), answer.ResourceName(to)))
		if next, found := s.NamesMap[to]; found && next != to {
			check(field, fmt.Errorf("%s maps to %s, which is itself mapped to %s", from, to, next))
		}
	}
	for _, name := range s.NumericAligned {
		check("numericTopologyAlignResources (--numeric-topology-align-resources)", answer.ResourceName(name))
	}
	for _, name := range sortedKeys(s.FailurePolicies) {
		const field = "qosResourceManagerFailurePolicies"
		check(field, answer.ResourceName(name))
		if policy := FailurePolicy(s.FailurePolicies[name]); policy != PolicyWait && policy != PolicyReject && policy != PolicyIgnore {
			check(field, fmt.Errorf("%s: %q must be one of %s, %s or %s", name, policy, PolicyWait, PolicyReject, PolicyIgnore))
		}
		if to, found := s.NamesMap[name]; found && to != name {
			check(field, fmt.Errorf("%s is mapped to %s, so list that instead", name, to))
		}
	}
	return errors.Join(errs...)
}

func (s Settings) failurePolicy(resource string) FailurePolicy {
	return cmp.Or(FailurePolicy(s.FailurePolicies[resource]), PolicyWait)
}
