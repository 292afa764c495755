// Command node-agent launches a test node and is its first process. Only the
// testbed package runs it.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/agent"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "node-agent:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "guest":
		return agent.BootGuest()
	case len(args) == 1 && args[0] == "service":
		return agent.ServeUnderSystemd()
	case len(args) == 3 && args[0] == "launch":
		return agent.Launch(args[1], args[2])
	case len(args) == 2 && args[0] == "enter":
		return agent.Enter(args[1])
	case len(args) == 2 && args[0] == "namespaces":
		return agent.BootNamespaces(args[1])
	}
	return errors.New("this program is started by the testbed, not by hand")
}
