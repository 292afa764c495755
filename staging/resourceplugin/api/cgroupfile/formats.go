package cgroupfile

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// format is how one file is written and printed.
type format struct {
	// device matches the word that begins each line. It is nil in a file with a single value.
	device *regexp.Regexp
	// hasDefault means that a line may also be for all devices, as "default N" or just "N".
	hasDefault bool
	// values holds the type of each key. A value with no key is under "".
	values map[string]valueType
	// unlisted is the value of a setting that the kernel does not print.
	unlisted string
	// granule is what the kernel rounds a number down to a multiple of.
	granule uint64
	example string
}

const (
	defaultWord = "default"
	// maxPIDs and maxBurst are the kernel's bounds. The second is in microseconds.
	maxPIDs  = 1 << 22
	maxBurst = 1<<44 - 1
)

var (
	diskNumber   = regexp.MustCompile(`^(0|[1-9]\d{0,3}):(0|[1-9]\d{0,6})$`)
	deviceName   = regexp.MustCompile(`^[^=]+$`)
	hugePageFile = regexp.MustCompile(`^hugetlb\.([1-9]\d{0,3}[KMG])B\.(rsvd\.)?max$`)

	flag   = single(between(0, 1))
	memory = inUnitsOf(uint64(os.Getpagesize()), 0)

	formats = map[File]*format{
		"cpu.idle":       flag,
		"cpu.max.burst":  single(between(0, maxBurst)),
		"cpu.uclamp.min": single(percentage),
		"cpu.uclamp.max": single(percentage),
		"io.bfq.weight":  weights(1000),
		"io.weight":      weights(10000),
		"io.latency": {
			device: diskNumber, unlisted: maxWord, example: "8:0 target=10000",
			values: map[string]valueType{"target": limit(1, noLimitFrom)},
		},
		// Most kernels refuse a limit of 1.
		"io.max": {
			device: diskNumber, unlisted: maxWord, example: "8:0 rbps=1048576 wiops=max",
			values: map[string]valueType{
				"rbps": limit(2, noLimitFrom), "wbps": limit(2, noLimitFrom),
				"riops": limit(2, math.MaxUint32), "wiops": limit(2, math.MaxUint32),
			},
		},
		// systemd refuses 0 for this one, and for pids.max.
		"memory.high":            inUnitsOf(memory.granule, 1),
		"memory.low":             memory,
		"memory.min":             memory,
		"memory.oom.group":       flag,
		"memory.swap.high":       memory,
		"memory.zswap.max":       memory,
		"memory.zswap.writeback": flag,
		"misc.max": {
			device: deviceName, unlisted: maxWord, example: "sev 4",
			values: map[string]valueType{"": limit(0, noLimitFrom)},
		},
		"pids.max": single(or(maxWord, between(1, maxPIDs))),
		"rdma.max": {
			device: deviceName, unlisted: maxWord, example: "mlx5_0 hca_handle=2 hca_object=max",
			values: map[string]valueType{"hca_handle": limit(0, math.MaxInt32), "hca_object": limit(0, math.MaxInt32)},
		},
	}
)

func single(value valueType) *format { return &format{values: map[string]valueType{"": value}} }

func inUnitsOf(granule, least uint64) *format {
	return &format{values: map[string]valueType{"": size(least)}, granule: granule}
}

func weights(most uint64) *format {
	return &format{
		device: diskNumber, hasDefault: true, unlisted: defaultWord, example: "8:0 200",
		values: map[string]valueType{"": or(defaultWord, between(1, most))},
	}
}

// format returns nil for a file that is not known.
func (f File) format() *format {
	if match := hugePageFile.FindStringSubmatch(string(f)); match != nil {
		pageSize, _ := parseSize(match[1])
		return inUnitsOf(pageSize, 0)
	}
	return formats[f]
}

// split returns a line's device, which is "" for all of them, and its other words.
func (f *format) split(line string) (device string, words []string) {
	words = strings.Fields(line)
	switch {
	case f.device == nil, f.hasDefault && len(words) == 1:
		return "", words
	case f.hasDefault && words[0] == defaultWord:
		return "", words[1:]
	}
	return words[0], words[1:]
}

func (f *format) cut(word string) (key, value string) {
	if key, value, found := strings.Cut(word, "="); found && f.values[""] == nil {
		return key, value
	}
	return "", word
}

func (f *format) parseLine(line string, into Settings) error {
	device, words := f.split(line)
	if len(words) == 0 || device != "" && !f.device.MatchString(device) {
		return fmt.Errorf("want a line such as %q", f.example)
	}
	for _, word := range words {
		key, text := f.cut(word)
		if f.values[key] == nil {
			return fmt.Errorf("want KEY=VALUE, where KEY is one of %s", strings.Join(slices.Sorted(maps.Keys(f.values)), ", "))
		}
		value, err := f.values[key](text)
		if err != nil {
			return err
		}
		if device == "" && value == defaultWord {
			return errors.New("only a device can have the default weight")
		}
		if _, repeated := into[Setting{device, key}]; repeated {
			return errors.New("it gives one setting two values")
		}
		into[Setting{device, key}] = value
	}
	return nil
}

// read returns what the kernel prints, which may be more than a plugin could set.
func (f *format) read(content string) Settings {
	settings := Settings{}
	for _, line := range linesOf(content) {
		device, words := f.split(line)
		for _, word := range words {
			key, text := f.cut(word)
			if f.values[key] == nil {
				continue
			}
			if value, err := f.values[key](text); err == nil {
				text = value
			}
			settings[Setting{device, key}] = text
		}
	}
	return settings
}

func (f *format) rounded(value string) string {
	if number, err := strconv.ParseUint(value, 10, 64); err == nil && f.granule > 0 {
		return strconv.FormatUint(number-number%f.granule, 10)
	}
	return value
}
