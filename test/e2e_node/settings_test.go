//go:build e2e

package e2enode

import (
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/scripted"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

var _ = Describe("The kubelet's settings", func() {
	It("make it upstream's kubelet when the gate is off", func(ctx context.Context) {
		n := framework.StartNode(ctx, testbed.Options{Kubelet: testbed.Kubelet{FeatureGates: map[string]bool{testbed.FeatureGate: false}}})
		plugin := n.NewPlugin(ctx, setting("cpu", api.PropertyCpusetCpus, "1"))
		plugin.Launch(ctx)
		Eventually(ctx, plugin.Calls("NotifyRegistrationStatus", nil)).ShouldNot(BeEmpty())

		pod := n.RunPod(ctx, framework.Pod("plain", "cpu=100m"))
		Expect(cpusetOf(n.Birth(ctx, pod, framework.Main).CPUs).Size()).To(BeNumerically(">", 1))
		Expect(plugin.Calls("", nil)(ctx)).To(HaveEach(HaveField("Method", BeElementOf("GetInfo", "NotifyRegistrationStatus"))))
		Expect(n.PodResources.List(ctx)).To(ConsistOf(HaveField("Annotations", BeEmpty())))
		Expect(n.PodResources.Status(ctx)).Error().To(MatchError(client.ErrGateOff))
		Expect(n.ReadFile(ctx, path.Dir(testbed.CheckpointPath))).Error().To(MatchError(fs.ErrNotExist))
		Expect(slices.Collect(maps.Keys(framework.Must(n.Metrics(ctx))))).NotTo(ContainElement(HavePrefix("kubelet_resource_plugin_")))
	})

	It("let the gate go on, off and on again under running pods", func(ctx context.Context) {
		n := startQuickNode(ctx)
		script := pinning(1, 0)
		script.Resource = "cpu"
		plugin := n.StartPlugin(ctx, script)
		staying := n.RunPod(ctx, framework.Pod("staying", "cpu=100m"))
		leaving := n.RunPod(ctx, framework.Pod("leaving", "cpu=100m"))
		untouched := rememberMain(ctx, n, staying)

		By("turning it off")
		n.Kubelet = testbed.Kubelet{FeatureGates: map[string]bool{testbed.FeatureGate: false}}
		n.RestartKubelet(ctx)
		n.DeletePods(ctx, leaving)
		arriving := n.RunPod(ctx, framework.Pod("arriving", "cpu=100m"))
		unpinned := mainOf(ctx, n, arriving)
		Expect(unpinned.CPUs(ctx)).NotTo(Equal("0"))

		By("turning it on")
		n.Kubelet = testbed.Kubelet{Config: quickConfig()}
		n.RestartKubelet(ctx)
		Eventually(ctx, plugin.Holders).Should(ConsistOf("staying/main", "arriving/main"))
		Eventually(ctx, unpinned.CPUs).Should(Equal("0"))
		Consistently(ctx, untouched).Should(Succeed())
	})

	It("stop it at start, naming the field, when a value is bad", func(ctx context.Context) {
		n := framework.StartNode(ctx, testbed.Options{DeferKubelet: true})
		for field, value := range (kubeletConfig{
			"qosResourceManagerReconcilePeriod":  "-1s",
			"qosResourceManagerFailurePolicies":  map[string]string{"cpu": "Shrug"},
			"qosResourceManagerResourceNamesMap": map[string]string{"not a name": "cpu"},
			"numericTopologyAlignResources":      []string{"CPU"},
		}) {
			n.Kubelet.Config = kubeletConfig{field: value}
			kubelet := framework.Must(n.LaunchKubelet(ctx))
			Eventually(ctx, kubelet.Exited()).Should(BeClosed(), field)
			Expect(kubelet.Wait(ctx)).To(Equal(1))
			lines := strings.Split(strings.TrimSpace(kubelet.Log()), "\n")
			Expect(lines[len(lines)-1]).To(ContainSubstring(field))
		}
	})

	It("stop it at start, naming the field and a good value, when the period is not a duration", func(ctx context.Context) {
		const field, dropIns = "qosResourceManagerReconcilePeriod", "/etc/kubernetes/kubelet.conf.d"
		n := framework.StartNode(ctx, testbed.Options{DeferKubelet: true})
		write := func(file, setting string) {
			Expect(n.WriteFile(ctx, file, []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"+setting+"\n"))).To(Succeed())
		}
		lastWords := func() string {
			kubelet := framework.Must(n.LaunchKubelet(ctx))
			Eventually(ctx, kubelet.Exited()).Should(BeClosed())
			Expect(kubelet.Wait(ctx)).To(Equal(1))
			lines := strings.Split(strings.TrimSpace(kubelet.Log()), "\n")
			return lines[len(lines)-1]
		}
		for file, flag := range map[string]string{
			"/etc/kubernetes/typed.yaml": "--config=/etc/kubernetes/typed.yaml",
			dropIns + "/10-typed.conf":   "--config-dir=" + dropIns,
		} {
			n.Kubelet.Flags = []string{flag}
			for _, period := range []string{`3`, `"3"`, `3 s`, `0.5`, `3sec`, `[3s]`} {
				write(file, field+": "+period)
				Expect(lastWords()).To(And(ContainSubstring(field), ContainSubstring("such as 3s")), "%s in %s", period, file)
			}

			By("not blaming it for another field")
			write(file, field+": 3s\nsyncFrequency: 3")
			Expect(lastWords()).To(And(ContainSubstring("cannot unmarshal number"), Not(ContainSubstring(field))))
		}

		By("starting once a later drop-in corrects it")
		write(dropIns+"/10-typed.conf", field+": 3")
		write(dropIns+"/20-corrected.conf", field+": 2s")
		n.Kubelet.Flags = []string{"--config-dir=" + dropIns}
		Expect(n.StartKubelet(ctx)).To(Succeed())
		Expect(n.Configz(ctx)).To(HaveKeyWithValue(field, "2s"))
	})

	It("give a plugin that needs nodes node 0, when single-numa-node has only that one", func(ctx context.Context) {
		n := startQuickNode(ctx, topologyPolicy("single-numa-node"))
		script := pinning(1)
		script.Hints, script.NeedsNodes = []*api.TopologyHint{preferredHint(0)}, true
		plugin := n.StartPlugin(ctx, script)
		Expect(n.Birth(ctx, n.RunPod(ctx, framework.Pod("bound", oneCore)), framework.Main).CPUs).To(Equal("1"))
		Expect(plugin.Holdings(ctx)).To(ConsistOf(HaveField("Nodes", []uint64{0})))

		By("telling an empty list of hints from none")
		plugin.Change(ctx, func(s *scripted.Script) { s.Pool, s.NeedsNodes, s.Hints = nil, false, []*api.TopologyHint{} })
		expectFailure(ctx, n, n.CreatePod(ctx, framework.Pod("nowhere", oneCore)), "TopologyAffinityError", coreResource)
		plugin.Change(ctx, func(s *scripted.Script) { s.Hints = nil })
		n.RunPod(ctx, framework.Pod("anywhere", oneCore))
	})
})
