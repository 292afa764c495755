package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/dra"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/published"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

const (
	nicBandwidth v1.ResourceName = "resource-plugins.kubeletresourceplugins.github.io/nic-bandwidth"

	pluginConfigPath = "/etc/numa-plugins.yaml"
	pluginConfig     = `cpu: {reservedCPUs: "0", allowedAnnotations: [numa-bind]}`
)

type demo struct {
	screen
	dir  string
	node *testbed.Node

	web, db *v1.Pod
	// webAlone is how web ran before db came.
	webAlone confinement
}

func (d *demo) boot(ctx context.Context) (err error) {
	d.say("It is a QEMU guest with 8 CPUs on 2 NUMA nodes, and no outside network.\n ")
	d.node, err = testbed.Start(ctx, testbed.Options{
		Kind:     testbed.Guest,
		LogDir:   d.dir,
		Progress: d.progress,
		Kubelet: testbed.Kubelet{Config: map[string]any{
			"topologyManagerPolicy":             "single-numa-node",
			"qosResourceManagerFailurePolicies": map[string]string{"cpu": "Wait", "memory": "Wait"},
		}},
	})
	if err != nil {
		return err
	}

	d.progress("Starting the cpu, memory and nic plugins, and the reporter")
	if err := d.node.WriteFile(ctx, pluginConfigPath, []byte(pluginConfig)); err != nil {
		return err
	}
	if _, err := d.node.StartProgram(ctx, "numa-plugins", "--plugins=cpu,memory,nic", "--config="+pluginConfigPath); err != nil {
		return err
	}
	if err := published.On(d.node.ControlPlane).Install(ctx, published.NRT, published.CNR); err != nil {
		return err
	}
	if _, err := d.node.StartProgram(ctx, "topology-reporter", "--node-name="+d.node.Name, "--kubeconfig="+testbed.KubeconfigPath); err != nil {
		return err
	}
	// Pods would wait for cpu and memory by themselves, but the kubelet rejects
	// one that asks for an extended resource before the Node has it.
	err = await(ctx, "the plugins", func(ctx context.Context) error {
		node, err := d.node.Client.CoreV1().Nodes().Get(ctx, d.node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if bandwidth := node.Status.Allocatable[nicBandwidth]; bandwidth.IsZero() {
			return errors.New("the Node has no NIC bandwidth")
		}
		return nil
	})
	if err == nil {
		d.progress("Ready")
	}
	return err
}

func (d *demo) startSharedPods(ctx context.Context) (err error) {
	d.say(`"web" asks for half a CPU, and "batch" for nothing.`)
	d.web = newPod("web", map[v1.ResourceName]string{v1.ResourceCPU: "500m", v1.ResourceMemory: "64Mi"})
	if err := d.submit(ctx, v1.PodRunning, d.web, newPod("batch", nil)); err != nil {
		return err
	}
	if d.webAlone, err = d.inspect(ctx, d.web); err != nil {
		return err
	}
	if err := d.showMap(ctx); err != nil {
		return err
	}
	d.say(" \nEach bracket is a core, and under each of its CPUs is its owner's key.\nCPU 0 is reserved, so no pod can hold it for itself.")
	return nil
}

func (d *demo) startDedicatedPod(ctx context.Context) error {
	d.say(`"db" asks for 2 dedicated CPUs, 256Mi of memory and 2,000 Mbit/s of a NIC.`)
	d.db = newPod("db", map[v1.ResourceName]string{v1.ResourceCPU: "2", v1.ResourceMemory: "256Mi", nicBandwidth: "2000"})
	d.db.Annotations = map[string]string{
		pluginapi.AnnotationQoSLevel:               pluginapi.QoSLevelDedicated,
		"katalyst.kubewharf.io/memory_enhancement": `{"numa_binding": "true"}`,
	}
	if err := d.submit(ctx, v1.PodRunning, d.db); err != nil {
		return err
	}
	db, err := d.inspect(ctx, d.db)
	if err != nil {
		return err
	}
	var web confinement
	err = await(ctx, "web to leave db's CPUs", func(ctx context.Context) (err error) {
		if web, err = d.inspect(ctx, d.web); err == nil && !web.cpus.Intersection(db.cpus).IsEmpty() {
			err = fmt.Errorf("web has CPUs %s, and db has %s", web.cpus, db.cpus)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := d.showMap(ctx); err != nil {
		return err
	}

	row := func(name string, c confinement) []string {
		return []string{name, strconv.Itoa(c.pid), c.cpus.String(), c.memoryNodes}
	}
	d.exhibit("What the kernel says, in /proc/PID/status", table(
		[]string{"POD", "PID", "Cpus_allowed_list", "Mems_allowed_list"},
		row("web, before", d.webAlone), row("web, now", web), row("db", db)))
	if _, err := strconv.Atoi(db.memoryNodes); err != nil || web.pid != d.webAlone.pid || web.cpus.Size() != d.webAlone.cpus.Size()-2 {
		return errors.New("db should be on one NUMA node, and web should have lost two CPUs without a restart")
	}
	d.say(fmt.Sprintf(" \nweb moved off CPUs %s while it ran. db's memory is on NUMA node %s.", db.cpus, db.memoryNodes))
	return nil
}

func (d *demo) startBoundPod(ctx context.Context) error {
	d.say(`"cache" asks for 1.5 shared CPUs, and by an annotation for one NUMA node.`)
	pod := newPod("cache", map[v1.ResourceName]string{v1.ResourceCPU: "1500m", v1.ResourceMemory: "128Mi"})
	pod.Annotations = map[string]string{"resource-plugins.kubeletresourceplugins.github.io/numa-bind": "true"}
	if err := d.submit(ctx, v1.PodRunning, pod); err != nil {
		return err
	}
	cache, err := d.inspect(ctx, pod)
	if err != nil {
		return err
	}
	if err := d.showMap(ctx); err != nil {
		return err
	}
	if _, err := strconv.Atoi(cache.memoryNodes); err != nil {
		return fmt.Errorf("cache should be on one NUMA node, and is on %s", cache.memoryNodes)
	}
	d.say(fmt.Sprintf(" \nThe kernel has it on CPUs %s, with its memory on NUMA node %s, where its\nrequests are now held.", cache.cpus, cache.memoryNodes))
	return nil
}

func (d *demo) startClaimingPod(ctx context.Context) error {
	d.say(`"trainer" asks for 1 CPU, and claims a GPU from a DRA driver. The driver gives` + "\nonly the GPU's PCI address. Socket 0 still has a CPU free.")
	if _, err := dra.Start(ctx, d.node, testbed.KubeconfigPath); err != nil {
		return err
	}
	pod, _, err := dra.Claim(ctx, d.node, newPod("trainer", map[v1.ResourceName]string{v1.ResourceCPU: "1", v1.ResourceMemory: "128Mi"}), "gpu-1")
	if err != nil {
		return err
	}
	if err := dra.Bind(ctx, d.node, pod); err != nil {
		return err
	}
	if err := d.awaitPhase(ctx, v1.PodRunning, pod); err != nil {
		return err
	}
	trainer, err := d.inspect(ctx, pod)
	if err != nil {
		return err
	}
	address := testbed.PCIDevices(1)[0].Address
	gpuNode, err := d.node.ReadFile(ctx, "/sys/bus/pci/devices/"+address+"/numa_node")
	if err != nil {
		return err
	}
	if string(gpuNode) != trainer.memoryNodes+"\n" {
		return fmt.Errorf("trainer should be on its GPU's NUMA node %q, and is on %s", gpuNode, trainer.memoryNodes)
	}
	if err := d.resourcectl(ctx, "explain", pod.Name); err != nil {
		return err
	}
	d.say(fmt.Sprintf(" \nThe kernel has it on CPU %s. Its memory and the GPU at %s are both\non NUMA node %s.", trainer.cpus, address, trainer.memoryNodes))
	return nil
}

func (d *demo) startOversizedPod(ctx context.Context) error {
	d.say(`"analytics" asks for 5 whole CPUs, which is more than are left.`)
	pod := newPod("analytics", map[v1.ResourceName]string{v1.ResourceCPU: "5", v1.ResourceMemory: "256Mi"})
	if err := d.submit(ctx, v1.PodFailed, pod); err != nil {
		return err
	}
	d.exhibit("The pod's status", fmt.Sprintf("phase:    %s\nreason:   %s\nmessage:  %s",
		pod.Status.Phase, pod.Status.Reason, wrap(pod.Status.Message, "          ")))
	return nil
}
