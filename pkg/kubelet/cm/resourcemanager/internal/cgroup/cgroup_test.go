package cgroup

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestMemoryLimitTakesAForbiddenSwapLimitAlong(t *testing.T) {
	for name, tc := range map[string]struct {
		swap, want int64
		values     Values
	}{
		"no swap allowed":  {swap: 100, want: 200, values: Values{"MemoryLimitInBytes": "200"}},
		"swap allowed":     {swap: 500, want: 500, values: Values{"MemoryLimitInBytes": "200"}},
		"plugin sets both": {swap: 100, want: 300, values: Values{"MemoryLimitInBytes": "200", "MemorySwapLimitInBytes": "300"}},
	} {
		resources := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 100, MemorySwapLimitInBytes: tc.swap}
		tc.values.ApplyTo(resources)
		assert.Equal(t, tc.want, resources.MemorySwapLimitInBytes, name)
	}
}

func TestSwapLimitReplacesTheKubeletsOnCgroupV2(t *testing.T) {
	resources := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 100, Unified: map[string]string{"memory.swap.max": "0"}}
	Values{"MemorySwapLimitInBytes": "130"}.ApplyTo(resources)
	assert.Equal(t, "30", resources.Unified["memory.swap.max"])

	for swap, want := range map[string]string{"150": "50", "-1": "max"} {
		update := Values{"MemorySwapLimitInBytes": swap}.UpdateFrom(FromCRI(resources))
		assert.EqualValues(t, 100, update.MemoryLimitInBytes)
		assert.Equal(t, want, update.Unified["memory.swap.max"])
	}
}

func TestNoRuntimeIsGivenMinusOneAtCreation(t *testing.T) {
	resources := &runtimeapi.LinuxContainerResources{CpuQuota: 100000, MemoryLimitInBytes: 100, MemorySwapLimitInBytes: 100}
	wanted := Values{"CpuQuota": "-1", "MemoryLimitInBytes": "-1"}
	wanted.ApplyTo(resources)
	assert.Equal(t, []int64{0, 0, 0}, []int64{resources.CpuQuota, resources.MemoryLimitInBytes, resources.MemorySwapLimitInBytes})
	assert.Empty(t, wanted.NotIn(FromCRI(resources)), "no update follows")
}

func TestUpdateSuitsEveryRuntime(t *testing.T) {
	type resources = runtimeapi.LinuxContainerResources
	actual := Values{"CpuQuota": "25000", "CpuPeriod": "50000", "MemoryLimitInBytes": "100", "memory.swap.max": "7"}
	swap := map[string]string{"memory.swap.max": "7"}
	for name, tc := range map[string]struct {
		wanted Values
		update *resources
	}{
		"a lifted quota has its period":   {Values{"CpuQuota": "-1"}, &resources{CpuQuota: -1, CpuPeriod: 50000, Unified: swap}},
		"a period has its quota":          {Values{"CpuPeriod": "20000"}, &resources{CpuQuota: 25000, CpuPeriod: 20000, Unified: swap}},
		"a lifted memory limit is not -1": {Values{"MemoryLimitInBytes": "-1"}, &resources{MemoryLimitInBytes: math.MaxInt64, Unified: swap}},
		"a cpuset keeps the swap limit":   {Values{"CpusetCpus": "1"}, &resources{CpusetCpus: "1", Unified: swap}},
	} {
		update := tc.wanted.UpdateFrom(actual)
		assert.True(t, proto.Equal(tc.update, update), "%s: %v", name, update)
	}
}
