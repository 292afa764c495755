package validation

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

func TestListsAreReadAsTheCpusetPackageDoes(t *testing.T) {
	present := cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)
	// Every text of up to five of these characters.
	texts := []string{""}
	for i := 0; len(texts[i]) < 5; i++ {
		for _, next := range "0139,-" {
			texts = append(texts, texts[i]+string(next))
		}
	}
	for _, text := range texts {
		got, err := list("CPUs", text, present, 64)
		if want, bad := cpuset.Parse(text); bad != nil || !want.IsSubsetOf(present) {
			require.Error(t, err, text)
		} else {
			require.NoError(t, err, text)
			require.Equal(t, want.String(), got, text)
		}
	}
}
