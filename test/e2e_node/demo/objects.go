package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	nrt "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper"
	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2/helper/attribute"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	katalyst "github.com/kubewharf/katalyst-api/pkg/apis/node/v1alpha1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
)

func (d *demo) publish(ctx context.Context) error {
	d.say("topology-reporter keeps these two objects up to date in the API server.")
	var topology *nrt.NodeResourceTopology
	var custom *katalyst.CustomNodeResource
	api := published.On(d.node.ControlPlane)
	err := await(ctx, "the published objects", func(ctx context.Context) (err error) {
		if topology, err = api.NodeResourceTopology(ctx, d.node.Name); err != nil {
			return err
		}
		if custom, err = api.CustomNodeResource(ctx, d.node.Name); err != nil {
			return err
		}
		if !strings.Contains(table(cnrRows(custom.Status.TopologyZone, "")...), "/db") {
			return errors.New("the CustomNodeResource does not list db")
		}
		return d.checkFingerprint(ctx, topology)
	})
	if err != nil {
		return err
	}

	d.exhibit("NodeResourceTopology, for the topology-aware scheduler plugin", describeNRT(topology))
	d.exhibit("CustomNodeResource, for Katalyst's scheduler", "topologyPolicy: "+string(custom.Status.TopologyPolicy)+"\n"+
		table(append([][]string{{"ZONE", "CONSUMER", "HOLDS"}}, cnrRows(custom.Status.TopologyZone, "")...)...))

	topology.ManagedFields, custom.ManagedFields = nil, nil
	return errors.Join(d.save("noderesourcetopology.yaml", topology), d.save("customnoderesource.yaml", custom))
}

// checkFingerprint does what the scheduler does before it trusts the object.
func (d *demo) checkFingerprint(ctx context.Context, topology *nrt.NodeResourceTopology) error {
	pods, err := d.node.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Pending"})
	if err != nil {
		return err
	}
	fingerprint := podfingerprint.NewFingerprint(len(pods.Items))
	for _, pod := range pods.Items {
		_ = fingerprint.Add(pod.Namespace, pod.Name) // It cannot fail.
	}
	signature, _ := attribute.Get(topology.Attributes, podfingerprint.Attribute)
	return fingerprint.Check(signature.Value)
}

func describeNRT(topology *nrt.NodeResourceTopology) string {
	var text strings.Builder
	for _, name := range []string{"topologyManagerPolicy", podfingerprint.Attribute} {
		found, _ := attribute.Get(topology.Attributes, name)
		text.WriteString(name + ": " + found.Value + "\n")
	}
	rows := [][]string{{"ZONE", "RESOURCE", "CAPACITY", "ALLOCATABLE", "AVAILABLE"}}
	for _, zone := range topology.Zones {
		name := zone.Name
		for _, info := range zone.Resources {
			if zone.Type == helper.ZoneTypeNUMANode && !info.Capacity.IsZero() {
				rows = append(rows, []string{name, path.Base(info.Name), short(info.Capacity), short(info.Allocatable), short(info.Available)})
				name = ""
			}
		}
	}
	return text.String() + table(rows...)
}

func cnrRows(zones []*katalyst.TopologyZone, indent string) [][]string {
	var rows [][]string
	for _, zone := range zones {
		var consumers, holdings []string
		for _, allocation := range zone.Allocations {
			// The consumer ends in the pod's UID.
			consumers = append(consumers, path.Dir(allocation.Consumer))
			for _, name := range slices.Sorted(maps.Keys(*allocation.Requests)) {
				holdings = append(holdings, path.Base(string(name))+" "+short((*allocation.Requests)[name]))
			}
		}
		rows = append(rows, []string{
			fmt.Sprintf("%s%s %s", indent, zone.Type, zone.Name),
			cmp.Or(strings.Join(consumers, ", "), "-"), cmp.Or(strings.Join(holdings, ", "), "-"),
		})
		rows = append(rows, cnrRows(zone.Children, indent+"  ")...)
	}
	return rows
}

// short rounds bytes down to MiB.
func short(quantity resource.Quantity) string {
	if quantity.Value() >= 1<<20 {
		return fmt.Sprintf("%dMi", quantity.Value()>>20)
	}
	return fmt.Sprint(quantity.Value())
}

func (d *demo) save(name string, object any) error {
	text, err := yaml.Marshal(object)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.dir, name), text, 0o644)
}
