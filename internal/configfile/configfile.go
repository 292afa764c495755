// Package configfile reads our programs' configuration files.
//
// A file is YAML or JSON, in UTF-8 or, with a byte order mark, UTF-16. Comments
// start with #, or with // on a line of their own. Nothing else is ignored: an
// unknown key, a repeated key, a bad value or a second document is an error.
package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"

	goyaml "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const maxSize = 1 << 20

var slashComment = regexp.MustCompile(`(?m)^[ \t]*//.*`)

// Load reads the file into the struct that config points to, by its json tags.
// Fields that the file leaves out keep their values.
//
// Quotes never matter, because each value reaches its field as text. So a value's
// field is a string or an encoding.TextUnmarshaler, such as [Bool] or [Int].
func Load(path string, config any) error { return read(path, config, kjson.DisallowUnknownFields) }

// LoadPart is Load for another program's file, whose other keys it ignores.
func LoadPart(path string, config any) error {
	return read(path, config, kjson.DisallowDuplicateFields)
}

func read(path string, config any, strictness kjson.StrictOption) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return err
	}
	if len(data) > maxSize {
		return fmt.Errorf("%s: larger than the limit of 1 MiB for a configuration file", path)
	}
	if err := decode(data, config, strictness); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decode(data []byte, config any, strictness kjson.StrictOption) error {
	// The fallback is not the UTF-8 decoder, which would replace invalid bytes and so hide them.
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	if data, err = onlyDocument(slashComment.ReplaceAll(data, nil)); err != nil {
		return err
	}
	if data, err = yaml.YAMLToJSONStrict(data); err != nil {
		return err
	}
	unknown, err := kjson.UnmarshalStrict(data, config, strictness)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return describe(mismatch)
	}
	return errors.Join(append(unknown, err)...)
}

// onlyDocument returns the file's one document with its values quoted. Left to
// itself, YAMLToJSONStrict would ignore a second document and read 010 as 8.
func onlyDocument(data []byte) (only []byte, err error) {
	for decoder := goyaml.NewDecoder(bytes.NewReader(data)); ; {
		var document goyaml.Node
		var content any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return only, nil
		} else if err != nil {
			return nil, err
		}
		// This also finds repeated keys, while their lines are still the file's.
		if err := document.Decode(&content); err != nil {
			return nil, err
		}
		if content == nil {
			continue
		}
		if only != nil {
			return nil, fmt.Errorf("line %d: a second document; put all settings in one", document.Content[0].Line)
		}
		quote(&document)
		if only, err = goyaml.Marshal(&document); err != nil {
			return nil, err
		}
	}
}

func quote(node *goyaml.Node) {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	if node.Kind == goyaml.ScalarNode && node.ShortTag() != "!!null" {
		node.Tag, node.Style = "!!str", goyaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quote(child)
	}
}

// describe speaks of keys and values, where the decoder speaks of Go's types.
func describe(mismatch *json.UnmarshalTypeError) error {
	problem := "want a single value"
	switch {
	case mismatch.Type == badValueType:
		problem = mismatch.Value
	case mismatch.Type.Implements(textType) || reflect.PointerTo(mismatch.Type).Implements(textType):
	case mismatch.Type.Kind() == reflect.Struct || mismatch.Type.Kind() == reflect.Map:
		problem = "want keys and values, each as in `key: value`"
	case mismatch.Type.Kind() == reflect.Slice:
		problem = "want a list"
	}
	if mismatch.Field == "" {
		return errors.New(problem)
	}
	return fmt.Errorf("%q: %s", mismatch.Field, problem)
}
