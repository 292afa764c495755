package pcie

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// Check prints where each device is, and complains of those that can't be found. It takes
// a resource's IDs from the device manager's checkpoint, or else from the settings.
func (c *Chooser) Check(out io.Writer, kubeletRoot string) error {
	registered, problems := registeredDevices(filepath.Join(kubeletRoot, "device-plugins", "kubelet_internal_checkpoint"))
	// Errors from writing come back from Flush.
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "RESOURCE\tID\tNUMA NODE\tROOT COMPLEX\tSWITCH\tADDRESS")
	for _, resource := range c.resources {
		ids := slices.Sorted(slices.Values(registered[resource]))
		if len(ids) == 0 {
			ids = slices.Sorted(maps.Keys(c.locator.tables[resource]))
		}
		if len(ids) == 0 {
			_, _ = fmt.Fprintf(table, "%s\t(none registered)\t-\t-\t-\t-\n", resource)
		}
		for _, id := range ids {
			at, err := c.locator.locate(resource, id)
			if err != nil {
				problems = errors.Join(problems, fmt.Errorf("%s %.128q: %w", resource, id, err))
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", resource, printable(id), at.columns())
		}
	}
	return errors.Join(table.Flush(), problems)
}

func registeredDevices(path string) (ids map[string][]string, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		ids, err = parseCheckpoint(text)
	}
	if err != nil {
		return nil, fmt.Errorf("read the devices' IDs from %s: %w", path, err)
	}
	return ids, nil
}

// parseCheckpoint returns the device IDs in the device manager's checkpoint, by resource.
func parseCheckpoint(text []byte) (map[string][]string, error) {
	var checkpoint struct {
		Data struct{ RegisteredDevices map[string][]string }
	}
	err := json.Unmarshal(text, &checkpoint)
	return checkpoint.Data.RegisteredDevices, err
}

// printable keeps a device plugin's text from acting on the terminal.
func printable(id string) string {
	if quoted := strconv.Quote(id); quoted != `"`+id+`"` {
		return quoted
	}
	return id
}

func (p place) columns() string {
	if p.root == "" {
		return "-\t-\t-\tunknown"
	}
	node, upstreamPort := strconv.Itoa(p.node), "-"
	if p.node == resourceplugin.AnyNode {
		node = "any"
	}
	// Behind a switch, a path has a root port, an upstream port and a downstream port.
	if len(p.path) > 3 {
		upstreamPort = p.path[1]
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s", node, p.root, upstreamPort, p.path[len(p.path)-1])
}
