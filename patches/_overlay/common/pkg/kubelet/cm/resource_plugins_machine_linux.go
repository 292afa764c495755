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
	"os"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"
)

// The kubelet reads the machine once, at its start, and plugins give out later CPUs and huge pages too.

// unboundedHugePages is the limit at which the QoS manager keeps the parent of all pods' cgroups.
const unboundedHugePages = 1 << 62

// allowCPUs widens the cpuset that the kubelet gave that cgroup.
func (cm *containerManagerImpl) allowCPUs(logger klog.Logger, cpus cpuset.CPUSet) error {
	if cm.cgroupManager.Version() != 2 {
		return errors.New("on cgroup v1, each cgroup has a cpuset of its own")
	}
	initial := cm.getCgroupConfig(cm.internalCapacity, false)
	if !cm.CgroupsPerQOS || initial == nil || initial.CPUSet.IsEmpty() {
		return nil
	}
	// An update sets the limit of every huge page size that it leaves out to zero.
	for size := range initial.HugePageLimit {
		initial.HugePageLimit[size] = unboundedHugePages
	}
	return cm.cgroupManager.Update(logger, &CgroupConfig{Name: cm.cgroupRoot, ResourceParameters: &ResourceConfig{CPUSet: cpus, HugePageLimit: initial.HugePageLimit}})
}

// followHugePages puts the present amount of each of the plugins' sizes in the node's capacity.
func (cm *pluginContainerManager) followHugePages(capacity v1.ResourceList) {
	for _, name := range cm.manager.HugePages() {
		amount, err := hugePagesNow(name)
		if err == nil {
			capacity[name] = *resource.NewQuantity(amount, resource.BinarySI)
		} else if !errors.Is(err, os.ErrNotExist) {
			cm.logger.Error(err, "The node keeps the huge pages that it had at the kubelet's start", "resourceName", name)
		}
	}
}

func hugePagesNow(name v1.ResourceName) (bytes int64, err error) {
	size, err := v1helper.HugePageSizeFromResourceName(name)
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(fmt.Sprintf("/sys/kernel/mm/hugepages/hugepages-%dkB/nr_hugepages", size.Value()/1024))
	if err != nil {
		return 0, err
	}
	pages, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return pages * size.Value(), err
}
