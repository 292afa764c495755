package conformance_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	rp "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/conformance"
)

// This plugin never checks for room. In a test, call Test instead, which fails it.
func ExampleRun() {
	root, err := os.MkdirTemp("", "rp")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(root) }()
	server, err := rp.Start(context.Background(), rp.Options{KubeletRootDir: root, Logger: slog.New(slog.DiscardHandler)}, rp.Plugin{
		Resource: "example.com/queues",
		Zones:    func() []rp.Zone { return []rp.Zone{{Capacity: 4}} },
		Allocate: func(_ context.Context, request rp.Request, _ *rp.State) (rp.Allocation, error) {
			return rp.Allocation{Amounts: []rp.Amount{{Quantity: request.Quantity}}}, nil
		},
	})
	if err != nil {
		panic(err)
	}
	defer server.Stop()

	report, err := conformance.Run(context.Background(), server.Socket("example.com/queues"), conformance.Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println(report.Failed())
	for _, result := range report.Results {
		if result.Outcome == conformance.Failed {
			fmt.Println(result.Check)
		}
	}
	// Output:
	// true
	// totals
}
