package record

// Intend stores a hold for a resource whose plugin is about to be asked, without yet being
// one: nothing has to be released for it. The checkpoint has that from version on.
func (p *Pod) Intend(resource string, version uint64) {
	if p.intents == nil {
		p.intents = map[string]uint64{}
	}
	p.intents[resource] = version
}

// Intent returns that version, if the record has not changed since.
func (p *Pod) Intent(resource string) (version uint64, found bool) {
	version, found = p.intents[resource]
	return version, found
}

// DropIntents follows a change to the record. The checkpoint may keep them, which at worst costs a RemovePod after a restart.
func (p *Pod) DropIntents() { p.intents = nil }
