package numa

// Offer is what one of the topology manager's providers can do for one resource.
type Offer struct {
	Provider, Resource string
	Hints              []Hint
}

// Merger merges the offers for one container or pod under a policy. If keep is
// set, it first leaves out the hints whose nodes keep refuses.
type Merger func(policy string, keep func(Mask) bool) (affinity Hint, admit bool)
