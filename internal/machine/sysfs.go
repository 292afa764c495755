package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// sysfs reads the kernel's formats, and keeps the first error. A missing file is
// empty, since which ones exist depends on the architecture and the kernel's age.
type sysfs struct {
	tree fs.FS
	err  error
}

func (s *sysfs) check(path string, err error) {
	if err != nil && s.err == nil && !errors.Is(err, fs.ErrNotExist) {
		s.err = fmt.Errorf("%s: %w", path, err)
	}
}

func (s *sysfs) text(path string) string {
	data, err := fs.ReadFile(s.tree, path)
	s.check(path, err)
	// Some kernels end a list with a NUL.
	return strings.Trim(string(data), " \n\x00")
}

func (s *sysfs) number(path, text string) uint64 {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	s.check(path, err)
	return n
}

func (s *sysfs) names(dir string) []string {
	entries, err := fs.ReadDir(s.tree, dir)
	s.check(dir, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// numbered returns the sorted numbers of the entries with names such as node12.
func (s *sysfs) numbered(dir, prefix string) []int {
	var ids []int
	for _, name := range s.names(dir) {
		if id, err := strconv.Atoi(strings.TrimPrefix(name, prefix)); err == nil {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *sysfs) list(path string) cpuset.CPUSet {
	text := s.text(path)
	// An empty list, on some kernels.
	if text == "(null)" {
		return cpuset.New()
	}
	cpus, err := ParseList(text)
	s.check(path, err)
	return cpus
}

// cpus reads a list, or else the hexadecimal mask that older kernels have in its place.
func (s *sysfs) cpus(list, mask string) cpuset.CPUSet {
	if cpus := s.list(list); !cpus.IsEmpty() {
		return cpus
	}
	digits := strings.ReplaceAll(s.text(mask), ",", "")
	var cpus []int
	for i := range len(digits) {
		digit, err := strconv.ParseUint(digits[len(digits)-1-i:][:1], 16, 4)
		s.check(mask, err)
		for bit := range 4 {
			if digit>>bit&1 == 1 {
				cpus = append(cpus, 4*i+bit)
			}
		}
	}
	return cpuset.New(cpus...)
}
