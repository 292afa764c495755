package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// fixture was written by the first release. Every later one must read it whole, so it never changes.
const fixture = "testdata/checkpoint-v1.json"

func fixtureContents() *Checkpoint {
	cores := Amount{Total: 2, Zones: []Zone{{Value: 2, Node: 1}}}
	link := Amount{Total: 100, Zones: []Zone{{Value: 100, Node: 1, Socket: true, Name: "eth1", Type: "NIC", Annotations: map[string]string{"example.com/speed": "10G"}}}}
	secondNode := numa.Hint{Mask: 0b10, Preferred: true}
	return &Checkpoint{
		BootID: "7d0a3f1e-5b52-4c0b-9d57-0c6f6f1b2a44",
		Resources: map[string]Resource{
			"cpu": {
				Options:  Options{Hints: true, Reconcile: true, AllContainers: true, Pushes: true, PodRequests: true},
				Supplies: map[string]Supply{"cpu": {Scalar: true, Allocatable: cores, Capacity: cores}},
			},
			"example.com/nic": {
				Options:      Options{PreStart: true},
				Supplies:     map[string]Supply{"example.com/nic": {NodeResource: true, Scalar: true, Allocatable: link, Capacity: link}},
				DirectSocket: "/var/lib/kubelet/resource-plugins/nic.sock",
			},
			"memory": {Imported: true},
		},
		Pods: map[types.UID]Pod{
			"running": {Namespace: "default", Name: "database", Holders: []string{"cpu", "example.com/nic"}, Containers: map[string]Container{"main": {
				Affinity: secondNode,
				Grants: map[string]Grant{
					"cpu": {
						Request: 2, Hint: secondNode,
						Entries:    map[string]Entry{"cpu": {Property: "CpusetCpus", Value: "4-5", Quantity: 2}, "cpu-quota": {Property: "CpuQuota", Value: "-1"}},
						Placements: map[string]Placement{"cpu": {Scalar: true, Current: cores, Original: cores}},
					},
					"example.com/nic": {
						Request: 100, Unconfirmed: true,
						Entries: map[string]Entry{"example.com/nic": {
							Envs: map[string]string{"NIC": "eth1"}, Annotations: map[string]string{"example.com/nic": "eth1 <ü>"},
							Mounts:  []Mount{{ContainerPath: "/run/nic", HostPath: "/var/run/nic", ReadOnly: true}},
							Devices: []Device{{ContainerPath: "/dev/net/tun", HostPath: "/dev/net/tun", Permissions: "rw"}},
						}},
						Placements: map[string]Placement{"example.com/nic": {NodeResource: true, Scalar: true, Current: link, Original: link}},
					},
				},
			}}},
			"deleted": {Namespace: "default", Name: "job", Releasing: []string{"cpu"}},
		},
	}
}

func readFixture(t testing.TB) []byte {
	file, err := os.ReadFile(fixture)
	require.NoError(t, err)
	return file
}

func TestFirstFormatOpensWhole(t *testing.T) {
	checkpoint, err := Decode(readFixture(t))
	require.NoError(t, err)
	assert.Equal(t, fixtureContents(), checkpoint)
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	file := readFixture(t)
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, file[:i]} {
			// Damage to the white space around the data is harmless.
			if checkpoint, err := Decode(damaged); err == nil {
				require.Equal(t, fixtureContents(), checkpoint, "byte %d", i)
			}
		}
	}
}

func TestSaveWritesOnlyChangesAndOnlyForRoot(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "resource-plugins")
	file, empty, recovery := Open(dir)
	require.Equal(t, &Checkpoint{}, empty)
	require.Nil(t, recovery)
	wrote, err := file.Save(fixtureContents())
	require.NoError(t, err)
	assert.True(t, wrote)

	file, checkpoint, _ := Open(dir)
	assert.Equal(t, fixtureContents(), checkpoint)
	wrote, err = file.Save(checkpoint)
	require.NoError(t, err)
	assert.False(t, wrote)
	for path, mode := range map[string]fs.FileMode{dir: 0o700, filepath.Join(dir, FileName): 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm())
	}
}

func TestFailedSaveLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, FileName), readFixture(t), 0o600))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "."+FileName+".tmp"), 0o700))
	file, _, _ := Open(dir)
	_, err := file.Save(&Checkpoint{})
	require.Error(t, err)
	_, checkpoint, _ := Open(dir)
	assert.Equal(t, fixtureContents(), checkpoint)
}

const foreignFile = `{"Data":{"PodResourceEntries":[
{"PodUID":"a","ContainerName":"main","ResourceName":"cpu","AllocationInfo":"\n\ufffd"},
{"PodUID":"a","ContainerName":"side","ResourceName":"cpu","AllocationInfo":"{}"},
{"PodUID":"a","ContainerName":"main","ResourceName":"memory"},
{"PodUID":"b","ResourceName":"not a name"}]},"Checksum":7}`

func TestForeignCheckpointGivesOwnersAndPods(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, FileName), []byte(foreignFile), 0o600))
	_, checkpoint, recovery := Open(dir)
	require.ErrorIs(t, recovery.Cause, ErrForeign)
	assert.Equal(t, &Checkpoint{
		Resources: map[string]Resource{"cpu": {Imported: true}, "memory": {Imported: true}},
		Pods:      map[types.UID]Pod{"a": {Holders: []string{"cpu", "memory"}}},
	}, checkpoint)
}

func FuzzDecode(f *testing.F) {
	var outer envelope
	require.NoError(f, json.Unmarshal(readFixture(f), &outer))
	for _, seed := range [][]byte{readFixture(f), outer.Data, []byte(foreignFile), []byte(`{"pods":{"a":{"containers":{"c":{"affinity":{"nodes":"0-999999999"}}}}}}`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		// With a right checksum too, or the fuzzer would never get past that.
		sealed := fmt.Appendf(nil, `{"version":1,"sha256":%q,"data":%s}`, checksum(input), input)
		for _, file := range [][]byte{input, sealed} {
			checkpoint, err := Decode(file)
			if err != nil {
				continue
			}
			first, err := encode(checkpoint)
			require.NoError(t, err)
			checkpoint, err = Decode(first)
			require.NoError(t, err)
			second, err := encode(checkpoint)
			require.NoError(t, err)
			require.Equal(t, string(first), string(second))
		}
	})
}
