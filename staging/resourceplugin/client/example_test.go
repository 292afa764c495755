package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

func ExampleSocketPath() {
	fmt.Println(client.SocketPath("/var/lib/kubelet"))
	// Output: /var/lib/kubelet/pod-resources/kubelet.sock
}

// It needs a node, and root.
func ExampleClient_List() {
	kubelet, err := client.New(client.SocketPath("/var/lib/kubelet"))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = kubelet.Close() }()
	pods, err := kubelet.List(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	for _, pod := range pods {
		for _, container := range pod.Containers {
			for _, held := range container.Resources {
				fmt.Println(pod.Name, container.Name, held.ResourceName, held.AggregatedQuantity)
			}
		}
	}
}
