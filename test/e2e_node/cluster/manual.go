// Package cluster sets up the testbed's cluster by the manual's own commands, and
// holds the specs that need systemd, kubeadm, a scheduler or controllers.
package cluster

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
	onNode        = "# On the node\n"
	onWorkstation = "# On your workstation\n"
)

var blockOrHeading = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$|^##+ ([^\n]+)$")

// block is a fenced block of a page.
type block struct {
	section        Section
	language, text string
}

func (b block) isStep() bool {
	return b.language == "sh" && (strings.HasPrefix(b.text, onNode) || strings.HasPrefix(b.text, onWorkstation))
}

// findBlocks returns the blocks of a page in docs that match. There must be some.
func findBlocks(checkout, page string, match func(block) bool) ([]block, error) {
	text, err := os.ReadFile(filepath.Join(checkout, "docs", page))
	if err != nil {
		return nil, err
	}
	var blocks []block
	section := Section{Page: page}
	for _, found := range blockOrHeading.FindAllStringSubmatch(string(text), -1) {
		if found[3] != "" {
			section.Heading = found[3]
		} else if b := (block{section, found[1], found[2]}); match(b) {
			blocks = append(blocks, b)
		}
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("docs/%s has no such block", page)
	}
	return blocks, nil
}
