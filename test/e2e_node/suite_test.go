//go:build e2e

// Package e2enode holds the specs that run on a real node. `make test-node`
// builds what they need and runs them; the e2e tag keeps them out of `go test ./...`.
package e2enode

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
)

func TestNode(t *testing.T) {
	framework.SetUpSuite()
	RunSpecs(t, "Resource plugins on a node")
}
