// Command images packs static programs into an OCI image archive. It needs no
// daemon and no base image, and the same input gives the same bytes.
//
//	images -name NAME:TAG -arch ARCH -license FILE -o ARCHIVE PROGRAM...
//
// The programs go in /usr/local/bin, and the first is the entrypoint.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // For the digests.
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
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
	archive, err := pack(tagged, oci.Platform{OS: "linux", Architecture: arch}, root, filepath.Base(programs[0]))
	if err != nil {
		return err
	}
	return os.WriteFile(output, archive, 0o644)
}

func pack(name reference.NamedTagged, platform oci.Platform, root files, entrypoint string) ([]byte, error) {
	layer, err := root.tar()
	if err != nil {
		return nil, err
	}
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	if _, err := compressor.Write(layer); err != nil {
		return nil, err
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}

	layout := files{}
	var encodingErr error
	encode := func(value any) []byte {
		data, err := json.Marshal(value)
		encodingErr = errors.Join(encodingErr, err)
		return data
	}
	config := layout.addBlob(oci.MediaTypeImageConfig, encode(oci.Image{
		Platform: platform,
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
		Config: oci.ImageConfig{
			Entrypoint: []string{path.Join("/", programDir, entrypoint)},
			Env:        []string{"PATH=/" + programDir},
			Labels:     map[string]string{oci.AnnotationLicenses: "Apache-2.0", oci.AnnotationVersion: name.Tag()},
		},
	}))
	manifest := layout.addBlob(oci.MediaTypeImageManifest, encode(oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Config:    config,
		Layers:    []oci.Descriptor{layout.addBlob(oci.MediaTypeImageLayerGzip, compressed.Bytes())},
	}))
	manifest.Platform = &platform
	manifest.Annotations = map[string]string{oci.AnnotationRefName: name.Tag(), "io.containerd.image.name": name.String()}
	layout[oci.ImageIndexFile] = encode(oci.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageIndex,
		Manifests: []oci.Descriptor{manifest},
	})
	layout[oci.ImageLayoutFile] = encode(oci.ImageLayout{Version: oci.ImageLayoutVersion})
	if encodingErr != nil {
		return nil, encodingErr
	}
	return layout.tar()
}

// files holds contents by path.
type files map[string][]byte

func (f files) addBlob(mediaType string, data []byte) oci.Descriptor {
	sum := digest.FromBytes(data)
	f[path.Join(oci.ImageBlobsDir, sum.Algorithm().String(), sum.Encoded())] = data
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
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
