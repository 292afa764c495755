package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	kjson "sigs.k8s.io/json"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/zones"
)

// format is the value of --output.
type format string

const (
	formatTable = "table"
	formatJSON  = "json"
	formatYAML  = "yaml"
)

var formats = []string{formatTable, formatJSON, formatYAML}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(formats, value) {
		return fmt.Errorf("use one of %s", strings.Join(formats, ", "))
	}
	*f = format(value)
	return nil
}

// print writes the value as JSON or YAML, or else what describe makes of it.
func (f format) print(out io.Writer, value any, describe func(*page)) error {
	var text []byte
	var err error
	switch f {
	case formatJSON:
		text, err = toJSON(value, "  ")
	case formatYAML:
		text, err = toYAML(value)
	default:
		var p page
		describe(&p)
		text = p.text.Bytes()
	}
	if err != nil {
		return err
	}
	_, err = out.Write(text)
	return err
}

var messageJSON = protojson.MarshalOptions{EmitDefaultValues: true}

// items is a list of messages, which is encoded as {"items": [...]}.
type items[M proto.Message] []M

func (list items[M]) MarshalJSON() ([]byte, error) {
	encoded := make([]json.RawMessage, len(list))
	for i, message := range list {
		var err error
		if encoded[i], err = messageJSON.Marshal(message); err != nil {
			return nil, err
		}
	}
	return json.Marshal(map[string]any{"items": encoded})
}

// toJSON returns one line if indent is empty.
func toJSON(value any, indent string) ([]byte, error) {
	if message, ok := value.(proto.Message); ok {
		raw, err := messageJSON.Marshal(message)
		if err != nil {
			return nil, err
		}
		value = json.RawMessage(raw)
	}
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	// JSON escapes only the first 32 control characters, and terminals obey others.
	return escaped(raw.String(), func(text []byte, r rune) []byte {
		for _, unit := range utf16.AppendRune(nil, r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
		return text
	}), nil
}

func toYAML(value any) ([]byte, error) {
	text, err := toJSON(value, "")
	if err != nil {
		return nil, err
	}
	// This decoder keeps whole numbers out of floats, which would get exponents.
	var plain any
	if err := kjson.UnmarshalCaseSensitivePreserveInts(text, &plain); err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := document.Encode(plain); err != nil {
		return nil, err
	}
	quoteUnprintable(&document)
	var raw strings.Builder
	encoder := yaml.NewEncoder(&raw)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := errors.Join(encoder.Encode(&document), encoder.Close()); err != nil {
		return nil, err
	}
	return escaped(raw.String(), func(text []byte, r rune) []byte { return fmt.Appendf(text, `\U%08X`, r) }), nil
}

// quoteUnprintable picks the one style of YAML in which escapes are read as such.
func quoteUnprintable(node *yaml.Node) {
	if node.Value != printable(node.Value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnprintable(child)
	}
}

// escaped replaces the unprintable characters that an encoder has let through.
func escaped(encoded string, appendEscape func([]byte, rune) []byte) []byte {
	var text []byte
	for _, r := range encoded {
		if r == '\n' || unicode.IsPrint(r) {
			text = utf8.AppendRune(text, r)
		} else {
			text = appendEscape(text, r)
		}
	}
	return text
}

// printable escapes whatever a terminal would act on rather than show.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// page is text for a terminal. All that is added to it is made printable.
type page struct {
	text bytes.Buffer
}

func (p *page) linef(format string, args ...any) {
	p.text.WriteString(strings.TrimRight(printable(fmt.Sprintf(format, args...)), " ") + "\n")
}

// table aligns the rows under a header of space-separated words.
func (p *page) table(header string, rows [][]string) {
	columns := tabwriter.NewWriter(&p.text, 0, 0, 3, ' ', 0)
	for _, row := range append([][]string{strings.Fields(header)}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cmp.Or(cell, "-"))
		}
		// Writing to a buffer cannot fail.
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
}

func amount(resource string, value float64) string {
	if !(value >= 0 && value < 1<<62) {
		return fmt.Sprint(value)
	}
	quantity := zones.Quantity(v1.ResourceName(resource), value)
	return quantity.String()
}

func pairs(values map[string]string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		list = append(list, key+"="+values[key])
	}
	return strings.Join(list, " ")
}

func numbers[T int | uint32 | uint64](values []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
}
