package resourcemanager

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"
)

// fakeKernel is a cpuset hierarchy of plain files. A nil one has no cgroups.
type fakeKernel struct {
	t   assert.TestingT
	dir string
}

// withKernel gives containers cgroups, from the kubelet's next start.
func (n *node) withKernel() {
	n.runtime.kernel = &fakeKernel{t: n.t, dir: filepath.Join(n.config.Dir, "cgroup")}
	n.config.CgroupMounts = map[string]string{"cpuset": n.runtime.kernel.dir}
}

func (k *fakeKernel) podDir(uid types.UID) string {
	if k == nil {
		return ""
	}
	return filepath.Join(k.dir, string(uid))
}

func (k *fakeKernel) file(c *fakeContainer) string {
	return filepath.Join(k.podDir(c.pod), c.id, "cpuset.cpus")
}

// write gives a running container its stored CPUs, as a runtime does at its start and at every update.
func (k *fakeKernel) write(c *fakeContainer) {
	if k != nil && c.state == runtimeapi.ContainerState_CONTAINER_RUNNING {
		assert.NoError(k.t, os.MkdirAll(filepath.Dir(k.file(c)), 0o755))
		assert.NoError(k.t, os.WriteFile(k.file(c)+".new", []byte(cmp.Or(c.resources.CpusetCpus, allUnits.String())), 0o644))
		assert.NoError(k.t, os.Rename(k.file(c)+".new", k.file(c)))
	}
}

func (k *fakeKernel) remove(c *fakeContainer) {
	if k != nil {
		// The folder goes at once, so that no write can bring the file back.
		_ = os.Rename(filepath.Dir(k.file(c)), filepath.Join(k.dir, c.id))
	}
}

// cpus returns where a running container may run.
func (k *fakeKernel) cpus(c *fakeContainer) cpuset.CPUSet {
	if k == nil {
		return cpusOf(cmp.Or(c.resources.CpusetCpus, allUnits.String()))
	}
	for {
		// A plain file is empty in the middle of a write.
		if text, err := os.ReadFile(k.file(c)); !assert.NoError(k.t, err) || len(text) > 0 {
			return cpusOf(string(text))
		}
		runtime.Gosched()
	}
}

// runsOn returns where each running container may run, by "pod/container".
func (n *node) runsOn() map[string]cpuset.CPUSet {
	r, cpus := n.runtime, map[string]cpuset.CPUSet{}
	r.with(func() {
		for _, c := range r.containers {
			if c.state == runtimeapi.ContainerState_CONTAINER_RUNNING {
				cpus[string(c.pod)+"/"+c.name] = r.kernel.cpus(c)
			}
		}
	})
	return cpus
}

// kernelCPUs returns where a pod's main container may run.
func (n *node) kernelCPUs(uid types.UID) string {
	return n.runsOn()[string(uid)+"/"+mainContainer].String()
}

func cpusOf(list string) cpuset.CPUSet {
	cpus, _ := cpuset.Parse(list)
	return cpus
}
