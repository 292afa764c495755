package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// FileName is the checkpoint's name in its folder. Katalyst's reporter watches for it.
const FileName = "kubelet_qrm_checkpoint"

// File is the checkpoint on disk. It is not safe for concurrent use.
type File struct {
	path string
	// written is the checksum of the file's contents, when they are known.
	written string
	// backup, if set, is where the present file must be kept before it is replaced.
	backup string
}

// Recovery describes a file that Open could not use as it is.
type Recovery struct {
	// Cause is ErrForeign if part of the file was imported.
	Cause error
	// Backup is where the file is kept.
	Backup string
}

// Open reads the checkpoint in dir. It always returns a usable checkpoint,
// empty if need be, because a bad file must not keep the kubelet from starting.
func Open(dir string) (*File, *Checkpoint, *Recovery) {
	file := &File{path: filepath.Join(dir, FileName)}
	// Before anything else makes it with a wider mode. Save reports a failure.
	_ = os.MkdirAll(dir, 0o700)
	contents, err := os.ReadFile(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return file, &Checkpoint{}, nil
	}
	var checkpoint *Checkpoint
	if err == nil {
		checkpoint, err = Decode(contents)
	}
	if err == nil {
		file.written = checksum(contents)
		return file, checkpoint, nil
	}

	checkpoint, kind := &Checkpoint{}, "damaged"
	switch {
	case errors.Is(err, ErrNewer):
		kind = "newer"
	case errors.Is(err, ErrForeign):
		checkpoint, _ = decodeForeign(contents)
		kind = "imported"
	}
	file.backup = fmt.Sprintf("%s.%s-%s", file.path, kind, time.Now().UTC().Format("20060102T150405.000000000Z"))
	return file, checkpoint, &Recovery{Cause: err, Backup: file.backup}
}

// Save replaces the file durably, unless it already has these contents. It
// reports whether it wrote.
func (f *File) Save(checkpoint *Checkpoint) (bool, error) {
	contents, err := encode(checkpoint)
	if err != nil {
		return false, err
	}
	sum := checksum(contents)
	if sum == f.written {
		return false, nil
	}
	f.written = ""
	if err := f.replace(contents); err != nil {
		return false, err
	}
	f.written = sum
	return true, nil
}

func (f *File) replace(contents []byte) error {
	dir := filepath.Dir(f.path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A fixed name, so that crashes leave at most one behind.
	temporary := filepath.Join(dir, "."+FileName+".tmp")
	if err := writeSynced(temporary, contents); err != nil {
		return err
	}
	if f.backup != "" {
		if err := os.Rename(f.path, f.backup); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		f.backup = ""
	}
	if err := os.Rename(temporary, f.path); err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func writeSynced(path string, contents []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(contents); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}
