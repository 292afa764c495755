package framework

import (
	"context"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"k8s.io/apimachinery/pkg/util/version"
)

// KubeletAtLeast reports whether the node's kubelet, which need not be running,
// is of a Kubernetes minor such as "1.36" or a later one.
func (n *Node) KubeletAtLeast(ctx context.Context, minor string) bool {
	ginkgo.GinkgoHelper()
	built := strings.TrimPrefix(strings.TrimSpace(Must(n.Run(ctx, "kubelet", "--version"))), "Kubernetes ")
	return Must(version.ParseGeneric(built)).AtLeast(version.MustParseGeneric(minor))
}
