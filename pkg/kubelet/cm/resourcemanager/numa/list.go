package numa

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// ParseList parses the kernel's list format, for IDs below limit.
func ParseList(list string, limit int) (cpuset.CPUSet, error) {
	// cpuset.Parse expands ranges, so "0-2000000000" has to be stopped first.
	for _, field := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '-' }) {
		id, err := strconv.Atoi(field)
		if err != nil {
			return cpuset.New(), fmt.Errorf("%.32q is not a number", field)
		}
		if id >= limit {
			return cpuset.New(), fmt.Errorf("%d does not exist", id)
		}
	}
	return cpuset.Parse(list)
}
