package resourcemanager

import (
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
)

func TestBadSettingsNameTheirField(t *testing.T) {
	for want, settings := range map[string]Settings{
		"qosResourceManagerReconcilePeriod":           {ReconcilePeriod: -time.Second},
		"qosResourceManagerResourceNamesMap":          {NamesMap: map[string]string{"a.io/x": "not a name"}},
		"which is itself mapped":                      {NamesMap: map[string]string{"a.io/x": "a.io/y", "a.io/y": cpu}},
		"numericTopologyAlignResources":               {NumericAligned: []string{""}},
		`FailurePolicies: cpu: "wait" must be one of`: {FailurePolicies: map[string]string{cpu: "wait"}},
	} {
		_, err := New(logr.Discard(), Config{Settings: settings, Dir: t.TempDir()})
		assert.ErrorContains(t, err, want)
	}
}

func TestNamesThatCannotWorkAreRefused(t *testing.T) {
	for name, want := range map[string]string{
		"CPU":                    `"CPU" and "cpu" differ only in case`,
		"Memory":                 `"Memory" and "memory" differ only in case`,
		"cpus":                   `no pod can request "cpus"`,
		"nic":                    `no pod can request "nic"`,
		"hugepages":              `no pod can request "hugepages"`,
		"HugePages-2Mi":          `no pod can request "HugePages-2Mi"`,
		"hugepages-2mi":          `no pod can request "hugepages-2mi"`,
		"hugepages-2M":           `no pod can request "hugepages-2M"`,
		"hugepages-2048Ki":       `no pod can request "hugepages-2048Ki"`,
		"requests.example.com/x": `no pod can request "requests.example.com/x"`,
		"Example.com/nic":        `resource name "Example.com/nic"`,
	} {
		for field, settings := range map[string]Settings{
			"qosResourceManagerFailurePolicies":  {FailurePolicies: map[string]string{name: "Wait"}},
			"qosResourceManagerResourceNamesMap": {NamesMap: map[string]string{name: nic + "2"}},
			"numericTopologyAlignResources":      {NumericAligned: []string{name}},
		} {
			_, err := New(logr.Discard(), Config{Settings: settings, Dir: t.TempDir()})
			assert.ErrorContains(t, err, field)
			assert.ErrorContains(t, err, want)
		}
	}
	for want, settings := range map[string]Settings{
		`"CPU" and "cpu"`:                         {NamesMap: map[string]string{nic: "CPU"}},
		`"example.com/NIC" and "example.com/nic"`: {NumericAligned: []string{nic}, FailurePolicies: map[string]string{"example.com/NIC": "Wait"}},
	} {
		_, err := New(logr.Discard(), Config{Settings: settings, Dir: t.TempDir()})
		assert.ErrorContains(t, err, want)
	}
}

func TestNamesThatCanWorkAreAccepted(t *testing.T) {
	for _, name := range []string{cpu, "memory", "ephemeral-storage", "hugepages-64Ki", "hugepages-1Gi", "example.com/NIC", "kubernetes.io/batch-cpu", "cache"} {
		settings := Settings{NamesMap: map[string]string{"example.com/cache": "cache"}, NumericAligned: []string{name}, FailurePolicies: map[string]string{name: "Wait"}}
		_, err := New(logr.Discard(), Config{Settings: settings, Dir: t.TempDir()})
		assert.NoError(t, err)
	}
}

func TestPluginWhoseNameTheSettingsSpellInAnotherCase(t *testing.T) {
	scenario(t, withPolicy("example.com/NIC", PolicyWait), func(t *testing.T, n *node) {
		n.startPlugin(cpu)
		n.startPlugin(nic)
		assert.Equal(t, []string{
			`The kubelet's settings do not apply to resource plugin "example.com/nic": "example.com/nic" and "example.com/NIC" differ only in case, and resource names are case-sensitive`,
		}, n.eventsOf("node", notify.NameConflict))
	})
}
