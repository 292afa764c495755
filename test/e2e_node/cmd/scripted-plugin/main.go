// Command scripted-plugin runs package scripted on a test node.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: scripted-plugin RESOURCE INSTANCE")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	err := scripted.Serve(ctx, os.Args[1], os.Args[2])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
