/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package cm

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	kubetypes "k8s.io/kubernetes/pkg/kubelet/types"
	"k8s.io/utils/cpuset"
)

// podsCgroup is the parent of all pods' cgroups. The kubelet confines it to the CPUs
// and huge pages that the machine had at its start, and plugins give out later ones too.
type podsCgroup struct {
	cm     *containerManagerImpl
	logger klog.Logger

	mutex sync.Mutex
	// hugePages holds the limits that have changed since, by page size.
	hugePages map[int64]int64
}

// limits returns what the cgroup has now. An update must repeat every huge page
// limit, since it sets those that it leaves out to zero.
func (c *podsCgroup) limits() *ResourceConfig {
	allocatable := c.cm.internalCapacity
	if c.cm.EnforceNodeAllocatable.Has(kubetypes.NodeAllocatableEnforcementKey) {
		allocatable = c.cm.getNodeAllocatableInternalAbsolute()
	}
	limits := c.cm.getCgroupConfig(allocatable, false)
	maps.Copy(limits.HugePageLimit, c.hugePages)
	return limits
}

func (c *podsCgroup) update(resources *ResourceConfig) error {
	if !c.cm.CgroupsPerQOS {
		return nil
	}
	return c.cm.cgroupManager.Update(c.logger, &CgroupConfig{Name: c.cm.cgroupRoot, ResourceParameters: resources})
}

// allowCPUs widens the cgroup's cpuset, if it has one.
func (c *podsCgroup) allowCPUs(cpus cpuset.CPUSet) error {
	if c.cm.cgroupManager.Version() != 2 {
		return errors.New("on cgroup v1, each cgroup has a cpuset of its own")
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if limits := c.limits(); !limits.CPUSet.IsEmpty() {
		return c.update(&ResourceConfig{CPUSet: cpus, HugePageLimit: limits.HugePageLimit})
	}
	return nil
}

// allowHugePages lets pods use all of the machine's pages of one size, and returns how much that is.
func (c *podsCgroup) allowHugePages(name v1.ResourceName) (*resource.Quantity, error) {
	pageSize, err := v1helper.HugePageSizeFromResourceName(name)
	if err != nil {
		return nil, err
	}
	size := pageSize.Value()
	text, err := os.ReadFile(fmt.Sprintf("/sys/kernel/mm/hugepages/hugepages-%dkB/nr_hugepages", size/1024))
	if err != nil {
		return nil, err
	}
	pages, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if limits := c.limits().HugePageLimit; limits[size] != pages*size {
		limits[size] = pages * size
		if err := c.update(&ResourceConfig{HugePageLimit: limits}); err != nil {
			return nil, err
		}
		c.hugePages = limits
	}
	return resource.NewQuantity(pages*size, resource.BinarySI), nil
}

// followHugePages puts the present amount of each of the plugins' sizes in the node's capacity.
func (cm *pluginContainerManager) followHugePages(capacity v1.ResourceList) {
	for _, name := range cm.manager.HugePages() {
		amount, err := cm.podsCgroup.allowHugePages(name)
		if err == nil {
			capacity[name] = *amount
		} else if !errors.Is(err, os.ErrNotExist) {
			cm.logger.Error(err, "The node keeps the huge pages that it had at the kubelet's start", "resourceName", name)
		}
	}
}
