package resourceplugin

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnExactFitAlwaysFits(t *testing.T) {
	plugin := slotPlugin()
	plugin.Zones = func() []Zone { return []Zone{{Capacity: 3.1, Reserved: 0.1}} }
	i := start(t, newOptions(t), plugin)
	for n, quantity := range []float64{0.1, 0.2, 0.3, 0.7, 0.001, 0.6, 0.699} {
		require.NoError(t, i.allocate(fmt.Sprint(n), quantity))
	}
	// Each call walks the grants in another order.
	for range 50 {
		require.ErrorContains(t, i.allocate("last", 0.4000000000000001), "no node has")
		require.NoError(t, i.allocate("last", 0.4))
		require.NoError(t, i.remove("last"))
	}
}
