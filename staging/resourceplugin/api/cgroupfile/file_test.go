package cgroupfile

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckNamesTheCause(t *testing.T) {
	for file, cause := range map[File]string{
		"cgroup.procs":                         "belong to the runtime",
		"cgroup.freeze":                        "belong to the runtime",
		"../pids.max":                          "has a path",
		"child/pids.max":                       "has a path",
		"":                                     "not the name",
		"..":                                   "not the name",
		"pids":                                 "not the name",
		"pids .max":                            "not the name",
		"pids.max\n":                           "not the name",
		"cpu.max":                              "CpuQuota and CpuPeriod",
		"cpu.weight":                           "CpuShares",
		"cpu.weight.nice":                      "CpuShares",
		"cpuset.cpus":                          "CpusetCpus",
		"cpuset.cpus.partition":                "CpusetCpus",
		"cpuset.mems":                          "CpusetMems",
		"memory.max":                           "MemoryLimitInBytes",
		"memory.swap.max":                      "MemorySwapLimitInBytes",
		"memory.reclaim":                       "no setting",
		"memory.events.local":                  "no setting",
		"io.cost.qos":                          "root cgroup",
		File("cpu." + strings.Repeat("x", 45)): "limit of 48",
	} {
		assert.ErrorContains(t, file.Check(), cause, "%q", file)
	}
	for file := range formats {
		assert.NoError(t, file.Check(), file)
	}
	assert.NoError(t, File("hugetlb.2MB.rsvd.max").Check())
	assert.NoError(t, File("memory.wmark_ratio").Check(), "a vendor's kernel has more")
}

func TestParseGivesOneSpelling(t *testing.T) {
	for _, tc := range []struct {
		file        File
		value, want string
	}{
		{"pids.max", " 0100\n", "100"},
		{"pids.max", "max", "max"},
		{"pids.max", " \n", ""},
		{"cpu.idle", "0", "0"},
		{"memory.high", "64m", "67108864"},
		{"memory.high", "9223372036854775807", "max"},
		{"memory.low", "99999999999T", "max"},
		{"cpu.uclamp.min", "12.5", "12.50"},
		{"cpu.uclamp.max", "99.96", "max"},
		{"io.weight", "8:0 default\ndefault 200", "200\n8:0 default"},
		{"io.max", "8:16 wbps=5\trbps=max\n\n8:0 riops=4294967295\n8:16 wiops=7", "8:0 riops=max\n8:16 rbps=max wbps=5 wiops=7"},
		{"misc.max", "sev 4", "sev 4"},
		{"cpu.of_a_vendor", "b  2\na=1\n", "b 2\na=1"},
	} {
		settings, err := tc.file.Parse(tc.value)
		require.NoError(t, err, tc)
		assert.Equal(t, tc.want, settings.String())
		again, err := tc.file.Parse(tc.want)
		require.NoError(t, err, tc)
		assert.Equal(t, settings, again)
	}
}

func TestParseRefusesWhatTheKernelWould(t *testing.T) {
	for _, tc := range []struct {
		file         File
		value, cause string
	}{
		{"pids.max", "-1", "from 1 to 4194304, or max"},
		{"pids.max", "1 2", "two values"},
		{"pids.max", "=1", "from 1"},
		{"cpu.idle", "true", "from 0 to 1"},
		{"memory.high", "64Mi", "may end in K"},
		{"memory.high", "0", "at least 1"},
		{"cpu.uclamp.min", "NaN", "percentage"},
		{"io.weight", "default", "only a device"},
		{"io.weight", "10001", "from 1 to 10000"},
		{"io.max", "/dev/sda wbps=100", "a line such as"},
		{"io.max", "8:0", "a line such as"},
		{"io.max", "8:0 100", "rbps, riops, wbps, wiops"},
		{"io.max", "8:0 wbps=1", "at least 2"},
		{"io.max", "8:0 wbps=2\n8:0 wbps=3", "two values"},
		{"cpu.of_a_vendor", "1\x00", "printable ASCII"},
		{"cpu.of_a_vendor", strings.Repeat("1\n", 65), "limit of 64"},
		{"cpu.of_a_vendor", strings.Repeat("1", 8193), "limit of 8192"},
	} {
		_, err := tc.file.Parse(tc.value)
		assert.ErrorContains(t, err, tc.cause, "%s %.20q", tc.file, tc.value)
	}
}

func TestUnmetSeesThroughTheKernelsSpelling(t *testing.T) {
	page := os.Getpagesize()
	for _, tc := range []struct {
		file                   File
		wanted, content, unmet string
	}{
		{"memory.high", fmt.Sprint(10*page + 1), fmt.Sprintln(10 * page), ""},
		{"memory.high", fmt.Sprint(page - 1), "0\n", ""},
		{"memory.high", fmt.Sprint(10 * page), fmt.Sprintln(9 * page), fmt.Sprint(9 * page)},
		{"memory.high", "1G", "max\n", "max"},
		{"hugetlb.2MB.max", "3M", "2097152\n", ""},
		{"hugetlb.2MB.max", "max", "9223372036854771712\n", ""},
		{"cpu.uclamp.max", "100", "max\n", ""},
		{"pids.max", "10", "0\n", "0"},
		{"io.weight", "200", "default 200\n8:0 50\n", ""},
		{"io.weight", "8:0 default", "default 100\n", ""},
		{"io.weight", "200\n8:0 50", "default 100\n", "100\n8:0 default"},
		{"io.max", "8:0 wbps=100", "8:16 rbps=5 wbps=max riops=max wiops=max\n8:0 rbps=max wbps=100 riops=max wiops=max\n", ""},
		{"io.max", "8:0 wbps=max", "", ""},
		{"io.max", "8:0 wbps=100 rbps=7", "8:0 rbps=7 wbps=max riops=max wiops=max\n", "8:0 wbps=max"},
		{"io.max", "8:0 wbps=100", "", "8:0 wbps=max"},
		{"rdma.max", "mlx5_0 hca_handle=2", "mlx5_0 hca_handle=2 hca_object=max \n", ""},
		{"cpu.of_a_vendor", "1", "2\n", "2"},
	} {
		wanted, err := tc.file.Parse(tc.wanted)
		require.NoError(t, err)
		assert.Equal(t, tc.unmet, tc.file.Unmet(wanted, tc.content).String(), tc)
	}
}
