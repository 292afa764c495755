package pinning

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// FuzzNotes holds that whatever a pod's grants have stored, a container gets only online CPUs that they name.
func FuzzNotes(f *testing.F) {
	f.Add(string(poolOwner), string(poolMember), "2-5", "2-3", "4", "")
	f.Add(string(poolOwner), string(beforeMain), "2-9", "2-9", "", "1.5")
	f.Add("", string(besideMain), "0-2000000000", "3-1", "x", "NaN")
	f.Add("unknown", string(exclusive), "1", "0-2000000000", "9", "1e999")
	online := cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)
	grant := func(name string, m mode) resourceplugin.Grant {
		g := resourceplugin.Grant{Container: resourceplugin.Container{Name: name}}
		if g.Notes = notesFor(m); m == exclusive {
			g.Amounts = []resourceplugin.Amount{amountOn(0, 1)}
		}
		return g
	}
	f.Fuzz(func(t *testing.T, ownerMode, userMode, held, ownerSlice, userSlice, needs string) {
		owner, user := grant("main", mode(ownerMode)), grant("other", mode(userMode))
		require.EqualValues(t, ownerMode, grantedMode(owner))
		require.EqualValues(t, userMode, grantedMode(user))
		need := formatNeed(parseNeed(needs))
		require.Equal(t, need, formatNeed(parseNeed(need)))

		owner.Cgroup.CPUs, owner.Notes[noteSlice+"main"], owner.Notes[noteSlice+"other"] = held, ownerSlice, userSlice
		pool, own := ownCPUs(owner), slicesOf(owner.Allocation)["other"]
		require.True(t, pool.Equals(parseList(pool.String())))
		cpus, private := partOf(owner, user, online)
		require.True(t, private.IsSubsetOf(pool.Intersection(online)))
		if own.IsEmpty() {
			own = pool
		}
		require.True(t, cpus.IsSubsetOf(own.Intersection(online)))
	})
}
