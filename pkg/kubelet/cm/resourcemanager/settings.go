package resourcemanager

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/answer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
)

// FailurePolicy says what happens to a new pod while a plugin that it needs is down.
type FailurePolicy = policy.FailurePolicy

const (
	// PolicyWait admits the pod and holds back its containers.
	PolicyWait = policy.Wait
	// PolicyReject fails the pod.
	PolicyReject = policy.Reject
	// PolicyIgnore starts the containers and repairs them later.
	PolicyIgnore = policy.Ignore
)

// PolicyNumeric is the topology policy that picks a hint for each resource.
const PolicyNumeric = align.PolicyNumeric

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
	NonResizable    []string
	DRAAttributes   []string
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
	names := s.names()
	// A plugin's name need not be one that pods request, if the names map leads to it.
	served := func(name string) error {
		if slices.Contains(slices.Collect(maps.Values(s.NamesMap)), name) {
			return checkName(name, names)
		}
		return cmp.Or(checkName(name, names), checkRequestable(name))
	}
	for _, from := range sortedKeys(s.NamesMap) {
		const field = "qosResourceManagerResourceNamesMap (--qos-resource-manager-resource-names-map)"
		to := s.NamesMap[from]
		check(field, cmp.Or(checkName(from, names), checkRequestable(from), checkName(to, names)))
		if next, found := s.NamesMap[to]; found && next != to {
			check(field, fmt.Errorf("%s maps to %s, which is itself mapped to %s", from, to, next))
		}
	}
	for _, name := range s.NumericAligned {
		check("numericTopologyAlignResources (--numeric-topology-align-resources)", served(name))
	}
	for _, name := range sortedKeys(s.FailurePolicies) {
		const field = "qosResourceManagerFailurePolicies"
		check(field, served(name))
		if given := FailurePolicy(s.FailurePolicies[name]); given != PolicyWait && given != PolicyReject && given != PolicyIgnore {
			check(field, fmt.Errorf("%s: %q must be one of %s, %s or %s", name, given, PolicyWait, PolicyReject, PolicyIgnore))
		}
		check(field, s.checkUnmapped(name))
	}
	for _, name := range s.NonResizable {
		check("qosResourceManagerNonResizableResources", cmp.Or(served(name), s.checkUnmapped(name)))
	}
	for _, name := range s.DRAAttributes {
		check("qosResourceManagerDRALocalityAttributes", checkAttribute(name))
	}
	return errors.Join(errs...)
}

func checkAttribute(name string) error {
	domain, identifier, _ := strings.Cut(name, "/")
	if len(validation.IsDNS1123Subdomain(strings.ToLower(domain))) > 0 || len(content.IsCIdentifier(identifier)) > 0 {
		return fmt.Errorf("%q is no device attribute: want a domain, which by default is the driver's name, and an identifier, as in gpu.example.com/numa", name)
	}
	return nil
}

// checkUnmapped complains of a name that no plugin can have, in a setting that is about plugins.
func (s Settings) checkUnmapped(name string) error {
	if to, found := s.NamesMap[name]; found && to != name {
		return fmt.Errorf("%s is mapped to %s, so list that instead", name, to)
	}
	return nil
}

// names lists the standard resources, and then every one that the settings mention.
func (s Settings) names() []string {
	standard := []string{string(v1.ResourceCPU), string(v1.ResourceMemory), string(v1.ResourceEphemeralStorage)}
	return slices.Concat(standard, sortedKeys(s.NamesMap), slices.Sorted(maps.Values(s.NamesMap)), s.NumericAligned, sortedKeys(s.FailurePolicies), s.NonResizable)
}

// checkName complains of a malformed name, and of one that the first of its like in names spells in another case.
func checkName(name string, names []string) error {
	if i := slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(name, other) }); i >= 0 && names[i] != name {
		return fmt.Errorf("%q and %q differ only in case, and resource names are case-sensitive", name, names[i])
	}
	return answer.ResourceName(name)
}

func checkRequestable(resource string) error {
	switch name := v1.ResourceName(resource); {
	case name == v1.ResourceCPU, name == v1.ResourceMemory, name == v1.ResourceEphemeralStorage:
	case v1helper.IsExtendedResourceName(name), v1helper.IsPrefixedNativeResource(name), isHugePageSize(name):
	default:
		return fmt.Errorf("no pod can request %q: want cpu, memory, ephemeral-storage, a size of huge page such as hugepages-2Mi, or a name with a domain such as example.com/nic", resource)
	}
	return nil
}

// plainHugePageName keeps out exponents, which can take for ever to parse.
var plainHugePageName = regexp.MustCompile(`^hugepages-\d{1,4}[KMGT]i$`)

// isHugePageSize reports whether a node could offer huge pages by this very name.
func isHugePageSize(name v1.ResourceName) bool {
	if !plainHugePageName.MatchString(string(name)) {
		return false
	}
	size, err := v1helper.HugePageSizeFromResourceName(name)
	return err == nil && size.Value() >= 1024 && bits.OnesCount64(uint64(size.Value())) == 1 &&
		name == v1helper.HugePageResourceName(*apiresource.NewQuantity(size.Value(), apiresource.BinarySI))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
