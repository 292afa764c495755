package resourceplugin

import "slices"

// maxEarlier bounds the replaced grants that are kept for one container.
const maxEarlier = 256

// record is what is stored for one container and resource.
type record struct {
	Grant
	// Earlier holds the grants that this one replaced, oldest first. They are released
	// with it and not before: a running container keeps the mounts that it was created
	// with, and two grants often name the same thing.
	Earlier []Grant `json:"earlier,omitempty"`
}

// withEarlier adds a grant to a list, once. A list that is full loses its oldest
// grant, or rather one that gives the container nothing that the next does not.
func withEarlier(earlier []Grant, grant Grant) []Grant {
	earlier = append(slices.DeleteFunc(slices.Clone(earlier), grant.equal), grant)
	if len(earlier) <= maxEarlier {
		return earlier
	}
	for i, next := range earlier[1:] {
		resized := earlier[i]
		resized.Requested, resized.Amounts, resized.Cgroup, resized.ExclusiveCPUs = next.Requested, next.Amounts, next.Cgroup, next.ExclusiveCPUs
		if resized.equal(next) {
			return slices.Delete(earlier, i, i+1)
		}
	}
	return earlier[1:]
}

// toRelease returns all that Allocate has returned for a container, the grant in force last.
func (s *State) toRelease(last Grant, unsaved []Grant) (grants []Grant) {
	for _, grant := range slices.Concat(s.grants[last.key()].Earlier, unsaved) {
		if !grant.equal(last) && !s.passedOn(grant, last) {
			grant = grant.clone()
			grant.Replaced = true
			grants = append(grants, grant)
		}
	}
	return append(grants, last)
}

// passedOn reports whether a mount or device that a container gave up is another pod's now, and so must be left alone.
func (s *State) passedOn(replaced, last Grant) bool {
	kept := last.hostPaths()
	givenUp := func(path string) bool {
		return slices.Contains(replaced.hostPaths(), path) && !slices.Contains(kept, path)
	}
	for _, other := range s.grants {
		if other.Resource == last.Resource && other.Container.PodUID != last.Container.PodUID && slices.ContainsFunc(other.hostPaths(), givenUp) {
			return true
		}
	}
	return false
}

func (a Allocation) hostPaths() (paths []string) {
	for _, mount := range a.Mounts {
		paths = append(paths, mount.HostPath)
	}
	for _, device := range a.Devices {
		paths = append(paths, device.HostPath)
	}
	return paths
}
