package wire

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	stockapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

var (
	ourPluginFile = (&pluginapi.Empty{}).ProtoReflect().Descriptor().ParentFile()
	stockFile     = (&stockapi.PodResources{}).ProtoReflect().Descriptor().ParentFile()
	extensionFile = (&podresourcesapi.PodExtension{}).ProtoReflect().Descriptor().ParentFile()

	// extensions names the message whose fields we append to each of upstream's.
	extensions = map[protoreflect.Name]protoreflect.Name{
		"PodResources":                 "PodExtension",
		"ContainerResources":           "ContainerExtension",
		"AllocatableResourcesResponse": "AllocatableExtension",
	}
)

// describe renders a field's name, number and encoding. A list of key-value
// entries is rendered as the map that it is on the wire.
func describe(field protoreflect.FieldDescriptor) string {
	kind := field.Kind().String()
	switch {
	case field.Message() != nil && strings.HasSuffix(string(field.Message().Name()), "Entry"):
		entry := field.Message().Fields()
		kind = fmt.Sprintf("map<%s, %s>", describe(entry.ByName("key")), describe(entry.ByName("value")))
	case field.Message() != nil:
		kind = string(field.Message().Name())
	case field.Enum() != nil:
		kind = string(field.Enum().Name())
		for _, value := range list(field.Enum().Values()) {
			kind += fmt.Sprintf(" %s=%d", value.Name(), value.Number())
		}
	}
	return fmt.Sprintf("%s %s %s = %d packed=%v", field.Cardinality(), kind, field.Name(), field.Number(), field.IsPacked())
}

// describeFields describes the fields of those messages that aren't nil.
func describeFields(messages ...protoreflect.MessageDescriptor) []string {
	fields := []string{}
	for _, message := range messages {
		if message == nil {
			continue
		}
		for _, field := range list(message.Fields()) {
			fields = append(fields, describe(field))
		}
	}
	return fields
}

func describeMethods(file protoreflect.FileDescriptor) []string {
	var methods []string
	for _, service := range list(file.Services()) {
		for _, m := range list(service.Methods()) {
			methods = append(methods, fmt.Sprintln(m.FullName(), m.Input().FullName(), m.Output().FullName(), m.IsStreamingClient(), m.IsStreamingServer()))
		}
	}
	return methods
}

// pluginMessages lists the messages of Katalyst's plugin protocol.
func pluginMessages(t *testing.T, p peer) []protoreflect.MessageDescriptor {
	messages := list(p.pluginFile(t).Messages())
	require.NotEmpty(t, messages)
	return messages
}

func TestPluginProtocolMatchesFieldByField(t *testing.T) {
	forEachVersion(t, func(t *testing.T, p peer) {
		newest := p.pluginFile(t).Messages().ByName("Mount") != nil
		for _, theirs := range pluginMessages(t, p) {
			ours := ourPluginFile.Messages().ByName(theirs.Name())
			require.NotNil(t, ours, "we have no %s", theirs.Name())
			assert.Subset(t, describeFields(ours), describeFields(theirs), theirs.Name())
			if newest {
				assert.Subset(t, describeFields(theirs), describeFields(ours), theirs.Name())
			}
		}
		assert.Subset(t, describeMethods(ourPluginFile), describeMethods(p.pluginFile(t)))
		if newest {
			assert.Subset(t, describeMethods(p.pluginFile(t)), describeMethods(ourPluginFile))
		}
	})
}

func TestPodResourcesMatchFieldByField(t *testing.T) {
	forEachVersion(t, func(t *testing.T, p peer) {
		file := p.podResourcesFile(t)
		for _, theirs := range list(file.Messages()) {
			stock := stockFile.Messages().ByName(theirs.Name())
			added := extensionFile.Messages().ByName(theirs.Name())
			if stock != nil {
				added = extensionFile.Messages().ByName(extensions[theirs.Name()])
			}
			assert.Subset(t, describeFields(stock, added), describeFields(theirs), theirs.Name())
			assert.Subset(t, describeFields(theirs), describeFields(added), theirs.Name())
		}
		assert.Subset(t, describeMethods(stockFile), describeMethods(file))
	})
}
