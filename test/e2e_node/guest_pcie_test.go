//go:build e2e

package e2enode

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

// pciPlace is what the kernel says of a device.
type pciPlace struct {
	// path is that of its folder below /sys/devices: a root complex, a root port, and so on.
	path []string
	node string
}

// shares names the narrowest part of the machine that has both devices.
func (p pciPlace) shares(other pciPlace) string {
	switch {
	case len(p.path) > 3 && slices.Equal(p.path[:3], other.path[:3]):
		return "a switch on node " + p.node
	case p.path[0] == other.path[0]:
		return "a root complex on node " + p.node
	case p.node == other.node:
		return "node " + p.node
	}
	return "nothing"
}

// pcieSpecs serves the chart values in docs/pcie.md.
func pcieSpecs(node **framework.Node) {
	const (
		plugin    = "resource-plugins.kubeletresourceplugins.github.io/pcie"
		gpu, rdma = "nvidia.com/gpu", "example.com/rdma"
		main      = framework.Main
	)
	var (
		n           *framework.Node
		plugins     *testbed.Process
		config      string
		servePlugin string
		places      = map[string]pciPlace{}
	)
	waitForAll := func(ctx context.Context) {
		GinkgoHelper()
		n.WaitForPlugins(ctx, "cpu", "memory", plugin)
		Eventually(ctx, n.Allocatable(gpu)).Should(BeEquivalentTo(6))
		Eventually(ctx, n.Allocatable(rdma)).Should(BeEquivalentTo(6))
	}
	BeforeAll(func(ctx context.Context) {
		n = *node
		var values struct {
			Plugins struct {
				Serve  []string
				Config map[string]any
			}
		}
		blocks := framework.Must(manual.Find(filepath.Dir(framework.Must(testbed.OutputDir())), "pcie.md", func(b manual.Block) bool { return b.Language == "yaml" }))
		Expect(yaml.UnmarshalStrict([]byte(blocks[0].Text), &values)).To(Succeed())
		config, servePlugin = string(framework.Must(yaml.Marshal(values.Plugins.Config))), "--plugins="+strings.Join(values.Plugins.Serve, ",")

		// The NICs' plugin gives no NUMA nodes, and two of its IDs need the table.
		listed, ids := map[string]string{"0000:24:00.0": "left", "0000:28:00.0": "right"}, map[string][]string{}
		for _, device := range slices.Concat(testbed.PCIDevices(0), testbed.PCIDevices(1)) {
			id := device.Address
			if device.Role == testbed.GPU {
				ids[gpu] = append(ids[gpu], fmt.Sprint(id, "@", device.Socket))
			} else {
				if id = listed[device.Address]; id == "" {
					id = "vf-" + device.Address
				}
				ids[rdma] = append(ids[rdma], id)
			}
			kernel := strings.Fields(framework.Must(n.Run(ctx, "sh", "-ec", "cd -P /sys/bus/pci/devices/"+device.Address+"; pwd; cat numa_node")))
			places[id] = pciPlace{path: strings.Split(strings.TrimPrefix(kernel[0], "/sys/devices/"), "/"), node: kernel[1]}
			Expect(kernel).To(HaveExactElements(And(HavePrefix("/sys/devices/"+device.Root+"/"), ContainSubstring(device.Switch)), fmt.Sprint(device.Socket)))
		}
		reconfigureGuest(ctx, n, topologyPolicy("single-numa-node"))
		for resource, variable := range map[string]string{gpu: "GPU", rdma: "RDMA"} {
			driver := framework.Must(n.StartProgram(ctx, "device-drivers", "device-plugin", "--resource="+resource, "--variable="+variable, "--devices="+strings.Join(ids[resource], ",")))
			DeferCleanup(driver.Stop)
		}
		plugins = n.StartNUMAPlugins(ctx, config, servePlugin)
		DeferCleanup(func(ctx context.Context) error { return plugins.Stop(ctx) })
		waitForAll(ctx)
	})
	// placeOf returns the place of the one device that a container's variable names.
	placeOf := func(ctx context.Context, pod *v1.Pod, container, variable string) pciPlace {
		GinkgoHelper()
		id := framework.Must(n.RunningContainer(ctx, pod, container).Env(ctx))[variable]
		Expect(places).To(HaveKey(id))
		return places[id]
	}
	pairOf := func(ctx context.Context, pod *v1.Pod) string {
		GinkgoHelper()
		return placeOf(ctx, pod, main, "GPU").shares(placeOf(ctx, pod, main, "RDMA"))
	}
	expectPinnedPair := func(ctx context.Context, name, shared, numaNode string) {
		GinkgoHelper()
		pod := n.CreatePod(ctx, framework.Pod(name, "cpu=1", "memory=64Mi", gpu+"=1", rdma+"=1"))
		Expect(pairOf(ctx, pod)).To(Equal(shared + " on node " + numaNode))
		birth := n.Birth(ctx, pod, main)
		Expect(birth.MemoryNodes).To(Equal(numaNode))
		Expect(cpusetOf(birth.CPUs).List()).To(ConsistOf(BeElementOf(guestCPUsByNode[numaNode].List())))
	}

	It("lists the registered devices with --check", func(ctx context.Context) {
		Expect(n.Run(ctx, "numa-plugins", "--check", "--config=/etc/numa-plugins.yaml", servePlugin)).To(And(
			MatchRegexp(`example.com/rdma +left +0 +pci0000:20 +0000:21:00.0 +0000:24:00.0`),
			MatchRegexp(`nvidia.com/gpu +0000:81:00.0 +1 +pci0000:80 +- +0000:81:00.0`)))
	})

	It("pairs a GPU and a NIC on a switch of either socket, with the CPUs beside them", func(ctx context.Context) {
		expectPinnedPair(ctx, "first", "a switch", "0")
		expectPinnedPair(ctx, "second", "a switch", "0")
		By("passing over node 0, which has room but no switch left")
		expectPinnedPair(ctx, "third", "a switch", "1")
		By("taking a root complex when the last switch has no CPU beside it")
		Expect(n.Birth(ctx, n.CreatePod(ctx, framework.Pod("filler", "cpu=3", "memory=64Mi")), main).MemoryNodes).To(Equal("1"))
		expectPinnedPair(ctx, "fourth", "a root complex", "0")
	})

	It("leaves whole switches free, and keeps a pod's containers together, across restarts", func(ctx context.Context) {
		gone, alone := n.RunPod(ctx, framework.Pod("gone", gpu+"=1")), n.CreatePod(ctx, framework.Pod("alone", gpu+"=1"))
		for _, pod := range []*v1.Pod{gone, alone} {
			Expect(placeOf(ctx, pod, main, "GPU").path).To(HaveLen(3), "a root complex, a root port and the GPU")
		}
		n.DeletePods(ctx, gone)

		Expect(plugins.Stop(ctx)).To(Succeed())
		reconfigureGuest(ctx, n, topologyPolicy("single-numa-node"), topologyScope("pod"))
		plugins = n.StartNUMAPlugins(ctx, config, servePlugin)
		waitForAll(ctx)
		spare := n.CreatePod(ctx, framework.Pod("spare", rdma+"=1"))
		Expect(placeOf(ctx, spare, main, "RDMA").shares(placeOf(ctx, alone, main, "GPU"))).To(Equal("a root complex on node 1"), "the NIC whose GPU is taken")

		split := framework.PodOf("split", framework.Container(main, gpu+"=1"), framework.Container("network", rdma+"=1"))
		split.Spec.InitContainers = []v1.Container{framework.Script("init", "true", gpu+"=1")}
		split = n.CreatePod(ctx, split)
		Expect(placeOf(ctx, split, main, "GPU").shares(placeOf(ctx, split, "network", "RDMA"))).To(HavePrefix("a switch"))
	})
}
