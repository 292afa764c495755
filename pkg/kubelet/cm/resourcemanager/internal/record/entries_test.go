package record

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

func TestAReportRepeatsOnlyIfNoPartOfItIsNew(t *testing.T) {
	entry := func(text string, quantity float64) state.Entry {
		return state.Entry{
			Property: text, Value: text, Exclusive: text, Quantity: quantity, Envs: map[string]string{"a": text}, Annotations: map[string]string{"a": text},
			Mounts: []state.Mount{{HostPath: text}}, Devices: []state.Device{{HostPath: text}},
		}
	}
	old := map[string]state.Entry{cpu: entry("old", 1)}
	assert.True(t, Repeats(old, map[string]state.Entry{cpu: entry("old", 1)}))
	assert.True(t, Repeats(old, map[string]state.Entry{cpu: {Property: "old", Value: "old", Exclusive: "old", Quantity: 1}}), "what is left out is kept")
	assert.False(t, Repeats(old, map[string]state.Entry{"other": entry("old", 1)}))
	assert.False(t, Repeats(old, nil))

	for i, field := range reflect.VisibleFields(reflect.TypeFor[state.Entry]()) {
		reported := entry("old", 1)
		reflect.ValueOf(&reported).Elem().Field(i).Set(reflect.ValueOf(entry("new", 2)).Field(i))
		assert.False(t, Repeats(old, map[string]state.Entry{cpu: reported}), field.Name)
	}
}
