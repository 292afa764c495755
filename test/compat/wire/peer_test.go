package wire

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

const repositoryRoot = "../../.."

// TestMain builds the peers, so that `go test` works on a fresh clone.
func TestMain(m *testing.M) {
	if output, err := exec.Command("make", "-C", repositoryRoot, "katalyst-programs").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building the Katalyst programs: %v\n%s", err, output)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// peer is Katalyst's generated code, in a process of its own.
type peer struct {
	requests *json.Encoder
	replies  *json.Decoder
}

// peerMessage is a message as the peer holds it.
type peerMessage struct {
	// Value is the peer's Go value, where null is a nil pointer.
	Value json.RawMessage
	Wire  []byte
	File  []byte
	Error string
}

func forEachVersion(t *testing.T, test func(*testing.T, peer)) {
	for _, version := range []string{"kubewharf.8", "kubewharf-pre.2"} {
		t.Run(version, func(t *testing.T) {
			cmd := exec.Command(filepath.Join(repositoryRoot, "_output/bin/katalyst-"+version), "codec")
			cmd.Stderr = os.Stderr
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			t.Cleanup(func() {
				require.NoError(t, stdin.Close())
				require.NoError(t, cmd.Wait())
			})
			test(t, peer{json.NewEncoder(stdin), json.NewDecoder(stdout)})
		})
	}
}

func (p peer) ask(t *testing.T, request map[string]any) peerMessage {
	t.Helper()
	require.NoError(t, p.requests.Encode(request))
	var reply peerMessage
	require.NoError(t, p.replies.Decode(&reply))
	require.Empty(t, reply.Error, "Katalyst's code, asked %v", request)
	return reply
}

func (p peer) decode(t *testing.T, name protoreflect.FullName, wire []byte) peerMessage {
	t.Helper()
	return p.ask(t, map[string]any{"Message": name, "Wire": wire})
}

func (p peer) random(t *testing.T, name protoreflect.FullName, seed int) peerMessage {
	t.Helper()
	return p.ask(t, map[string]any{"Message": name, "Seed": seed})
}

func (p peer) pluginFile(t *testing.T) protoreflect.FileDescriptor {
	return p.fileOf(t, "resourceplugin.v1alpha1.Empty")
}

func (p peer) podResourcesFile(t *testing.T) protoreflect.FileDescriptor {
	return p.fileOf(t, "v1.PodResources")
}

func (p peer) fileOf(t *testing.T, message protoreflect.FullName) protoreflect.FileDescriptor {
	t.Helper()
	reader, err := gzip.NewReader(bytes.NewReader(p.decode(t, message, nil).File))
	require.NoError(t, err)
	raw, err := io.ReadAll(reader)
	require.NoError(t, err)
	var file descriptorpb.FileDescriptorProto
	require.NoError(t, proto.Unmarshal(raw, &file))
	// It imports gogo.proto, for options only.
	descriptor, err := protodesc.FileOptions{AllowUnresolvable: true}.New(&file, nil)
	require.NoError(t, err)
	return descriptor
}

// list turns one of protoreflect's lists of descriptors into a slice.
func list[T any](descriptors interface {
	Len() int
	Get(int) T
}) []T {
	all := make([]T, descriptors.Len())
	for i := range all {
		all[i] = descriptors.Get(i)
	}
	return all
}
