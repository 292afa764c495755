// Package answer is the one boundary at which plugins' replies are checked and
// turned into plain types. Nothing behind it validates them again. The rules are
// those of the wire API's validation package, which the conformance kit shares.
package answer

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

const (
	// MaxReplyBytes is enforced by gRPC, before a reply is decoded.
	MaxReplyBytes = validation.MaxReplyBytes

	maxMessageRunes = 1024
)

// Checker checks replies against one machine.
type Checker struct {
	Machine *machine.Follower
	Cgroups validation.Cgroups
}

func (c *Checker) machine() validation.Machine {
	m := c.Machine.Current()
	return validation.Machine{CPUs: m.CPUs, Nodes: m.NodeSet, Cgroups: c.Cgroups}
}

// Text makes a plugin's message fit for logs, events and pod status.
func Text(message string) string {
	if short := fmt.Sprintf("%.*s", maxMessageRunes, message); len(short) < len(message) {
		message = short + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, message)
}

// ResourceName checks a name that a plugin registers or reports.
func ResourceName(name string) error { return validation.ResourceName(name) }

// Hints returns the list under the first of names that the reply has. It is
// nil for no preference, and empty if the request fits nowhere.
func (c *Checker) Hints(reply *pluginapi.ResourceHintsResponse, names ...string) ([]numa.Hint, error) {
	list, err := c.machine().Hints(reply, names...)
	if list == nil || err != nil {
		return nil, err
	}
	hints := make([]numa.Hint, len(list.Hints))
	for i, hint := range list.Hints {
		hints[i].Preferred = hint.GetPreferred()
		for _, node := range hint.GetNodes() {
			hints[i].Mask |= numa.MaskOf(int(node))
		}
	}
	return hints, nil
}
