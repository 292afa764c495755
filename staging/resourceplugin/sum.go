package resourceplugin

import (
	"math/big"
	"strconv"
)

// sum adds quantities exactly, as the decimals that pods and settings wrote. With
// floats the result depends on the order, and 1 - 0.1 - 0.2 - 0.3 has no room for 0.4.
type sum struct{ total big.Rat }

// add takes a finite quantity, which may be negative.
func (s *sum) add(quantity float64) {
	var term big.Rat
	if whole := int64(quantity); float64(whole) == quantity {
		term.SetInt64(whole)
	} else {
		term.SetString(strconv.FormatFloat(quantity, 'e', -1, 64))
	}
	s.total.Add(&s.total, &term)
}

func (s *sum) float() float64 {
	nearest, _ := s.total.Float64()
	return nearest
}

// sums holds a sum for each location.
type sums map[Location]*sum

func (s sums) at(location Location) *sum {
	if s[location] == nil {
		s[location] = &sum{}
	}
	return s[location]
}
