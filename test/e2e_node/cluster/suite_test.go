//go:build e2e

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/framework"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/internal/manual"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/test/e2e_node/testbed"
)

func TestCluster(t *testing.T) {
	framework.SetUpSuite()
	// An emulated guest is slow, and frequent polls would slow it further.
	SetDefaultEventuallyTimeout(5 * time.Minute)
	SetDefaultEventuallyPollingInterval(time.Second)
	SetDefaultConsistentlyPollingInterval(time.Second)
	RunSpecs(t, "Resource plugins in a cluster")
}

// The worker's NUMA nodes.
var numaCPUs = map[string]cpuset.CPUSet{"0": cpuset.New(0, 1, 2, 3, 4, 5, 6, 7), "1": cpuset.New(8, 9, 10, 11, 12, 13, 14, 15)}

// site is a cluster with the helpers of the node specs for its worker.
type site struct {
	*Operator
	worker *framework.Node
}

// startSite starts a cluster for the specs of one container. Its logs are kept if one fails.
func startSite(ctx context.Context, name, kubeletConfig string) site {
	GinkgoHelper()
	logDir := filepath.Join(framework.Must(testbed.OutputDir()), "testbed/logs/cluster-"+name)
	Expect(os.RemoveAll(logDir)).To(Succeed())
	GinkgoWriter.Println("The cluster's logs are in", logDir)
	c := framework.Must(testbed.StartCluster(ctx, testbed.ClusterOptions{LogDir: logDir, KubeletConfig: kubeletConfig}))
	failed := framework.WatchForFailures()
	DeferCleanup(func(ctx context.Context) error {
		if !failed() {
			return errors.Join(c.Close(), os.RemoveAll(logDir))
		}
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		objects, err := c.Shell(ctx, "kubectl describe nodes; kubectl get pods,events --all-namespaces --output wide")
		return errors.Join(err, os.WriteFile(filepath.Join(logDir, "objects.log"), []byte(objects), 0o644), c.SaveJournal(ctx), c.Close())
	})
	return site{NewOperator(c, GinkgoWriter), &framework.Node{Node: c.Worker, Namespace: metav1.NamespaceDefault}}
}

func (s site) follow(ctx context.Context, page, heading string) string {
	GinkgoHelper()
	By(fmt.Sprintf("following %q in %s", heading, page))
	return framework.Must(s.Follow(ctx, manual.Section{Page: page, Heading: heading}))
}

func (s site) onWorker(ctx context.Context, script string) string {
	GinkgoHelper()
	return framework.Must(s.Worker.Shell(ctx, script))
}

// pods returns, for Eventually, the pods of the default namespace that have a label.
func (s site) pods(label string) func(context.Context) ([]v1.Pod, error) {
	return func(ctx context.Context) ([]v1.Pod, error) {
		list, err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{LabelSelector: label})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	}
}

func (s site) mainOf(ctx context.Context, pod *v1.Pod) *testbed.Container {
	GinkgoHelper()
	return s.worker.RunningContainer(ctx, pod, framework.Main)
}

// expectPinned checks that a pod has this many CPUs on the NUMA node of its memory, and no quota. It returns them.
func (s site) expectPinned(ctx context.Context, pod *v1.Pod, count int) (cpus cpuset.CPUSet) {
	GinkgoHelper()
	container := s.mainOf(ctx, pod)
	Eventually(ctx, func(g Gomega) {
		cpus = framework.Must(cpuset.Parse(framework.Must(container.CPUs(ctx))))
		g.Expect(cpus.List()).To(HaveLen(count))
		g.Expect(numaCPUs[framework.Must(container.MemoryNodes(ctx))].List()).To(ContainElements(cpus.List()))
		g.Expect(s.quotas(container)(ctx)).To(HaveEach("max"))
	}).Should(Succeed())
	return cpus
}

// quotas returns, for Eventually, the quota of each cgroup from a container's up to the root.
func (s site) quotas(container *testbed.Container) func(context.Context) ([]string, error) {
	return func(ctx context.Context) (quotas []string, err error) {
		dir, err := container.CgroupDir(ctx, "cpu")
		for ; err == nil && dir != "/sys/fs/cgroup"; dir = filepath.Dir(dir) {
			var text []byte
			var quota string
			if text, err = s.Worker.ReadFile(ctx, dir+"/cpu.max"); err == nil {
				_, err = fmt.Sscan(string(text), &quota)
			}
			quotas = append(quotas, quota)
		}
		return quotas, err
	}
}

// remember returns a check that a pod's container is still the same process, on the same CPUs.
func (s site) remember(ctx context.Context, pod *v1.Pod) func(Gomega, context.Context) {
	GinkgoHelper()
	before := s.mainOf(ctx, pod)
	cpus := framework.Must(before.CPUs(ctx))
	return func(g Gomega, ctx context.Context) {
		g.Expect(s.Worker.Container(ctx, pod.UID, framework.Main)).To(HaveField("ID", before.ID))
		g.Expect(before.CPUs(ctx)).To(Equal(cpus))
	}
}

// runStaticPod starts a static pod with no priority class, as kube-vip is, and returns it under the kubelet's own UID.
func (s site) runStaticPod(ctx context.Context) *v1.Pod {
	GinkgoHelper()
	manifest := framework.Pod("balancer")
	manifest.Spec.Containers[0].Resources.Requests = framework.Resources("cpu=100m", "memory=16Mi").Requests
	Expect(s.Worker.WriteFile(ctx, testbed.StaticPodDir+"/balancer.json", framework.Must(json.Marshal(manifest)))).To(Succeed())
	var mirror *v1.Pod
	Eventually(ctx, func() (err error) {
		mirror, err = s.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, "balancer-"+testbed.WorkerNode, metav1.GetOptions{})
		return err
	}).Should(Succeed())
	mirror.UID = types.UID(mirror.Annotations[v1.MirrorPodAnnotationKey])
	s.mainOf(ctx, mirror)
	return mirror
}

// expectOff waits until a pod's container may run on none of these CPUs.
func (s site) expectOff(ctx context.Context, pod *v1.Pod, cpus cpuset.CPUSet) {
	GinkgoHelper()
	Eventually(ctx, func() ([]int, error) {
		list, err := s.worker.CPUs(pod, framework.Main)(ctx)
		allowed, parseErr := cpuset.Parse(list)
		return allowed.Intersection(cpus).List(), errors.Join(err, parseErr)
	}).Should(BeEmpty())
}

func pinnedPod(name string, cpus int) *v1.Pod {
	return framework.Pod(name, fmt.Sprint("cpu=", cpus), "memory=64Mi")
}
