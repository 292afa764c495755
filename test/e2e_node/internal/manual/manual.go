// Package manual reads the blocks of commands and settings in docs, so that specs can run them as written.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Section is a part of the manual, such as Section{"deploy.md", "Removing"}.
type Section struct {
	Page, Heading string
}

// The comments with which a block of commands says where it runs.
const (
	OnNode        = "# On the node\n"
	OnWorkstation = "# On your workstation\n"
)

var blockOrHeading = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$|^##+ ([^\n]+)$")

// Block is a fenced block of a page.
type Block struct {
	Section        Section
	Language, Text string
}

// IsStep reports whether a block holds commands that say where they run.
func (b Block) IsStep() bool {
	return b.Language == "sh" && (strings.HasPrefix(b.Text, OnNode) || strings.HasPrefix(b.Text, OnWorkstation))
}

// Find returns the blocks of a page in docs that match. There must be some.
func Find(checkout, page string, match func(Block) bool) ([]Block, error) {
	text, err := os.ReadFile(filepath.Join(checkout, "docs", page))
	if err != nil {
		return nil, err
	}
	var blocks []Block
	section := Section{Page: page}
	for _, found := range blockOrHeading.FindAllStringSubmatch(string(text), -1) {
		if found[3] != "" {
			section.Heading = found[3]
		} else if b := (Block{section, found[1], found[2]}); match(b) {
			blocks = append(blocks, b)
		}
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("docs/%s has no such block", page)
	}
	return blocks, nil
}
