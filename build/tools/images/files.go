package main

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
)

// files holds contents by path.
type files map[string][]byte

func readFolder(dir string) (files, error) {
	folder, found := os.DirFS(dir), files{}
	return found, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name], err = fs.ReadFile(folder, name)
		}
		return err
	})
}

// tar writes the files and their folders in order, with no times and no owners.
func (f files) tar() ([]byte, error) {
	headers := map[string]*tar.Header{}
	for name, data := range f {
		headers[name] = &tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}
		if path.Dir(name) == programDir {
			headers[name].Mode = 0o755
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir] = &tar.Header{Name: dir + "/", Mode: 0o755, Typeflag: tar.TypeDir}
		}
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if err := writer.WriteHeader(headers[name]); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f[name]); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}
