// Command images packs static programs into an OCI image archive. It needs no
// daemon and no base image, and the same input gives the same bytes.
//
//	images -name NAME:TAG -arch ARCH -license FILE -o ARCHIVE PROGRAM...
//
// The programs go in /usr/local/bin, and the first is the entrypoint.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

const programDir = "usr/local/bin"

func main() {
	name := flag.String("name", "", "the image's name and tag")
	arch := flag.String("arch", "", "the programs' GOARCH")
	license := flag.String("license", "", "the file to put at /LICENSE")
	output := flag.String("o", "", "the archive to write")
	flag.Parse()
	if err := run(*name, *arch, *license, *output, flag.Args()); err != nil {
		_, _ = fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func run(name, arch, license, output string, programs []string) error {
	if arch == "" || license == "" || output == "" || len(programs) == 0 {
		return errors.New("-name, -arch, -license, -o and a program are all needed")
	}
	// This is containerd's parser, so the name is the one that a pod's image resolves to.
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return fmt.Errorf("image name %q: %w", name, err)
	}
	tagged, ok := named.(reference.NamedTagged)
	if !ok {
		return fmt.Errorf("image name %q has no tag", name)
	}

	root := files{}
	if root["LICENSE"], err = os.ReadFile(license); err != nil {
		return err
	}
	for _, program := range programs {
		if root[path.Join(programDir, filepath.Base(program))], err = os.ReadFile(program); err != nil {
			return err
		}
	}
	platform := v1.Platform{OS: "linux", Architecture: arch}
	image, err := newImage(platform, tagged.Tag(), root, filepath.Base(programs[0]))
	if err != nil {
		return err
	}
	archive, err := pack(tagged, platform, image)
	if err != nil {
		return err
	}
	return os.WriteFile(output, archive, 0o644)
}

func newImage(platform v1.Platform, version string, root files, entrypoint string) (v1.Image, error) {
	contents, err := root.tar()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(contents)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(gzip.DefaultCompression), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{path.Join("/", programDir, entrypoint)},
			Env:        []string{"PATH=/" + programDir},
			Labels:     map[string]string{oci.AnnotationLicenses: "Apache-2.0", oci.AnnotationVersion: version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// pack returns an OCI layout as a tar file. The library writes one only as a folder.
func pack(name reference.NamedTagged, platform v1.Platform, image v1.Image) ([]byte, error) {
	dir, err := os.MkdirTemp("", "images")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	_, err = layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{
		Platform:    &platform,
		Annotations: map[string]string{oci.AnnotationRefName: name.Tag(), "io.containerd.image.name": name.String()},
	}}))
	if err != nil {
		return nil, err
	}
	written, err := readFolder(dir)
	if err != nil {
		return nil, err
	}
	return written.tar()
}
