package isolation

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// avoid returns the suit function of a value that is a list of CPUs. What had only
// exclusive CPUs goes to the others of their NUMA nodes, or failing that anywhere.
func avoid(topology *machine.Topology, exclusive cpuset.CPUSet) func(string) (string, error) {
	online := topology.CPUs()
	return func(original string) (string, error) {
		cpus, err := machine.ParseList(original)
		if err != nil || cpus.Intersection(exclusive).IsEmpty() {
			return original, err
		}
		if rest := cpus.Difference(exclusive); !rest.Intersection(online).IsEmpty() {
			return rest.String(), nil
		}
		free, near := online.Difference(exclusive.Union(topology.Isolated)), cpuset.New()
		for _, node := range topology.Nodes {
			if !node.CPUs().Intersection(cpus).IsEmpty() {
				near = near.Union(node.CPUs().Intersection(free))
			}
		}
		switch {
		case !near.IsEmpty():
			return near.String(), nil
		case !free.IsEmpty():
			return free.String(), nil
		default:
			return "", errors.New("every CPU is exclusive or isolated")
		}
	}
}

// maskFile returns the value in a file that holds a CPU mask, as a list of CPUs.
func maskFile(name, path string, suit func(string) (string, error)) value {
	return value{
		name: name,
		suit: suit,
		read: func() (string, error) {
			mask, err := readValue(path)
			if err != nil {
				return "", err
			}
			cpus, err := parseMask(mask)
			return cpus.String(), err
		},
		write: func(list string) error {
			cpus, err := machine.ParseList(list)
			if err != nil {
				return err
			}
			return writeValue(path, formatMask(cpus))
		},
	}
}

// parseMask reads the kernel's form of a mask: hexadecimal, with a comma between 32-bit words.
func parseMask(mask string) (cpuset.CPUSet, error) {
	bits, ok := new(big.Int).SetString(strings.ReplaceAll(mask, ",", ""), 16)
	if !ok || bits.Sign() < 0 {
		return cpuset.New(), fmt.Errorf("%.60q is not a CPU mask", mask)
	}
	return cpusOf(bits), nil
}

func formatMask(cpus cpuset.CPUSet) string {
	const wordDigits = 8
	digits := bitsOf(cpus).Text(16)
	var words []string
	for len(digits) > wordDigits {
		cut := len(digits) - wordDigits
		digits, words = digits[:cut], append(words, digits[cut:])
	}
	words = append(words, digits)
	slices.Reverse(words)
	return strings.Join(words, ",")
}

func bitsOf(cpus cpuset.CPUSet) *big.Int {
	bits := new(big.Int)
	for _, cpu := range cpus.UnsortedList() {
		bits.SetBit(bits, cpu, 1)
	}
	return bits
}

func cpusOf(bits *big.Int) cpuset.CPUSet {
	var cpus []int
	for cpu := range bits.BitLen() {
		if bits.Bit(cpu) == 1 {
			cpus = append(cpus, cpu)
		}
	}
	return cpuset.New(cpus...)
}
