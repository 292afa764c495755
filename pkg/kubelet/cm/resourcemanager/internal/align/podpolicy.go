package align

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
)

var (
	// byStrictness lists the policies from the loosest on.
	byStrictness = []string{PolicyNone, policyBestEffort, PolicyNumeric, policyRestricted, PolicySingleNode}
	podPolicies  = []string{policyBestEffort, policyRestricted, PolicySingleNode}
)

func stricter(a, b string) bool { return slices.Index(byStrictness, a) > slices.Index(byStrictness, b) }

// PolicyOf returns the policy that a pod asks for, or "" if it asks for none that it can have.
func (t Topology) PolicyOf(pod *v1.Pod) (string, error) {
	policy, asks := pod.Annotations[extensionapi.AnnotationTopologyPolicy]
	if !asks {
		return "", nil
	}
	var err error
	switch {
	case !slices.Contains(podPolicies, policy):
		err = fmt.Errorf("bad value %+.60q: want one of %s", policy, strings.Join(podPolicies, ", "))
	case !stricter(policy, t.Policy):
	case t.Under == nil:
		err = errors.New("this node has no other topology policy than its own")
	default:
		_, err = t.Under(policy)
	}
	if err != nil {
		return "", fmt.Errorf("annotation %s: %w", extensionapi.AnnotationTopologyPolicy, err)
	}
	return policy, nil
}

// For returns the topology under a pod's own policy, if that is stricter than the node's.
func (t Topology) For(w *record.Wishes) Topology {
	if policy := w.Policy; stricter(policy, t.Policy) {
		t.Policy = policy
		// PolicyOf has seen it succeed.
		t.Merge, _ = t.Under(policy)
	}
	return t
}
