// Package numa decides NUMA alignment, as pure functions of hints.
package numa

import (
	"cmp"
	"fmt"
	"math/bits"

	"k8s.io/utils/cpuset"
)

// MaxNodes is the number of NUMA node IDs that a Mask, like the topology manager's, can hold.
const MaxNodes = 64

// Mask is a set of NUMA nodes, one bit each.
type Mask uint64

// MaskOf returns the set of the given nodes, which must be below MaxNodes.
func MaskOf(nodes ...int) Mask {
	var m Mask
	for _, node := range nodes {
		m |= 1 << node
	}
	return m
}

// Nodes lists the set in ascending order.
func (m Mask) Nodes() []int {
	var nodes []int
	for rest := uint64(m); rest != 0; rest &= rest - 1 {
		nodes = append(nodes, bits.TrailingZeros64(rest))
	}
	return nodes
}

// Count returns the number of nodes in the set.
func (m Mask) Count() int { return bits.OnesCount64(uint64(m)) }

// Contains reports whether every node of other is in m.
func (m Mask) Contains(other Mask) bool { return other&^m == 0 }

// String returns the kernel's list format, such as "0-1,3".
func (m Mask) String() string { return cpuset.New(m.Nodes()...).String() }

// OrAny is String, with "any" for the zero Mask of a Hint.
func (m Mask) OrAny() string { return cmp.Or(m.String(), "any") }

// MarshalText implements encoding.TextMarshaler.
func (m Mask) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mask) UnmarshalText(text []byte) error {
	nodes, err := ParseList(string(text), MaxNodes)
	if err != nil {
		return fmt.Errorf("NUMA nodes: %w", err)
	}
	*m = MaskOf(nodes.List()...)
	return nil
}

// Hint is a set of NUMA nodes that could serve a request. A zero Mask stands for any nodes.
//
// As in the topology manager, a nil list of hints means no preference and an
// empty one means that the request fits nowhere.
type Hint struct {
	Mask      Mask `json:"nodes,omitempty"`
	Preferred bool `json:"preferred,omitempty"`
	// Score is how full the nodes are, from 1 to 100, or 0 if that is not known or not needed.
	Score int64 `json:"-"`
}
