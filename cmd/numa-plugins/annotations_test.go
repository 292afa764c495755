package main

import (
	"fmt"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/machinetest"
	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

var allowAll = cpupool.Config{AllowedAnnotations: []string{
	"shared-cpus", "numa-bind", "whole-cores", "spread-across-cores", "spread-across-nodes", "isolated-cpus", "exclusive-domain",
}}

// everyWayAllowed is everyWay on a node that allows every annotation.
func everyWayAllowed(t *testing.T, test func(*testing.T, *node)) {
	everyWay(t, func(t *testing.T, n *node) {
		n.restart(n.topology, allowAll)
		test(t, n)
	})
}

func TestBadAnnotationsRefuseAPod(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{AllowedAnnotations: []string{"whole-cores", "spread-across-cores"}})
	for want, annotations := range map[string][]string{
		"/whole-core: unknown name: want one of cpuless-memory, exclusive-domain,":              {"whole-core=true"},
		`/whole-cores: bad value "yes": want one of true, false`:                                {"whole-cores=yes"},
		`/exclusive-domain: bad value "": want one of L3Cache, NUMANode`:                        {"exclusive-domain="},
		"/numa-bind: not in this node's cpu.allowedAnnotations; it allows whole-cores, spread-": {"numa-bind=true"},
		"/cpuless-memory: not allowed by this node's memory.cpulessNodes":                       {"cpuless-memory=true"},
		"contradict each other": {"whole-cores=true", "spread-across-cores=true"},
	} {
		_, err := n.admit(guaranteed("a", nil).as("BestEffort", "").asking(annotations...))
		require.ErrorContains(t, err, want)
	}
	n.run(guaranteed("others", cpus(1)).asking("nic=eth0", "wakeup-latency=5us", "config={}"))
	n.ask(guaranteed("running", cpus(1)).on("5", "1").asking("typo=true"))
	require.Equal(t, "5 on 1 quota -1", n.where("running/main"))
}

func TestOnePodOverridesTheNodesSettings(t *testing.T) {
	// Node 0 has the caches {0-1,8-9} and {2-3,10-11}. CPU n+8 is the sibling of CPU n.
	shape := machinetest.Shape{Nodes: 2, CachesPerNode: 2, CoresPerCache: 2, Threads: 2}
	for annotation, c := range map[string]struct {
		cpus            float64
		want, exclusive string
	}{
		"spread-across-cores=true":  {3, "1-3", "1-3"},
		"spread-across-nodes=true":  {8, "2-5,10-13", "2-5,10-13"},
		"isolated-cpus=Only":        {1, "7", "7"},
		"exclusive-domain=L3Cache":  {3, "2-3,10", "2-3,10-11"},
		"exclusive-domain=NUMANode": {3, "4-5,12", "4-7,12-15"},
	} {
		topology := shape.Topology()
		topology.Isolated = cpuset.New(7, 15)
		n := newNode(t, topology, allowAll)
		p := n.run(guaranteed("a", cpus(c.cpus)).asking(annotation))
		require.Equal(t, c.want, n.poll()["a/main"].cgroup[api.PropertyCpusetCpus], annotation)
		require.Equal(t, c.exclusive, n.exclusive("a/main"), annotation)
		before := n.poll()
		n.restart(topology, allowAll)
		n.resume(p)
		require.Equal(t, before, n.poll(), annotation)
	}
	n := newNode(t, shape.Topology(), allowAll)
	for want, annotation := range map[string]string{"a multiple of 2 CPUs, not 3": "whole-cores=true", "0 CPUs can be exclusive": "isolated-cpus=Only"} {
		_, err := n.admit(guaranteed("a", cpus(3)).asking(annotation))
		require.ErrorContains(t, err, want)
	}
}

func TestANUMANodeToItself(t *testing.T) {
	everyWayAllowed(t, func(t *testing.T, n *node) {
		n.run(guaranteed("web", nil).as("BestEffort", ""))
		p := n.run(guaranteed("a", cpus(1)).asking("exclusive-domain=NUMANode"))
		require.Equal(t, "4 on 1 quota -1", n.where("a/main"))
		require.Equal(t, "0-3 on 0-1", n.where("web/main"))
		_, err := n.admit(guaranteed("b", cpus(1)).asking("exclusive-domain=NUMANode"))
		require.ErrorContains(t, err, "0 of 7 CPUs are free in an unused NUMANode")
		_, err = n.admit(guaranteed("c", requests{"cpu": 1, "memory": 9 * gi}))
		require.ErrorContains(t, err, "0Mi on NUMA node 1")
		_, err = n.admit(guaranteed("d", cpus(1)).with("side", sidecar, cpus(1)).asking("exclusive-domain=L3Cache"))
		require.ErrorContains(t, err, "only one of the pod's containers")
		require.NoError(t, n.resize(p, cpus(3)))
		require.Equal(t, "4-6 on 1 quota -1", n.where("a/main"))
	})
}

func TestExclusiveAndSharedCPUsInOneContainer(t *testing.T) {
	everyWayAllowed(t, func(t *testing.T, n *node) {
		n.run(guaranteed("first", cpus(2)))
		n.run(guaranteed("a", cpus(2.5)).asking("shared-cpus=true"))
		require.Equal(t, "4-7 on 1", n.where("a/main"), "its limit stays a quota")
		require.Equal(t, "5-6", n.exclusive("a/main"))
		require.Equal(t, map[string]string{"EXCLUSIVE_CPUS": "5-6", "SHARED_CPUS": "4,7"}, n.poll()["a/main"].envs)

		n.run(guaranteed("b", cpus(1)))
		last := n.run(guaranteed("c", cpus(1)))
		require.Equal(t, "4-6 on 1", n.where("a/main"))
		require.Equal(t, "4", n.poll()["a/main"].envs["SHARED_CPUS"])
		_, err := n.admit(guaranteed("d", cpus(1)))
		require.ErrorContains(t, err, "not enough exclusive CPUs", "its last shared CPU stays")
		n.remove(last)
		require.Equal(t, "4-7 on 1", n.where("a/main"))
	})
}

func TestASharedPodIsBoundToOneNode(t *testing.T) {
	everyWayAllowed(t, func(t *testing.T, n *node) {
		bound := func(uid string, r requests) *pod {
			return guaranteed(uid, r).as("Burstable", "").asking("numa-bind=true")
		}
		a := n.run(bound("a", cpus(2.5)).with("init", api.ContainerType_INIT, cpus(1)).with("side", sidecar, cpus(1)))
		for _, container := range []string{"a/init", "a/main", "a/side"} {
			require.Equal(t, "4-7 on 1", n.where(container))
		}
		require.Equal(t, map[uint64]uint64{1: gi}, n.poll()["a/side"].amounts["memory"])

		katalyst := guaranteed("b", cpus(1.5)).as("Burstable", api.QoSLevelShared)
		katalyst.annotations = map[string]string{"katalyst.kubewharf.io/memory_enhancement": `{"numa_binding": "true"}`}
		n.run(katalyst)
		require.Equal(t, "0-3 on 0", n.where("b/main"))
		_, err := n.admit(bound("c", cpus(2)))
		require.ErrorContains(t, err, "it requests 2 shared CPUs and 1024Mi of memory, but node 0 has 1.5 shared CPUs and 7168Mi of memory; node 1 has 0.5")

		n.run(guaranteed("pinned", cpus(1)))
		require.Equal(t, "0-2 on 0", n.where("b/main"))
		_, err = n.admit(guaranteed("more", cpus(1)))
		require.ErrorContains(t, err, "not enough exclusive CPUs", "the bound pods' requests stay shared")

		require.Error(t, n.resize(a, cpus(3.5)))
		require.NoError(t, n.resize(a, cpus(1)))
		n.run(guaranteed("more", cpus(2)))
		require.Equal(t, "4-5 on 1", n.where("a/main"))
	})
}

func TestChosenNamespacesRunOnTheReservedCPUs(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), cpupool.Config{ReservedCPUs: reserving(0, 4), StrictReservation: true, ReservedNamespaces: []string{"kube-*"}})
	for namespace, want := range map[string]string{"kube-system": "0,4 on 0-1", "default": "2 on 0 quota -1"} {
		p := guaranteed(namespace, cpus(1))
		p.namespace = namespace
		n.run(p)
		require.Equal(t, want, n.where(namespace+"/main"))
	}
}

func TestInitContainersRunWhereTheMainOneWill(t *testing.T) {
	everyWay(t, func(t *testing.T, n *node) {
		n.run(guaranteed("a", cpus(4)).with("small", api.ContainerType_INIT, cpus(0.5)).with("hungry", api.ContainerType_INIT, requests{"cpu": 4, "memory": 9 * gi}))
		require.Equal(t, "4-7 on 1", n.where("a/small"))
		require.Equal(t, "4-7", n.exclusive("a/small"))
		require.Equal(t, "4-7 on 0-1", n.where("a/hungry"), "one node could not hold its memory")
	})
}

func TestTheMemoryOfFractionalContainersCanBeBound(t *testing.T) {
	everyWay(t, func(t *testing.T, n *node) {
		n.memory.BindFractional = true
		n.restart(n.topology, cpupool.Config{})
		n.run(guaranteed("a", requests{"cpu": 0.5, "memory": 6 * gi}))
		p := n.run(guaranteed("b", requests{"cpu": 1.5, "memory": 6 * gi}))
		n.run(guaranteed("c", cpus(0.5)).as("Burstable", ""))
		require.Equal(t, []string{"0-7 on 0", "0-7 on 1", "0-7 on 0-1"}, []string{n.where("a/main"), n.where("b/main"), n.where("c/main")})
		require.NoError(t, n.resize(p, requests{"cpu": 2}))
		require.Equal(t, "4-5 on 1 quota -1", n.where("b/main"))
		require.NoError(t, n.resize(p, requests{"cpu": 0.5}))
		require.Equal(t, "0-7 on 1 quota 50000", n.where("b/main"))
	})
}

// Whatever pods ask for, no other container is on an exclusive CPU, and a reboot moves nobody.
func TestAContainerThatIsNoLongerBoundStartsAfterAReboot(t *testing.T) {
	n := newNode(t, twoNodes.Topology(), allowAll)
	n.restricted = true
	// The init container is larger than a node has free once the main one is pinned.
	p := n.run(guaranteed("a", requests{"cpu": 0.5, "memory": gi}).with("init", api.ContainerType_INIT, requests{"cpu": 1, "memory": 8 * gi}).asking("numa-bind=true"))
	n.run(guaranteed("b", requests{"cpu": 1, "memory": gi}))
	require.NoError(t, n.resize(p, requests{"cpu": 1}))
	n.restart(n.topology, allowAll)
	n.resume(p)

	pinned := guaranteed("c", cpus(1))
	pinned.namespace = "monitoring"
	n.run(pinned)
	onReserved := allowAll
	onReserved.ReservedNamespaces = []string{"monitoring"}
	n.restart(n.topology, onReserved)
	n.resume(pinned)
	require.Equal(t, "0 on 0-1 quota 100000", n.where("c/main"))
}

func TestExclusiveCPUsStaySoUnderEveryAnnotation(t *testing.T) {
	asks := rapid.SampledFrom([]string{
		"shared-cpus=true", "numa-bind=true", "whole-cores=true", "spread-across-cores=true", "spread-across-nodes=true",
		"isolated-cpus=Never", "exclusive-domain=L3Cache", "exclusive-domain=NUMANode",
	})
	rapid.Check(t, func(t *rapid.T) {
		topology := machinetest.Draw(t)
		n := newNode(t, topology, allowAll)
		n.restricted, n.podScope = rapid.Bool().Draw(t, "restricted"), rapid.Bool().Draw(t, "podScope")
		var pods []*pod
		for step := range 8 {
			if len(pods) > 0 && rapid.IntRange(0, 2).Draw(t, "resize") == 1 {
				// A refusal is as good a move as any.
				_ = n.resize(pods[step%len(pods)], requests{"cpu": cpuRequests.Draw(t, "cpu")})
			} else {
				p := drawPod(t, fmt.Sprint("pod", step)).asking(rapid.SliceOfN(asks, 0, 2).Draw(t, "asks")...)
				if _, err := n.admit(p); err == nil {
					pods = append(pods, p)
				} else {
					require.NotContains(t, err.Error(), "invalid")
				}
			}
			outcomes := n.poll()
			for name, o := range outcomes {
				exclusive, _ := cpuset.Parse(o.annotations[extension.AnnotationExclusiveCPUs])
				require.False(t, exclusive.Contains(0) || o.set(api.PropertyCpusetCpus).IsEmpty(), name)
				for other, neighbour := range outcomes {
					if path.Dir(other) != path.Dir(name) {
						require.Empty(t, neighbour.set(api.PropertyCpusetCpus).Intersection(exclusive).List(), "%s is on CPUs of %s", other, name)
					}
				}
			}
		}
		held := func() map[string]map[uint64]uint64 {
			cpus := map[string]map[uint64]uint64{}
			for name, o := range n.poll() {
				if list := o.annotations[extension.AnnotationExclusiveCPUs]; list != "" && o.amounts["cpu"] != nil {
					cpus[name+" "+list] = o.amounts["cpu"]
				}
			}
			return cpus
		}
		before := held()
		n.restart(topology, allowAll)
		n.resume(pods...)
		require.Equal(t, before, held())
	})
}
