package cgroupfile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxWord = "max"
	// noLimitFrom is where a count of bytes stands for no limit.
	noLimitFrom = 1 << 62
)

// valueType checks one value, and returns its canonical form.
type valueType func(text string) (string, error)

func between(least, most uint64) valueType {
	return func(text string) (string, error) {
		number, err := strconv.ParseUint(text, 10, 64)
		if err != nil || number < least || number > most {
			return "", fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return strconv.FormatUint(number, 10), nil
	}
}

func or(word string, otherwise valueType) valueType {
	return func(text string) (string, error) {
		if text == word {
			return word, nil
		}
		value, err := otherwise(text)
		if err != nil {
			return "", fmt.Errorf("%w, or %s", err, word)
		}
		return value, nil
	}
}

// limit is a number or "max". From none on, a number is the same as "max".
func limit(least, none uint64) valueType {
	return or(maxWord, func(text string) (string, error) {
		number, err := strconv.ParseUint(text, 10, 64)
		if err != nil || number < least {
			return "", fmt.Errorf("want a whole number of at least %d", least)
		}
		return limitText(number, none), nil
	})
}

// size is a limit in bytes. Its canonical form has no suffix, since runtimes pass none to systemd.
func size(least uint64) valueType {
	return or(maxWord, func(text string) (string, error) {
		bytes, ok := parseSize(text)
		if !ok || bytes < least {
			return "", fmt.Errorf("want at least %d bytes, as a whole number that may end in K, M, G or T", least)
		}
		return limitText(bytes, noLimitFrom), nil
	})
}

func limitText(number, none uint64) string {
	if number >= none {
		return maxWord
	}
	return strconv.FormatUint(number, 10)
}

func parseSize(text string) (bytes uint64, ok bool) {
	shift := 0
	for i, suffix := range []string{"K", "M", "G", "T"} {
		if digits, found := strings.CutSuffix(strings.ToUpper(text), suffix); found {
			text, shift = digits, 10*(i+1)
			break
		}
	}
	number, err := strconv.ParseUint(text, 10, 64)
	return min(number, math.MaxUint64>>shift) << shift, err == nil
}

var decimal = regexp.MustCompile(`^\d{1,3}(\.\d{1,2})?$`)

// percentage is a share of a CPU's capacity, which the kernel keeps in 1,024ths.
func percentage(text string) (string, error) {
	percent, _ := strconv.ParseFloat(text, 64)
	switch {
	case text == maxWord:
		return maxWord, nil
	case !decimal.MatchString(text) || percent > 100:
		return "", errors.New("want a percentage with at most two decimals, or max")
	case math.Round(percent*1024/100) == 1024:
		return maxWord, nil
	}
	return strconv.FormatFloat(percent, 'f', 2, 64), nil
}
