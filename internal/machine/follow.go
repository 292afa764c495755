package machine

import (
	"fmt"
	"io/fs"
	"strings"
	"sync"
)

// Follower keeps up with CPUs, memory and huge pages that come and go.
type Follower struct {
	tree fs.FS

	mu       sync.Mutex
	topology *Topology
	// outline is what the machine looked like just before topology was read.
	outline string
}

// Follow reads a sysfs tree for the first time.
func Follow(tree fs.FS) (*Follower, error) {
	f := &Follower{tree: tree, outline: outline(tree)}
	var err error
	f.topology, err = Read(tree)
	return f, err
}

// Current returns the topology as it is now, which is the same pointer until the
// machine changes. While it cannot be read, as in the middle of a change, the last one stands.
func (f *Follower) Current() *Topology {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := outline(f.tree); now != f.outline {
		if topology, err := Read(f.tree); err == nil && outline(f.tree) == now {
			f.topology, f.outline = topology, now
		}
	}
	return f.topology
}

// outline is all that can change in a topology, and takes no file of any one CPU to read.
func outline(tree fs.FS) string {
	sys := &sysfs{tree: tree}
	var text strings.Builder
	text.WriteString(sys.text(cpuDir + "/online"))
	ids := sys.numbered(nodeDir, "node")
	for _, id := range ids {
		dir := fmt.Sprint(nodeDir, "/node", id)
		fmt.Fprintln(&text, "", id, sys.memory(dir), sys.hugePages(dir))
	}
	if len(ids) == 0 {
		fmt.Fprintln(&text, sys.onlyNode())
	}
	return text.String()
}
