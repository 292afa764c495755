// Package device is what the resource manager needs of the kubelet's device
// manager, so that a resource plugin can choose among a device plugin's devices.
package device

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Device is one of a device plugin's devices.
type Device struct {
	ID string
	// NUMANodes is as the device plugin gave it, and empty if it gave none.
	NUMANodes      []int64
	Healthy, InUse bool
}

// ErrTaken means that a device has been given away, or has failed, since it was listed.
var ErrTaken = errors.New("a chosen device is no longer available")

// Manager is the device manager. Its methods can be called from any goroutine.
type Manager interface {
	// List returns a resource's devices, ordered by ID.
	List(resource string) []Device
	// Held returns, in order, the devices that are recorded for a container.
	Held(pod types.UID, container, resource string) []string
	// Assign has the device plugin prepare a container's devices, and records
	// them. If ids are too few, the device manager chooses the rest.
	Assign(ctx context.Context, pod *v1.Pod, container, resource string, ids []string) error
}
