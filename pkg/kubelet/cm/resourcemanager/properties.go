package resourcemanager

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
)

// Sets reports whether a container's value for a property is a plugin's, and so
// says nothing about its requests and limits. It can be called before Start.
func (m *Manager) Sets(uid types.UID, container, property string) bool {
	return m.valuesOf(enforcer.Key{Pod: uid, Container: container}, anyGrant)[property] != ""
}
