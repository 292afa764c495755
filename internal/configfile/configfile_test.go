package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/api/resource"
)

type section struct {
	CPUs  string `json:"cpus"`
	Whole Bool   `json:"whole,omitempty"`
}

type settings struct {
	CPU    section             `json:"cpu"`
	Extra  *section            `json:"extra"`
	Name   string              `json:"name"`
	Speed  Uint32              `json:"speed"`
	Nodes  []Int               `json:"nodes"`
	Memory map[string]Quantity `json:"memory"`
}

func load(t *testing.T, text string) (settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	config := settings{Name: "default"}
	err := Load(path, &config)
	return config, err
}

func TestLoadReadsWhatPeopleSave(t *testing.T) {
	const plain = "# Node settings\ncpu:\n  cpus: 0 # housekeeping\n  whole: true\nnodes: [0, 10]\nmemory:\n  0: 1Gi\nspeed: 100\n"
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	for name, text := range map[string]string{
		"plain":                plain,
		"CRLF":                 strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":                  "\ufeff" + plain,
		"UTF-16":               utf16(unicode.LittleEndian, plain),
		"UTF-16LE with //":     utf16(unicode.LittleEndian, "// first\r\n"+plain+"  // last"),
		"UTF-16BE with //":     utf16(unicode.BigEndian, "// first\r\n"+plain+"  // last"),
		"markers":              "---\n" + plain + "---\n",
		"empty value":          plain + "name:\n",
		"quoted":               strings.NewReplacer("true", `"yes"`, "10]", "'010']").Replace(plain),
		"zero-padded":          strings.NewReplacer("100", "0100", "10]", "010]").Replace(plain),
		"empty first document": "---\n---\n" + plain,
		"anchor":               strings.NewReplacer("cpus: 0", "cpus: &first 0", "[0,", "[*first,").Replace(plain),
		"JSON": "\ufeff// Node settings\r\n{\r\n\t// housekeeping\r\n\t\"cpu\":{\"cpus\":\"0\",\"whole\":true},\r\n\t\"nodes\":[0,10.0],\r\n" +
			"\t\"memory\":{\"0\":\"1Gi\"},\"speed\":100\r\n}",
	} {
		t.Run(name, func(t *testing.T) {
			config, err := load(t, text)
			require.NoError(t, err)
			require.Equal(t, settings{
				CPU: section{CPUs: "0", Whole: true}, Name: "default", Speed: 100, Nodes: []Int{0, 10},
				Memory: map[string]Quantity{"0": {resource.MustParse("1Gi")}},
			}, config)
		})
	}
}

func TestLoadKeepsDefaultsForAnEmptyFile(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "{}"} {
		config, err := load(t, text)
		require.NoError(t, err)
		require.Equal(t, settings{Name: "default"}, config)
	}
}

func TestLoadNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"cpu:\n  CPUs: 1":              `config.yaml: unknown field "cpu.CPUs"`,
		"cpu\u200b: {}":                `unknown field "cpu\u200b"`,
		"cpu: {cpus: 0,4}":             `unknown field "cpu.4"`,
		"extra: {whole: maybe}":        `"extra.whole": bad value "maybe": want true or false`,
		"nodes: [0, 1.5]":              `"nodes": bad value "1.5": want a whole number`,
		"speed: -1":                    `"speed": bad value "-1": want a whole number from 0`,
		"speed: 1\u00a0000":            `"speed": bad value "1\u00a0000"`,
		"memory: {0: 1GB}":             `"memory": bad value "1GB": want a quantity`,
		"memory: {0: [1Gi]}":           `"memory": want a single value`,
		"name: \xff":                   "invalid leading UTF-8 octet",
		"\ufeffname: \xff":             "invalid leading UTF-8 octet",
		"nodes: 1":                     `"nodes": want a list`,
		"cpu: {cpus: [0, 1]}":          `"cpu.cpus": want a single value`,
		"cpu: 1":                       `"cpu": want keys and values`,
		"speed=1":                      `config.yaml: want keys and values`,
		"speed: 1\n\nspeed: 2":         `line 3: mapping key "speed" already defined at line 1`,
		"speed: 1\n---\nname: a":       "line 3: a second document",
		"cpu:\n\tcpus: 1":              "line 2: found character that cannot start any token",
		strings.Repeat("#", maxSize+1): "limit of 1 MiB",
	} {
		_, err := load(t, text)
		require.ErrorContains(t, err, want)
	}
}
