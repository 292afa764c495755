package configfile

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

var (
	textType     = reflect.TypeFor[encoding.TextUnmarshaler]()
	badValueType = reflect.TypeFor[error]()
)

// BadValue is the error for an UnmarshalText to return, so that Load can name
// the key. The decoder adds that to no other type of error.
func BadValue(text []byte, want string) error {
	return &json.UnmarshalTypeError{Type: badValueType, Value: fmt.Sprintf("bad value %+.60q: want %s", text, want)}
}

// Bool is true, yes or on, or false, no or off, in any case.
type Bool bool

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bool) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "true", "yes", "on":
		*b = true
	case "false", "no", "off":
		*b = false
	default:
		return BadValue(text, "true or false")
	}
	return nil
}

// Int is a whole decimal number.
type Int int

// UnmarshalText implements encoding.TextUnmarshaler.
func (i *Int) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.TrimSuffix(string(text), ".0"))
	if err != nil {
		return BadValue(text, "a whole number")
	}
	*i = Int(n)
	return nil
}

// Uint32 is a whole decimal number that is not negative.
type Uint32 uint32

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Uint32) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(strings.TrimSuffix(string(text), ".0"), 10, 32)
	if err != nil {
		return BadValue(text, "a whole number from 0 to 4294967295")
	}
	*u = Uint32(n)
	return nil
}

// Quantity is a Kubernetes quantity. It does not embed one, whose own errors
// would name no key.
type Quantity struct{ Value resource.Quantity }

// boundedQuantity keeps out long numbers and exponents, which take for ever to parse.
var boundedQuantity = regexp.MustCompile(`^[-+]?[\d.]{1,40}([eE][-+]?\d{1,2}|[A-Za-z]{0,2})$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (q *Quantity) UnmarshalText(text []byte) (err error) {
	if trimmed := strings.TrimSpace(string(text)); boundedQuantity.MatchString(trimmed) {
		if q.Value, err = resource.ParseQuantity(trimmed); err == nil {
			return nil
		}
	}
	return BadValue(text, "a quantity such as 512Mi or 2Gi")
}
