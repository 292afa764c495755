package state

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	kjson "sigs.k8s.io/json"
)

// decodeForeign reads which plugins hold which pods from a checkpoint of the
// KubeWharf fork or of Katalyst's out-of-band manager. The fork stores raw
// protobuf in JSON strings, which damages both its allocations and its checksum,
// so neither is looked at.
func decodeForeign(file []byte) (*Checkpoint, bool) {
	var foreign struct {
		Data *struct {
			PodResourceEntries []struct {
				PodUID       types.UID
				ResourceName string
			}
		}
		Checksum *uint64
	}
	if kjson.UnmarshalCaseSensitivePreserveInts(file, &foreign) != nil || foreign.Data == nil || foreign.Checksum == nil {
		return nil, false
	}
	checkpoint := &Checkpoint{Resources: map[string]Resource{}, Pods: map[types.UID]Pod{}}
	for _, entry := range foreign.Data.PodResourceEntries {
		if entry.PodUID == "" || len(validation.IsQualifiedName(entry.ResourceName)) > 0 {
			continue
		}
		checkpoint.Resources[entry.ResourceName] = Resource{Imported: true}
		if pod := checkpoint.Pods[entry.PodUID]; !slices.Contains(pod.Holders, entry.ResourceName) {
			pod.Holders = append(pod.Holders, entry.ResourceName)
			checkpoint.Pods[entry.PodUID] = pod
		}
	}
	return checkpoint, true
}
