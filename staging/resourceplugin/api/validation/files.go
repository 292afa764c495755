package validation

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/cgroupfile"
)

// Cgroups is what a machine's cgroups allow. The zero value is cgroup v2 with any controller.
type Cgroups struct {
	V1 bool
	// Controllers lists those of cgroup v2, if they are known.
	Controllers []string
}

// CgroupsAt describes the hierarchy that is mounted at a folder, such as /sys/fs/cgroup.
func CgroupsAt(mount string) Cgroups {
	controllers, err := os.ReadFile(filepath.Join(mount, "cgroup.controllers"))
	return Cgroups{V1: errors.Is(err, os.ErrNotExist), Controllers: strings.Fields(string(controllers))}
}

// value returns the canonical form of a file's value, or "" for no value.
func (c Cgroups) value(file cgroupfile.File, text string) (string, error) {
	if err := c.allow(file); err != nil {
		return "", fmt.Errorf("property %.64q: %w", file.Property(), err)
	}
	settings, err := file.Parse(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file.Property(), err)
	}
	return settings.String(), nil
}

func (c Cgroups) allow(file cgroupfile.File) error {
	switch err := file.Check(); {
	case err != nil:
		return err
	case c.V1:
		return errors.New("it needs cgroup v2, and the node runs cgroup v1")
	case len(c.Controllers) > 0 && !slices.Contains(c.Controllers, file.Controller()):
		return fmt.Errorf("the node has no %s controller, only %s", file.Controller(), strings.Join(c.Controllers, ", "))
	}
	return nil
}

func countFiles(byProperty map[string]string) (count int) {
	for property := range byProperty {
		if _, isFile := cgroupfile.Of(property); isFile {
			count++
		}
	}
	return count
}
