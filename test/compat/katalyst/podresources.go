package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"

	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

// printPodResources makes the two calls of Katalyst's reporter, and prints the replies as its types decode them.
func printPodResources(args []string) error {
	flags := flag.NewFlagSet("pod-resources", flag.ExitOnError)
	socket := flags.String("socket", pluginapi.KubeletSocket, "the kubelet's pod-resources socket")
	if err := flags.Parse(args); err != nil {
		return err
	}
	conn, err := dial(*socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	client := podresourcesapi.NewPodResourcesListerClient(conn)
	list, err := client.List(ctx, &podresourcesapi.ListPodResourcesRequest{})
	if err != nil {
		return fmt.Errorf("list pod resources: %w", err)
	}
	allocatable, err := client.GetAllocatableResources(ctx, &podresourcesapi.AllocatableResourcesRequest{})
	if err != nil {
		return fmt.Errorf("get allocatable resources: %w", err)
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"pods": list.PodResources, "allocatable": allocatable.Resources})
}
