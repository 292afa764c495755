// Package answer is the one boundary at which plugins' replies are checked and
// turned into plain types. Nothing behind it validates them again.
package answer

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// The limits on replies, all far above real use. docs/protocol.md lists them.
const (
	// MaxReplyBytes is enforced by gRPC, before a reply is decoded.
	MaxReplyBytes = 16 << 20

	maxHints          = 1024
	maxEntries        = 32
	maxEnvs           = 256
	maxAnnotations    = 256
	maxMounts         = 64
	maxDevices        = 256
	maxZones          = 1024
	maxContainerBytes = 128 << 10
	maxSupplyBytes    = 1 << 20
	maxMessageRunes   = 1024
	// maxQuantity keeps a quantity exact when it becomes an integer.
	maxQuantity = 1 << 53
)

// Checker checks replies against one machine.
type Checker struct {
	CPUs  cpuset.CPUSet
	Nodes numa.Mask
	// Reserved names the kubelet component that already writes a property, by property.
	Reserved map[string]string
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
func ResourceName(name string) error {
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		return fmt.Errorf("resource name %.64q: %s", name, problems[0])
	}
	return nil
}

// Hints returns the list under the first of names that the reply has. It is
// nil for no preference, and empty if the request fits nowhere.
func (c *Checker) Hints(reply *pluginapi.ResourceHintsResponse, names ...string) ([]numa.Hint, error) {
	// As in the map that this list stands for, the last entry for a key wins.
	lists := map[string]*pluginapi.ListOfTopologyHints{}
	if err := atMost(len(reply.GetResourceHints()), maxEntries, "hint lists"); err != nil {
		return nil, err
	}
	for _, entry := range reply.GetResourceHints() {
		lists[entry.GetKey()] = entry.GetValue()
	}
	for _, name := range names {
		if list, found := lists[name]; found {
			return c.hintList(list)
		}
	}
	return nil, nil
}

func (c *Checker) hintList(list *pluginapi.ListOfTopologyHints) ([]numa.Hint, error) {
	if list == nil {
		return nil, nil
	}
	if err := atMost(len(list.Hints), maxHints, "hints"); err != nil {
		return nil, err
	}
	hints := make([]numa.Hint, len(list.Hints))
	for i, hint := range list.Hints {
		hints[i].Preferred = hint.GetPreferred()
		for _, node := range hint.GetNodes() {
			if err := c.node(node); err != nil {
				return nil, fmt.Errorf("hint: %w", err)
			}
			hints[i].Mask |= numa.MaskOf(int(node))
		}
	}
	return hints, nil
}

func (c *Checker) node(id uint64) error {
	if id >= numa.MaxNodes || !c.Nodes.Contains(numa.MaskOf(int(id))) {
		return fmt.Errorf("NUMA node %d does not exist (the machine has %s)", id, c.Nodes)
	}
	return nil
}

func quantity(value float64) error {
	if math.IsNaN(value) || value < 0 || value > maxQuantity {
		return fmt.Errorf("quantity %v is not between 0 and 2^53", value)
	}
	return nil
}

func atMost(count, limit int, what string) error {
	if count > limit {
		return fmt.Errorf("%d %s exceed the limit of %d", count, what, limit)
	}
	return nil
}
