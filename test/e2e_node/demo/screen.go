package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"
)

const (
	indent    = "     "
	textWidth = 74

	bold = "1"
	dim  = "2"
	cyan = "36"
)

// screen prints to standard output, with some colour if that is a terminal.
type screen struct {
	styled bool
	start  time.Time
}

func newScreen() screen {
	styled := term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return screen{styled: styled, start: time.Now()}
}

func (s screen) style(code, text string) string {
	if !s.styled {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

func (s screen) heading(text string) {
	fmt.Printf("\n%s\n\n", s.style(bold, text))
}

func (s screen) progress(step string) {
	s.say(s.style(dim, fmt.Sprintf("%3.0fs", time.Since(s.start).Seconds())) + "  " + step)
}

func (s screen) say(text string) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\n"), "\n") {
		fmt.Println(strings.TrimRight(indent+line, " "))
	}
}

// exhibit shows something that was read from the node, under its source.
func (s screen) exhibit(source, text string) {
	fmt.Println()
	s.say(s.style(cyan, source))
	s.say(text)
}

func table(rows ...[]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush()
	return text.String()
}

// wrap breaks text between words, and starts later lines with the prefix.
func wrap(text, prefix string) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len(prefix)+len(lines[last])+len(word) < textWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n"+prefix)
}
