package validation

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// list checks a list such as 0-3,8, and returns it in canonical form. One push can
// hold hundreds of lists of hundreds of CPUs, which sets would make slow.
func list(property, text string, present cpuset.CPUSet, limit int) (string, error) {
	if text == "" {
		return "", nil
	}
	var listed []bool
	for part := range strings.SplitSeq(text, ",") {
		first, last, err := parseRange(part, limit)
		if err != nil {
			return "", fmt.Errorf("%s %.64q: %w", property, text, err)
		}
		listed = append(listed, make([]bool, max(0, last+1-len(listed)))...)
		for id := first; id <= last; id++ {
			listed[id] = true
		}
	}
	var ranges []string
	var absent []int
	first := 0
	for id, in := range listed {
		if in && !present.Contains(id) {
			absent = append(absent, id)
		}
		switch {
		case !in:
			first = id + 1
		case id+1 < len(listed) && listed[id+1]:
		case id == first:
			ranges = append(ranges, strconv.Itoa(id))
		default:
			ranges = append(ranges, fmt.Sprintf("%d-%d", first, id))
		}
	}
	if len(absent) > 0 {
		return "", fmt.Errorf("%s %.64q: %.64s does not exist or is offline (the machine has %s)", property, text, cpuset.New(absent...), present)
	}
	return strings.Join(ranges, ","), nil
}

func parseRange(text string, limit int) (first, last int, err error) {
	number := func(field string) (int, error) {
		id, err := strconv.Atoi(field)
		if err != nil {
			return 0, fmt.Errorf("%.32q is not a number", field)
		}
		if id >= limit {
			return 0, fmt.Errorf("%d does not exist", id)
		}
		return id, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if first, err = number(from); err != nil || !isRange {
		return first, first, err
	}
	if last, err = number(to); err == nil && last < first {
		err = fmt.Errorf("invalid range %q (%d > %d)", text, first, last)
	}
	return first, last, err
}
