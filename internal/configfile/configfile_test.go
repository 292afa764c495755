package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/api/resource"
)

type section struct {
	CPUs  string `json:"cpus"`
	Whole bool   `json:"whole,omitempty"`
}

type settings struct {
	CPU    section                      `json:"cpu"`
	Extra  *section                     `json:"extra"`
	Period time.Duration                `json:"period"`
	Ratio  float64                      `json:"ratio"`
	Nodes  []int                        `json:"nodes"`
	Memory map[string]resource.Quantity `json:"memory"`
}

func load(t *testing.T, text string) (settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	config := settings{Period: time.Minute}
	err := Load(path, &config)
	return config, err
}

func TestLoadReadsWhatPeopleSave(t *testing.T) {
	const plain = "# Node settings\ncpu:\n  cpus: 0 # housekeeping\n  whole: true\nnodes: [0, 10]\nmemory:\n  0: 1Gi\nratio: 0.5\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"plain":       plain,
		"CRLF":        strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":         "\ufeff" + plain,
		"UTF-16":      utf16,
		"markers":     "---\n" + plain + "---\n",
		"empty value": plain + "period:\n",
		"quoted":      strings.NewReplacer("true", `"yes"`, "10]", "'010']").Replace(plain),
		"JSON": "\ufeff// Node settings\r\n{\r\n\t// housekeeping\r\n\t\"cpu\":{\"cpus\":\"0\",\"whole\":true},\r\n\t\"nodes\":[0,10.0],\r\n" +
			"\t\"memory\":{\"0\":\"1Gi\"},\"ratio\":0.5\r\n}",
	} {
		t.Run(name, func(t *testing.T) {
			config, err := load(t, text)
			require.NoError(t, err)
			require.Equal(t, settings{
				CPU: section{CPUs: "0", Whole: true}, Period: time.Minute, Ratio: 0.5, Nodes: []int{0, 10},
				Memory: map[string]resource.Quantity{"0": resource.MustParse("1Gi")},
			}, config)
		})
	}
}

func TestLoadKeepsDefaultsForAnEmptyFile(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "{}"} {
		config, err := load(t, text)
		require.NoError(t, err)
		require.Equal(t, settings{Period: time.Minute}, config)
	}
}

func TestLoadNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"cpu:\n  CPUs: 1":                     `config.yaml: line 2: "cpu.CPUs": unknown key; the keys here are cpus, whole`,
		"cpu\u200b: {}":                       `"cpu\u200b": unknown key`,
		"extra: {whole: maybe}":               `line 1: "extra.whole": bad value "maybe": want true or false`,
		"nodes: [0, 1.5]":                     `"nodes[1]": bad value "1.5": want a whole number`,
		"nodes: 1":                            `"nodes": want a list, got "1"`,
		"cpu: {cpus: [0, 1]}":                 `"cpu.cpus": want a single value, got a list`,
		"cpu: {cpus: 0,4}":                    `"cpu.4": unknown key`,
		"memory: {0: 1GB}":                    `"memory.0": bad value "1GB"`,
		"period: 30":                          `"period": bad value "30": want a duration`,
		"ratio: NaN":                          `"ratio": bad value "NaN"`,
		"period: 1s\nperiod: 2s":              `line 2: "period": already set on line 1`,
		"period: 1s\n---\nratio: 1":           "line 3: a second document",
		"period=1s":                           `line 1: want keys and values, got "period=1s"`,
		"cpu:\n\tcpus: 1":                     "line 2 is indented with a tab",
		"cpu:\n  cpus:\u00a01\n  whole: true": "line 2 has a no-break space",
		"```yaml\nratio: 1\n```":              "line 1 is a Markdown fence",
		strings.Repeat("#", maxSize+1):        "limit of 1 MiB",
	} {
		_, err := load(t, text)
		require.ErrorContains(t, err, want)
	}
}
