// Package claims finds the NUMA nodes of the devices in a pod's DRA claims. It
// reads only what the node authorizer lets a kubelet read.
package claims

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

// Source is where devices are described.
type Source struct {
	API      resourceclient.ResourceV1Interface
	NodeName string
	// Sys is /sys.
	Sys fs.FS
	// Attributes lists drivers' own attributes, which go before the standard ones.
	Attributes []string
}

// claim is one of a pod's claims.
type claim struct {
	name string
	uses []use
}

// use is a container's reference to one of a claim's requests, or with no request to all.
type use struct{ container, request string }

func claimsOf(pod *v1.Pod) ([]claim, error) {
	var claims []claim
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, podClaim := range pod.Spec.ResourceClaims {
		name, _, err := resourceclaim.Name(pod, &podClaim)
		if err != nil {
			return nil, err
		}
		if name == nil {
			continue
		}
		var named, all []use
		for _, container := range containers {
			all = append(all, use{container: container.Name})
			for _, reference := range container.Resources.Claims {
				if reference.Name == podClaim.Name {
					named = append(named, use{container.Name, reference.Request})
				}
			}
		}
		// A claim that no container names, such as a network interface, is the whole pod's.
		if named == nil {
			named = all
		}
		claims = append(claims, claim{*name, named})
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		extended := claim{name: status.ResourceClaimName}
		for _, mapping := range status.RequestMappings {
			extended.uses = append(extended.uses, use{mapping.ContainerName, mapping.RequestName})
		}
		claims = append(claims, extended)
	}
	return claims, nil
}

// allocation is what some claims were given.
type allocation struct {
	devices []record.ClaimedDevice
	// localDrivers holds the drivers of the claims that are tied to one node.
	localDrivers sets.Set[string]
}

// allocated returns the devices of some claims, without their NUMA nodes.
func (s Source) allocated(ctx context.Context, namespace string, claims []claim) (*allocation, error) {
	a := &allocation{localDrivers: sets.New[string]()}
	for _, c := range claims {
		object, err := s.API.ResourceClaims(namespace).Get(ctx, c.name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("get ResourceClaim %s: %w", c.name, err)
		}
		if object.Status.Allocation == nil {
			return nil, fmt.Errorf("ResourceClaim %s is not allocated", c.name)
		}
		for _, result := range object.Status.Allocation.Devices.Results {
			// A monitor with access to every device works with none of them.
			if ptr.Deref(result.AdminAccess, false) {
				continue
			}
			device := record.ClaimedDevice{Name: deviceName(result.Driver, result.Pool, result.Device)}
			request, _, _ := strings.Cut(result.Request, "/")
			for _, u := range c.uses {
				if cmp.Or(u.request, request) == request && !slices.Contains(device.Containers, u.container) {
					device.Containers = append(device.Containers, u.container)
				}
			}
			if len(device.Containers) > 0 {
				a.devices = append(a.devices, device)
				if namesANode(object.Status.Allocation.NodeSelector) {
					a.localDrivers.Insert(result.Driver)
				}
			}
		}
	}
	return a, nil
}

// namesANode tells a selector by a node's name, the only field there is, from one by labels.
func namesANode(selector *v1.NodeSelector) bool {
	return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool { return len(term.MatchFields) > 0 })
}

func deviceName(driver, pool, device string) string { return driver + "/" + pool + "/" + device }

// place fills in the devices' NUMA nodes. One that is in none of the node's slices is attached by a network.
// It fails if one of the expected drivers has no slice.
func (s Source) place(ctx context.Context, devices []record.ClaimedDevice, expected sets.Set[string]) error {
	list, err := s.API.ResourceSlices().List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorNodeName, s.NodeName).String(),
	})
	if err != nil {
		return fmt.Errorf("list the node's ResourceSlices: %w", err)
	}
	for _, driver := range sets.List(expected) {
		if !slices.ContainsFunc(list.Items, func(slice resourceapi.ResourceSlice) bool { return slice.Spec.Driver == driver }) {
			return fmt.Errorf("DRA driver %s has published no ResourceSlice since the kubelet started", driver)
		}
	}
	// While a driver replaces a pool's slices, the newest have the last word.
	slices.SortFunc(list.Items, func(a, b resourceapi.ResourceSlice) int {
		return cmp.Compare(a.Spec.Pool.Generation, b.Spec.Pool.Generation)
	})
	for _, slice := range list.Items {
		for _, described := range slice.Spec.Devices {
			name := deviceName(slice.Spec.Driver, slice.Spec.Pool.Name, described.Name)
			for i := range devices {
				if devices[i].Name == name {
					devices[i].Node = s.nodeOf(slice.Spec.Driver, described.Attributes)
				}
			}
		}
	}
	return nil
}
