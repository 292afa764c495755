package configfile

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// decode stores node in target. The YAML library's own decoder would do, but its
// errors name Go types instead of keys, and it reads 1.5 as the integer 1.
func decode(node *yaml.Node, target reflect.Value, path string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if isNull(node) {
		return nil
	}
	if target.Kind() == reflect.Pointer {
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		return decode(node, target.Elem(), path)
	}
	switch target.Addr().Interface().(type) {
	case encoding.TextUnmarshaler, json.Unmarshaler:
		return decodeScalar(node, target, path)
	}
	switch target.Kind() {
	case reflect.Struct:
		return decodeStruct(node, target, path)
	case reflect.Map:
		return decodeMap(node, target, path)
	case reflect.Slice:
		return decodeSlice(node, target, path)
	default:
		return decodeScalar(node, target, path)
	}
}

func decodeStruct(node *yaml.Node, target reflect.Value, path string) error {
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(target.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	return eachEntry(node, path, func(key, value *yaml.Node, path string) error {
		index, known := fields[key.Value]
		if !known {
			return errorAt(key, path, "unknown key; the keys here are %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		return decode(value, target.FieldByIndex(index), path)
	})
}

func decodeMap(node *yaml.Node, target reflect.Value, path string) error {
	target.Set(reflect.MakeMap(target.Type()))
	return eachEntry(node, path, func(key, value *yaml.Node, path string) error {
		element := reflect.New(target.Type().Elem()).Elem()
		if err := decode(value, element, path); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(key.Value).Convert(target.Type().Key()), element)
		return nil
	})
}

func eachEntry(node *yaml.Node, path string, visit func(key, value *yaml.Node, path string) error) error {
	if node.Kind != yaml.MappingNode {
		return errorAt(node, path, "want keys and values, got %s", describe(node))
	}
	lines := map[string]int{}
	for entry := range slices.Chunk(node.Content, 2) {
		key := entry[0]
		keyPath := strings.TrimPrefix(path+"."+key.Value, ".")
		if line, repeated := lines[key.Value]; repeated {
			return errorAt(key, keyPath, "already set on line %d", line)
		}
		lines[key.Value] = key.Line
		if err := visit(key, entry[1], keyPath); err != nil {
			return err
		}
	}
	return nil
}

func decodeSlice(node *yaml.Node, target reflect.Value, path string) error {
	if node.Kind != yaml.SequenceNode {
		return errorAt(node, path, "want a list, got %s", describe(node))
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := decode(item, target.Index(i), fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

func decodeScalar(node *yaml.Node, target reflect.Value, path string) error {
	if node.Kind != yaml.ScalarNode {
		return errorAt(node, path, "want a single value, got %s", describe(node))
	}
	if err := setScalar(node.Value, target); err != nil {
		return errorAt(node, path, "bad value %q: %w", node.Value, err)
	}
	return nil
}

// setScalar goes by the field's type rather than by how YAML reads the text, so
// that quotes never matter.
func setScalar(text string, target reflect.Value) error {
	switch field := target.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return field.UnmarshalText([]byte(text))
	case json.Unmarshaler:
		quoted, err := json.Marshal(text)
		if err != nil {
			return err
		}
		return field.UnmarshalJSON(quoted)
	case *time.Duration:
		duration, err := time.ParseDuration(text)
		if err != nil {
			return errors.New("want a duration such as 30s")
		}
		*field = duration
		return nil
	}
	switch {
	case target.Kind() == reflect.String:
		target.SetString(text)
	case target.Kind() == reflect.Bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			target.SetBool(true)
		case "false", "no", "off":
			target.SetBool(false)
		default:
			return errors.New("want true or false")
		}
	case target.CanInt():
		n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, target.Type().Bits())
		if err != nil {
			return fmt.Errorf("want a whole number of at most %d bits", target.Type().Bits())
		}
		target.SetInt(n)
	case target.CanUint():
		n, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, target.Type().Bits())
		if err != nil {
			return fmt.Errorf("want a whole number of at most %d bits, 0 or more", target.Type().Bits())
		}
		target.SetUint(n)
	case target.CanFloat():
		n, err := json.Number(text).Float64()
		if err != nil || !json.Valid([]byte(text)) {
			return errors.New("want a number such as 0.5")
		}
		target.SetFloat(n)
	default:
		return fmt.Errorf("a %s cannot be configured", target.Type())
	}
	return nil
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return fmt.Sprintf("%.60q", node.Value)
	}
}

func errorAt(node *yaml.Node, path, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if path == "" {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	// Quoting shows the invisible characters that make a key look right.
	return fmt.Errorf("line %d: %+q: %w", node.Line, path, err)
}
