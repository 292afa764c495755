package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build packs two programs whose files have the given time.
func build(t *testing.T, modified time.Time) []byte {
	t.Chdir(t.TempDir())
	for _, name := range []string{"first", "second", "license"} {
		check(t, os.WriteFile(name, []byte(name), 0o600))
		check(t, os.Chtimes(name, modified, modified))
	}
	check(t, run("localhost/ours/second:v1", "arm64", "license", "image.tar", []string{"second", "first"}))
	archive, err := os.ReadFile("image.tar")
	check(t, err)
	return archive
}

func eachFile(t *testing.T, archive io.Reader, visit func(*tar.Header, []byte)) {
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		check(t, err)
		if header.ModTime.Unix() != 0 || header.Uid != 0 {
			t.Errorf("%s has a time or an owner", header.Name)
		}
		if data, err := io.ReadAll(reader); header.Typeflag == tar.TypeReg {
			check(t, err)
			visit(header, data)
		}
	}
}

func TestTheSameInputGivesTheSameBytes(t *testing.T) {
	if !bytes.Equal(build(t, time.Unix(1, 0)), build(t, time.Now())) {
		t.Error("the archives differ")
	}
}

func TestTheArchiveHoldsAValidImage(t *testing.T) {
	dir := t.TempDir()
	eachFile(t, bytes.NewReader(build(t, time.Now())), func(header *tar.Header, data []byte) {
		check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(header.Name)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, header.Name), data, 0o600))
	})
	index, err := layout.ImageIndexFromPath(dir)
	check(t, err)
	check(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	check(t, err)
	entry := manifest.Manifests[0]
	if entry.Annotations["io.containerd.image.name"] != "localhost/ours/second:v1" || entry.Platform.String() != "linux/arm64" {
		t.Errorf("the index has %+v", entry)
	}

	image, err := index.Image(entry.Digest)
	check(t, err)
	config, err := image.ConfigFile()
	check(t, err)
	if !slices.Equal(config.Config.Entrypoint, []string{"/usr/local/bin/second"}) || !config.Created.IsZero() {
		t.Errorf("the configuration is %+v", config)
	}
	got := map[string]string{}
	eachFile(t, mutate.Extract(image), func(header *tar.Header, data []byte) {
		got[header.Name] = header.FileInfo().Mode().String() + " " + string(data)
	})
	want := map[string]string{"LICENSE": "-rw-r--r-- license", "usr/local/bin/first": "-rwxr-xr-x first", "usr/local/bin/second": "-rwxr-xr-x second"}
	if !maps.Equal(got, want) {
		t.Errorf("the image holds %v, want %v", got, want)
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	for name, want := range map[string]string{"localhost/ours": "has no tag", "localhost/Ours:v1": "must be lowercase"} {
		if err := run(name, "amd64", "license", "image.tar", []string{"program"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", name, err, want)
		}
	}
}
