package claims

import (
	"encoding/json"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// standardAttributes go from the most exact to the least.
var standardAttributes = []string{"resource.kubernetes.io/numaNode", "resource.kubernetes.io/pciBusID", "resource.kubernetes.io/pcieRoot"}

var (
	// NVIDIA's tools pad the domain to eight digits.
	pciAddress = regexp.MustCompile(`^(?:0000)?([0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
	pciRoot    = regexp.MustCompile(`^pci[0-9a-f]{4,5}:[0-9a-f]{2}$`)
)

// nodeOf returns the NUMA node by the first of a device's attributes that leads to one, or zero.
func (s Source) nodeOf(driver string, attributes map[resourceapi.QualifiedName]resourceapi.DeviceAttribute) numa.Mask {
	for _, name := range slices.Concat(s.Attributes, standardAttributes) {
		attribute, found := attributes[resourceapi.QualifiedName(name)]
		if !found {
			// A driver may leave out its own domain.
			attribute = attributes[resourceapi.QualifiedName(strings.TrimPrefix(name, driver+"/"))]
		}
		if node := s.resolve(strings.ToLower(firstValue(attribute))); node != 0 {
			return node
		}
	}
	return 0
}

// firstValue returns an attribute's value as text. In a list of NUMA nodes, the device's own comes first.
func firstValue(attribute resourceapi.DeviceAttribute) string {
	// The type has lists only from Kubernetes 1.36 on, whereas its JSON form is the same in all.
	var value struct {
		Int     *int64
		String  string
		Ints    []int64
		Strings []string
	}
	encoded, _ := json.Marshal(attribute)
	_ = json.Unmarshal(encoded, &value)
	switch {
	case value.Int != nil:
		return strconv.FormatInt(*value.Int, 10)
	case len(value.Ints) > 0:
		return strconv.FormatInt(value.Ints[0], 10)
	case len(value.Strings) > 0:
		return value.Strings[0]
	}
	return value.String
}

// resolve takes a NUMA node's number, a PCI address or the name of a PCIe root complex.
func (s Source) resolve(value string) numa.Mask {
	var files []string
	if match := pciAddress.FindStringSubmatch(value); match != nil {
		files = []string{"bus/pci/devices/" + match[1] + "/numa_node"}
	} else if pciRoot.MatchString(value) {
		// A root complex has no such file, but the devices on its bus have. The pattern is well-formed.
		files, _ = fs.Glob(s.Sys, "devices/"+value+"/*/numa_node")
	}
	if len(files) > 0 {
		// A device that is gone has no locality, like one whose file says -1.
		text, _ := fs.ReadFile(s.Sys, files[0])
		value = strings.TrimSpace(string(text))
	}
	node, err := strconv.Atoi(value)
	if err != nil || node < 0 || node >= numa.MaxNodes {
		return 0
	}
	return numa.MaskOf(node)
}
