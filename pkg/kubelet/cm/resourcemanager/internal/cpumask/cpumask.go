// Package cpumask has sets of CPUs as bitmaps.
//
// A hand-over does dozens of set operations for each container on the node. With
// k8s.io/utils/cpuset, whose sets are maps, that takes most of a second on 512 CPUs.
package cpumask

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

const wordBits = 64

// Set is never changed. Its zero value is empty, and its methods are those of cpuset.CPUSet.
type Set struct {
	// words does not end in a zero.
	words []uint64
}

// From converts a cpuset.
func From(cpus cpuset.CPUSet) (s Set) {
	for _, cpu := range cpus.UnsortedList() {
		s.add(cpu)
	}
	return s
}

// Parse reads a list that has been checked, or that the kernel wrote. Anything else is empty.
func Parse(list string) (s Set) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		if errFirst != nil || errLast != nil || first > last {
			return Set{}
		}
		for cpu := first; cpu <= last; cpu++ {
			s.add(int(cpu))
		}
	}
	return s
}

func (s *Set) add(cpu int) {
	for len(s.words) <= cpu/wordBits {
		s.words = append(s.words, 0)
	}
	s.words[cpu/wordBits] |= 1 << (cpu % wordBits)
}

func (s Set) word(i int) uint64 {
	if i < len(s.words) {
		return s.words[i]
	}
	return 0
}

func (s Set) combine(other Set, op func(a, b uint64) uint64) Set {
	words := make([]uint64, max(len(s.words), len(other.words)))
	for i := range words {
		words[i] = op(s.word(i), other.word(i))
	}
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	return Set{words}
}

// Union returns the CPUs that are in any of the sets.
func (s Set) Union(others ...Set) Set {
	for _, other := range others {
		s = s.combine(other, func(a, b uint64) uint64 { return a | b })
	}
	return s
}

// Intersection returns the CPUs that are in both sets.
func (s Set) Intersection(other Set) Set {
	return s.combine(other, func(a, b uint64) uint64 { return a & b })
}

// Difference returns the CPUs that are not in the other set.
func (s Set) Difference(other Set) Set {
	return s.combine(other, func(a, b uint64) uint64 { return a &^ b })
}

// IsEmpty reports whether the set has no CPU.
func (s Set) IsEmpty() bool { return len(s.words) == 0 }

// Equals reports whether the sets have the same CPUs.
func (s Set) Equals(other Set) bool { return slices.Equal(s.words, other.words) }

// IsSubsetOf reports whether the other set has all of its CPUs.
func (s Set) IsSubsetOf(other Set) bool { return s.Difference(other).IsEmpty() }

// Size counts the CPUs.
func (s Set) Size() (count int) {
	for _, word := range s.words {
		count += bits.OnesCount64(word)
	}
	return count
}

// List returns the CPUs in ascending order.
func (s Set) List() []int {
	cpus := make([]int, 0, s.Size())
	for i, word := range s.words {
		for ; word != 0; word &= word - 1 {
			cpus = append(cpus, i*wordBits+bits.TrailingZeros64(word))
		}
	}
	return cpus
}

// String returns the kernel's list format.
func (s Set) String() string {
	var spans []string
	for cpus := s.List(); len(cpus) > 0; {
		span, length := strconv.Itoa(cpus[0]), 1
		for length < len(cpus) && cpus[length] == cpus[0]+length {
			length++
		}
		if length > 1 {
			span += "-" + strconv.Itoa(cpus[length-1])
		}
		spans, cpus = append(spans, span), cpus[length:]
	}
	return strings.Join(spans, ",")
}
