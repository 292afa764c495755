// Package configfile reads our programs' configuration files.
//
// A file is YAML or JSON, in UTF-8 or, with a byte order mark, UTF-16. Comments
// start with #, or with // on a line of their own. Nothing else is ignored: an
// unknown key, a repeated key, a bad value or a second document is an error that
// gives the line and the key's full path.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const maxSize = 1 << 20

var slashComment = regexp.MustCompile(`(?m)^(\x{FEFF}?)[ \t]*//.*`)

// pastedMistakes are the causes of a syntax error that are hard to see.
var pastedMistakes = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence"},
	{regexp.MustCompile(`\x{A0}`), "has a no-break space"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab, which only JSON allows"},
}

// Load reads the file into the struct that config points to. Keys are the names
// in its json tags. Fields that the file leaves out or empty keep their values,
// so set the defaults first.
//
// Fields can be structs, pointers, slices, maps with string keys, strings,
// booleans, numbers, time.Duration, and types that unmarshal themselves from text
// or from a JSON string, such as resource.Quantity.
func Load(path string, config any) error {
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
	if err := parse(data, config); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parse(data []byte, config any) error {
	data = slashComment.ReplaceAll(data, []byte("$1"))
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	found := false
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return explain(err, data)
		}
		root := document.Content[0]
		if isNull(root) {
			continue
		}
		if found {
			return fmt.Errorf("line %d: a second document; put all settings in one", root.Line)
		}
		found = true
		if err := decode(root, reflect.ValueOf(config).Elem(), ""); err != nil {
			return err
		}
	}
}

func explain(err error, data []byte) error {
	for _, mistake := range pastedMistakes {
		if at := mistake.pattern.FindIndex(data); at != nil {
			return fmt.Errorf("%w (line %d %s)", err, 1+bytes.Count(data[:at[0]], []byte("\n")), mistake.cause)
		}
	}
	return err
}
