package isolation

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

const bootIDPath = "/proc/sys/kernel/random/boot_id"

// record is what it takes to put one part of the host back.
type record struct {
	path string

	Boot string `json:"boot"`
	// Changes has an entry for each value that has been seen, changed or not.
	Changes map[string]change `json:"changes,omitempty"`
	// Bans has one for each running irqbalance.
	Bans map[string]ban `json:"bans,omitempty"`
}

// change is zero for a value that is not ours.
type change struct {
	Original string `json:"original,omitempty"`
	// Ours holds the value from before our last write and the one from after it, because
	// a crash can leave either. Any other value is someone else's.
	Ours []string `json:"ours,omitempty"`
}

// load reads what any instance has recorded since the boot. If the file is gone or
// damaged, what this instance remembers takes its place.
func (r *record) load() error {
	boot, err := readValue(bootIDPath)
	if err != nil {
		return err
	}
	r.Boot = boot
	stored := record{path: r.path}
	switch err := readJSON(r.path, &stored); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return errors.Join(fmt.Errorf("earlier changes may not be put back: %w", err), r.save())
	case stored.Boot == boot:
		*r = stored
	}
	return nil
}

func (r *record) save() error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if stored, err := os.ReadFile(r.path); err == nil && bytes.Equal(stored, data) {
		return nil
	}
	return writeJSON(r.path, json.RawMessage(data))
}

// isLost reports whether only this instance's memory has the record.
func (r *record) isLost() bool {
	_, err := os.Stat(r.path)
	return err != nil && r.holdsChanges()
}

func (r *record) holdsChanges() bool {
	for _, c := range r.Changes {
		if len(c.Ours) > 0 {
			return true
		}
	}
	for _, b := range r.Bans {
		if !b.lifted() {
			return true
		}
	}
	return false
}

// value is one thing that can be set on the host, such as an interrupt's affinity.
type value struct {
	name  string
	read  func() (string, error)
	write func(string) error
	// suit returns what it should be now, given what it would be without us.
	suit func(original string) (string, error)
	// template names the value that the kernel copies into this one when it creates it.
	template string
}

// converge makes the values suit the demand. One that someone else has set since our
// last write counts as the original from then on.
func (r *record) converge(values []value) failures {
	type write struct {
		value
		target string
	}
	var writes []write
	failed, changes := failures{}, map[string]change{}
	for _, v := range values {
		c, seen := r.Changes[v.name]
		changes[v.name] = c
		current, err := v.read()
		if err != nil {
			failed[v.name] = err
			continue
		}
		if !seen {
			c = r.Changes[v.template]
		}
		if !slices.Contains(c.Ours, current) {
			c = change{Original: current}
		}
		switch target, err := v.suit(c.Original); {
		case err != nil:
			failed[v.name] = err
		case target != current:
			changes[v.name] = change{Original: c.Original, Ours: []string{current, target}}
			writes = append(writes, write{v, target})
		case current == c.Original:
			changes[v.name] = change{}
		default:
			changes[v.name] = change{Original: c.Original, Ours: []string{current}}
		}
	}
	r.Changes = changes

	saveErr := r.save()
	for _, w := range writes {
		restoring := w.target == changes[w.name].Original
		if saveErr != nil && !restoring {
			failed[w.name] = fmt.Errorf("its value could not be recorded: %w", saveErr)
		} else if err := w.write(w.target); err != nil {
			failed[w.name] = err
		} else if restoring {
			changes[w.name] = change{}
		}
	}
	return failed
}
