// Command katalyst stands in for Katalyst's agent in tests. It is built on
// Katalyst's own plugin skeleton and generated types, once for each supported
// version of those types, and on nothing from this repository.
package main

import (
	"fmt"
	"os"
)

func main() {
	commands := map[string]func(args []string) error{
		"plugins":       runPlugins,
		"pod-resources": printPodResources,
		"codec":         serveCodec,
	}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		fmt.Fprintf(os.Stderr, "usage: %s plugins|pod-resources|codec [flags]\n", os.Args[0])
		os.Exit(2)
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
