package resourceplugin

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// folderPlugin mounts a folder that is named after the quantity, and notes each release.
func folderPlugin(released *[]string) Plugin {
	plugin := slotPlugin()
	plugin.Allocate = func(_ context.Context, request Request, _ *State) (Allocation, error) {
		amount := Amount{Quantity: request.Quantity}
		if request.Quantity == 13 {
			amount.Quantity = math.Inf(1)
		}
		return Allocation{Amounts: []Amount{amount}, Mounts: []Mount{{HostPath: fmt.Sprint("/", request.Quantity), ContainerPath: "/data"}}}, nil
	}
	plugin.Release = func(_ context.Context, grant Grant) error {
		*released = append(*released, fmt.Sprint(grant.Mounts[0].HostPath, " ", grant.Replaced))
		return nil
	}
	return plugin
}

func TestReplacedGrantsAreReleasedWithTheirPod(t *testing.T) {
	var released []string
	options := newOptions(t)
	i := start(t, options, folderPlugin(&released))
	for _, quantity := range []float64{1, 2, 3, 2, 3} {
		require.NoError(t, i.allocate("a", quantity))
	}
	i.Stop()
	i = start(t, options, folderPlugin(&released))
	require.ErrorContains(t, i.allocate("a", 13), "impossible")
	require.Equal(t, map[string]float64{"a": 3}, i.held())
	require.Empty(t, released, "the container may still use any of them")

	require.NoError(t, i.remove("a"))
	require.Equal(t, []string{"/1 true", "/2 true", "/13 true", "/3 false"}, released)
	require.NoError(t, i.allocate("a", 4))
	require.NoError(t, i.remove("a"))
	require.Equal(t, []string{"/4 false"}, released[4:])
}

func TestWhatHasPassedToAnotherPodIsNotReleased(t *testing.T) {
	var released []string
	i := start(t, newOptions(t), folderPlugin(&released))
	require.NoError(t, i.allocate("a", 1))
	require.NoError(t, i.allocate("a", 2))
	require.NoError(t, i.allocate("b", 1))
	require.NoError(t, i.remove("a"))
	require.Equal(t, []string{"/2 false"}, released)
}

func TestManyResizesDoNotCrowdOutAGrantThatMadeSomething(t *testing.T) {
	folder := Grant{Allocation: Allocation{Mounts: []Mount{{HostPath: "/first"}}}}
	earlier := []Grant{folder}
	for n := range 2 * maxEarlier {
		earlier = withEarlier(earlier, Grant{Requested: float64(n)})
	}
	require.Len(t, earlier, maxEarlier)
	require.Equal(t, folder, earlier[0])
}
