// Package cgroupfile knows the cgroup v2 files that plugins set: which they may,
// how a value is written, and how the kernel prints it back.
package cgroupfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// The limits on a file. docs/protocol.md lists them.
const (
	// maxNameLength leaves room for the name within that of an entry.
	maxNameLength = 48
	maxValueBytes = 8 << 10
	maxLines      = 64
)

var (
	fileName = regexp.MustCompile(`^[a-z][a-z0-9_]*(\.[A-Za-z0-9_]*[A-Za-z0-9])+$`)
	// notSettings are parts of the names of files that report something, or act when written.
	notSettings = []string{"capacity", "current", "effective", "events", "numa_stat", "peak", "pressure", "reclaim", "stat"}
	coveredBy   = map[string]string{
		"cpu.max":         api.PropertyCPUQuota + " and " + api.PropertyCPUPeriod,
		"cpu.weight":      api.PropertyCPUShares,
		"cpu.weight.nice": api.PropertyCPUShares,
		"cpuset.mems":     api.PropertyCpusetMems,
		"memory.max":      api.PropertyMemoryLimitInBytes,
		"memory.swap.max": api.PropertyMemorySwapLimitInBytes,
	}
)

// File is the name of a cgroup v2 file, such as "pids.max".
type File string

// Of returns the file that a property sets, if it is such a property.
func Of(property string) (File, bool) {
	name, found := strings.CutPrefix(property, api.PropertyUnifiedPrefix)
	return File(name), found
}

// Property returns the property that sets the file.
func (f File) Property() string { return api.PropertyUnifiedPrefix + string(f) }

// Controller returns the controller that has the file.
func (f File) Controller() string {
	controller, _, _ := strings.Cut(string(f), ".")
	return controller
}

// Check says why a plugin may not set the file, if it may not.
func (f File) Check() error {
	switch name := string(f); {
	case strings.Contains(name, "/"):
		return errors.New("it has a path, and must be the name of a file in the container's own cgroup")
	case len(name) > maxNameLength:
		return fmt.Errorf("a name of %d characters exceeds the limit of %d", len(name), maxNameLength)
	case !fileName.MatchString(name):
		return errors.New("it is not the name of a cgroup v2 file, such as pids.max")
	case f.Controller() == "cgroup":
		return errors.New("cgroup.* files belong to the runtime")
	case slices.ContainsFunc(strings.Split(name, ".")[1:], func(part string) bool { return slices.Contains(notSettings, part) }):
		return errors.New("that file holds no setting")
	case strings.HasPrefix(name, "io.cost."):
		return errors.New("only the root cgroup has that file")
	case coveredBy[name] != "":
		return fmt.Errorf("that file is set through %s", coveredBy[name])
	// A partition would take CPUs from other containers behind the kubelet's back.
	case f.Controller() == "cpuset":
		return fmt.Errorf("a container's CPUs are set through %s", api.PropertyCpusetCpus)
	}
	return nil
}

// Known reports whether the file's format is known here. The value of any other is plain text.
func (f File) Known() bool { return f.format() != nil }

// PerDevice reports whether the file has a line for each device, which a write to another leaves alone.
func (f File) PerDevice() bool { return f.Known() && f.format().device != nil }

// Parse checks a value, and returns its settings. Those of a blank value are none.
func (f File) Parse(value string) (Settings, error) {
	if len(value) > maxValueBytes {
		return nil, fmt.Errorf("a value of %d bytes exceeds the limit of %d", len(value), maxValueBytes)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return (r < ' ' || r > '~') && r != '\n' && r != '\t' }) {
		return nil, fmt.Errorf("%+.32q is not printable ASCII", value)
	}
	lines := linesOf(value)
	if len(lines) > maxLines {
		return nil, fmt.Errorf("%d lines exceed the limit of %d", len(lines), maxLines)
	}
	format, settings := f.format(), Settings{}
	if format == nil {
		return plainText(lines), nil
	}
	for _, line := range lines {
		if err := format.parseLine(line, settings); err != nil {
			return nil, fmt.Errorf("%.64q: %w", line, err)
		}
	}
	return settings, nil
}

// Unmet returns what the kernel has, going by the file's content, for each
// wanted setting that is not in force. A value that it has only rounded is in force.
func (f File) Unmet(wanted Settings, content string) Settings {
	format, unmet := f.format(), Settings{}
	printed := plainText(linesOf(content))
	if format != nil {
		printed = format.read(content)
	}
	for setting, want := range wanted {
		found, listed := printed[setting]
		if format != nil && !listed {
			found = format.unlisted
		}
		if found != want && (format == nil || found != format.rounded(want)) {
			unmet[setting] = found
		}
	}
	return unmet
}

// linesOf returns the lines that are not blank, with single spaces between their words.
func linesOf(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

func plainText(lines []string) Settings {
	if len(lines) == 0 {
		return Settings{}
	}
	return Settings{{}: strings.Join(lines, "\n")}
}
