package cgroupfile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Setting is a part of a file that can be written without touching the rest. In
// "8:0 wbps=100" it is {"8:0", "wbps"}. A file with a single value has the zero Setting.
type Setting struct {
	Device, Key string
}

// Settings holds values in canonical form.
type Settings map[Setting]string

// String returns the canonical text, which has a line for each device. The kernel takes one line in a write.
func (s Settings) String() string {
	var text strings.Builder
	sorted := slices.SortedFunc(maps.Keys(s), func(a, b Setting) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Key, b.Key)) })
	for i, setting := range sorted {
		if i == 0 || setting.Device != sorted[i-1].Device {
			text.WriteString("\n" + setting.Device)
		}
		text.WriteString(" ")
		if setting.Key != "" {
			text.WriteString(setting.Key + "=")
		}
		text.WriteString(s[setting])
	}
	return strings.TrimSpace(text.String())
}

// Contradicts reports whether the two give some setting different values.
func (s Settings) Contradicts(other Settings) bool {
	for setting, value := range s {
		if theirs, found := other[setting]; found && theirs != value {
			return true
		}
	}
	return false
}
