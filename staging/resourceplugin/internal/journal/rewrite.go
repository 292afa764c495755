package journal

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// setAside keeps a copy of a damaged file, and replaces it with what is in memory.
func (j *Journal[V]) setAside(cause error) error {
	data, err := os.ReadFile(j.Path())
	if err != nil {
		return err
	}
	// Named by content, so that retries on a full disk make one copy.
	sum := sha256.Sum256(data)
	copyPath := fmt.Sprintf("%s.damaged-%x", j.Path(), sum[:4])
	if err := writeSynced(copyPath, data); err != nil {
		return fmt.Errorf("keep a copy of the damaged state file: %w", err)
	}
	j.logger.Warn("The state file is damaged and was set aside; the kubelet will ask again for what is missing",
		"path", j.Path(), "cause", cause, "copy", copyPath, "kept", len(j.values))
	return j.rewrite()
}

// moveAside is setAside for something that cannot be copied, such as a folder.
func (j *Journal[V]) moveAside() error {
	moved := fmt.Sprintf("%s.damaged-%08x", j.Path(), rand.Uint32())
	if err := os.Rename(j.Path(), moved); err != nil {
		return err
	}
	j.logger.Warn("The state file is not a regular file and was set aside", "path", j.Path(), "movedTo", moved, "kept", len(j.values))
	return j.rewrite()
}

// rewrite replaces the file with one that holds a line for each value.
func (j *Journal[V]) rewrite() error {
	data, err := encodeLine(header{Format: format, Version: version})
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(j.values)) {
		line, err := encodeLine(change[V]{Put: map[string]V{key: j.values[key]}})
		if err != nil {
			return err
		}
		data = append(data, line...)
	}
	temporary := j.Path() + ".new"
	if err := writeSynced(temporary, data); err != nil {
		return err
	}
	if err := os.Rename(temporary, j.Path()); err != nil {
		return err
	}
	// The folder itself may be new, so its parent is synced too.
	if err := errors.Join(j.lockedDir.Sync(), syncDir(filepath.Dir(j.dir))); err != nil {
		return err
	}
	file, err := os.OpenFile(j.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	j.use(file, int64(len(data)), len(j.values))
	return nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
