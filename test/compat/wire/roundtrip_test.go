package wire

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/testing/protocmp"
	stockapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const samplesPerMessage = 100

// dropUnknown keeps a field that we don't declare from surviving a round trip.
var dropUnknown = proto.UnmarshalOptions{DiscardUnknown: true}

func newMessage(t *testing.T, name protoreflect.FullName) proto.Message {
	messageType, err := protoregistry.GlobalTypes.FindMessageByName(name)
	require.NoError(t, err)
	return messageType.New().Interface()
}

func marshal(t *testing.T, message proto.Message) []byte {
	wire, err := proto.Marshal(message)
	require.NoError(t, err)
	return wire
}

// randomize sets some of those fields of m that the peer's message also has.
func randomize(m protoreflect.Message, theirs protoreflect.MessageDescriptor, random *rand.Rand) {
	for _, their := range list(theirs.Fields()) {
		field := m.Descriptor().Fields().ByNumber(their.Number())
		if field == nil || random.IntN(4) == 0 {
			continue
		}
		switch {
		case field.IsMap():
			entries := m.Mutable(field).Map()
			for range random.IntN(4) {
				key := randomValue(protoreflect.Value{}, their.MapKey(), random)
				entries.Set(key.MapKey(), randomValue(entries.NewValue(), their.MapValue(), random))
			}
		case field.IsList():
			items := m.Mutable(field).List()
			for i := range random.IntN(4) {
				item := randomValue(items.NewElement(), their, random)
				if their.IsMap() {
					// Our list is their map, so its keys must differ.
					item.Message().Set(field.Message().Fields().ByName("key"), protoreflect.ValueOf(strings.Repeat("k", i)))
				}
				items.Append(item)
			}
		default:
			m.Set(field, randomValue(m.NewField(field), their, random))
		}
	}
}

func randomValue(empty protoreflect.Value, field protoreflect.FieldDescriptor, random *rand.Rand) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		randomize(empty.Message(), field.Message(), random)
		return empty
	case protoreflect.StringKind:
		return protoreflect.ValueOf([]string{"", "memory", "1,4-7", "größe", "a\nb"}[random.IntN(5)])
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(true)
	case protoreflect.DoubleKind:
		return protoreflect.ValueOf(random.NormFloat64() * 1e6)
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(random.IntN(4)))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(int64(random.Uint64()) >> random.IntN(64))
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(random.Uint64() >> random.IntN(65))
	default:
		panic("no random values for " + field.FullName())
	}
}

func TestOurMessagesSurviveKatalyst(t *testing.T) {
	byKey := protocmp.SortRepeated(func(a, b *pluginapi.ResourceHintsEntry) bool { return a.GetKey() < b.GetKey() })
	forEachVersion(t, func(t *testing.T, p peer) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, theirs := range pluginMessages(t, p) {
			for range samplesPerMessage {
				sent, returned := newMessage(t, theirs.FullName()), newMessage(t, theirs.FullName())
				randomize(sent.ProtoReflect(), theirs, random)
				require.NoError(t, dropUnknown.Unmarshal(p.decode(t, theirs.FullName(), marshal(t, sent)).Wire, returned))
				if !proto.Equal(sent, returned) {
					require.Empty(t, cmp.Diff(sent, returned, protocmp.Transform(), byKey), theirs.Name())
				}
			}
		}
	})
}

func TestKatalystMessagesSurviveUs(t *testing.T) {
	forEachVersion(t, func(t *testing.T, p peer) {
		for _, theirs := range pluginMessages(t, p) {
			for seed := range samplesPerMessage {
				sent, ours := p.random(t, theirs.FullName(), seed), newMessage(t, theirs.FullName())
				require.NoError(t, dropUnknown.Unmarshal(sent.Wire, ours))
				returned := p.decode(t, theirs.FullName(), marshal(t, ours))
				require.Equal(t, string(sent.Value), string(returned.Value), "%s with seed %d", theirs.Name(), seed)
			}
		}
	})
}

func TestNilAndEmptyHintListsStayApart(t *testing.T) {
	sent := &pluginapi.ResourceHintsResponse{ResourceHints: []*pluginapi.ResourceHintsEntry{
		{Key: "anywhere"},
		{Key: "nowhere", Value: &pluginapi.ListOfTopologyHints{}},
	}}
	forEachVersion(t, func(t *testing.T, p peer) {
		theirs := p.decode(t, proto.MessageName(sent), marshal(t, sent))
		require.JSONEq(t, `{"resource_hints": {"anywhere": null, "nowhere": {}}}`, string(theirs.Value))

		var returned pluginapi.ResourceHintsResponse
		require.NoError(t, proto.Unmarshal(theirs.Wire, &returned))
		require.Len(t, returned.GetResourceHints(), 2)
		for _, entry := range returned.GetResourceHints() {
			require.Equal(t, entry.GetKey() == "anywhere", entry.GetValue() == nil, entry.GetKey())
		}
	})
}

// A pod-resources message is upstream's with ours appended. A stock client must
// read the first part, and Katalyst's both.
func TestPodResourcesSurviveBeingSplit(t *testing.T) {
	forEachVersion(t, func(t *testing.T, p peer) {
		for name, extension := range extensions {
			stockName := stockFile.Package().Append(name)
			for seed := range samplesPerMessage {
				sent := p.random(t, stockName, seed)
				stock, added := newMessage(t, stockName), newMessage(t, extensionFile.Package().Append(extension))
				require.NoError(t, proto.Unmarshal(sent.Wire, stock))
				require.NoError(t, dropUnknown.Unmarshal(stock.ProtoReflect().GetUnknown(), added))
				stock.ProtoReflect().SetUnknown(nil)

				returned := p.decode(t, stockName, slices.Concat(marshal(t, stock), marshal(t, added)))
				require.Equal(t, string(sent.Value), string(returned.Value), "%s with seed %d", name, seed)
			}
		}
	})
}

func TestKatalystSkipsUpstreamFieldsThatItPredates(t *testing.T) {
	container := &stockapi.ContainerResources{Name: "app", DynamicResources: []*stockapi.DynamicResource{{ClaimName: "gpu"}}}
	container.ProtoReflect().SetUnknown(marshal(t, &podresourcesapi.ContainerExtension{
		Resources: []*podresourcesapi.TopologyAwareResource{{ResourceName: "cpu"}},
	}))
	forEachVersion(t, func(t *testing.T, p peer) {
		theirs := p.decode(t, proto.MessageName(container), marshal(t, container))
		require.JSONEq(t, `{"name": "app", "resources": [{"resource_name": "cpu"}]}`, string(theirs.Value))
	})
}
