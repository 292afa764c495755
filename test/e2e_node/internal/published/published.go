// Package published installs the CRDs of the objects that topology-reporter
// writes, and reads those objects with their own projects' types.
package published

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	nrt "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	katalyst "github.com/kubewharf/katalyst-api/pkg/apis/node/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// Kind is a kind of published object.
type Kind struct {
	// Path is that of the kind's collection on the API server.
	Path string
	// file is where, in _output, the build puts the project's own CRD.
	file string
}

// The kinds.
var (
	NRT = Kind{"/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies", "crds/noderesourcetopologies.yaml"}
	CNR = Kind{"/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources", "crds/customnoderesources.yaml"}
	// AgentCNR is CNR as Katalyst's real agent needs it.
	AgentCNR = Kind{CNR.Path, "testbed/katalyst/node.katalyst.kubewharf.io_customnoderesources.yaml"}
)

// API reaches the objects through a control plane.
type API struct {
	rest.Interface
}

// On returns the API of a control plane.
func On(controlPlane *testbed.ControlPlane) API {
	return API{controlPlane.Client.Discovery().RESTClient()}
}

// Install makes sure that the kinds are served.
func (a API) Install(ctx context.Context, kinds ...Kind) error {
	output, err := testbed.OutputDir()
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		text, err := os.ReadFile(filepath.Join(output, kind.file))
		if err != nil {
			return fmt.Errorf("run `make crds`: %w", err)
		}
		crd, err := yaml.YAMLToJSON(text)
		if err != nil {
			return err
		}
		err = a.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").Body(crd).Do(ctx).Error()
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("install %s: %w", kind.file, err)
		}
		err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
			return a.Get().AbsPath(kind.Path).Do(ctx).Error() == nil, nil
		})
		if err != nil {
			return fmt.Errorf("wait for %s: %w", kind.Path, err)
		}
	}
	return nil
}

// NodeResourceTopology reads a node's object.
func (a API) NodeResourceTopology(ctx context.Context, node string) (*nrt.NodeResourceTopology, error) {
	return read[nrt.NodeResourceTopology](ctx, a, NRT, node)
}

// CustomNodeResource reads a node's object.
func (a API) CustomNodeResource(ctx context.Context, node string) (*katalyst.CustomNodeResource, error) {
	return read[katalyst.CustomNodeResource](ctx, a, CNR, node)
}

func read[T any](ctx context.Context, api API, kind Kind, node string) (*T, error) {
	body, err := api.Get().AbsPath(kind.Path, node).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	object := new(T)
	return object, json.Unmarshal(body, object)
}
