package reporter

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// fields is the part of an object that the reporter owns, in the types of the
// object's own API.
type fields any

// Kind is a kind of cluster-scoped object, of which a node has one by its own name.
type Kind struct {
	name     string
	resource schema.GroupVersionResource
	// inStatus is set if the fields are written through the status subresource.
	inStatus bool
	render   func(report) fields
	// reconcile returns the patch that gives the live object the desired fields,
	// or nil if it has them.
	reconcile func(live *unstructured.Unstructured, desired fields) (patch map[string]any)
}

var kinds = []Kind{nodeResourceTopology, customNodeResource}

// KindNames lists what KindNamed accepts.
func KindNames() []string {
	var names []string
	for _, kind := range kinds {
		names = append(names, kind.name)
	}
	return names
}

// KindNamed looks a kind up, ignoring case.
func KindNamed(name string) (Kind, error) {
	for _, kind := range kinds {
		if strings.EqualFold(kind.name, name) {
			return kind, nil
		}
	}
	return Kind{}, fmt.Errorf("unknown kind %q: use %s", name, strings.Join(KindNames(), " or "))
}
