package pcie

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// maxResources leaves room for machines that have a resource for each NIC.
const maxResources = 64

// Config is the pcie section of the configuration file.
type Config struct {
	Resources []DeviceResource `json:"resources"`
}

// DeviceResource is a device plugin's resource whose devices the plugin chooses.
type DeviceResource struct {
	Name string `json:"name"`
	// Addresses holds PCI addresses by device ID, for IDs that do not tell theirs.
	Addresses map[string]string `json:"addresses"`
}

func (c Config) names() (names []string) {
	for _, resource := range c.Resources {
		names = append(names, resource.Name)
	}
	return names
}

// validate does not look at the machine, since one file may serve many.
func (c Config) validate() error {
	if len(c.Resources) == 0 {
		return errors.New("pcie.resources: want at least one, as in [{name: nvidia.com/gpu}]")
	}
	if len(c.Resources) > maxResources {
		return fmt.Errorf("pcie.resources: %d are more than the limit of %d", len(c.Resources), maxResources)
	}
	for i, resource := range c.Resources {
		switch {
		case !isDeviceResource(resource.Name):
			return fmt.Errorf("pcie.resources[%d].name: bad value %+.60q: want a device plugin's resource, such as nvidia.com/gpu", i, resource.Name)
		case slices.Contains(c.names()[:i], resource.Name):
			return fmt.Errorf("pcie.resources[%d].name: %q is listed twice", i, resource.Name)
		}
		for _, id := range slices.Sorted(maps.Keys(resource.Addresses)) {
			if _, ok := parseAddress(resource.Addresses[id]); !ok {
				return fmt.Errorf("pcie.resources[%d].addresses[%+.80q]: bad value %+.60q: want a PCI address, such as 0000:3b:00.0", i, id, resource.Addresses[id])
			}
		}
	}
	return nil
}

// isDeviceResource leaves out the names that Kubernetes and the bundled plugins keep for themselves.
func isDeviceResource(name string) bool {
	domain, _, qualified := strings.Cut(name, "/")
	return qualified && len(content.IsLabelKey(name)) == 0 && !strings.HasSuffix(domain, "kubernetes.io") && !strings.HasPrefix(Resource, domain+"/")
}
