package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"golang.org/x/mod/module"
)

const sbomFile = "sbom.cdx.json"

// writeSBOM says which modules are in which program. It has no serial number, which would differ in each build.
func (b build) writeSBOM(programs []program) error {
	var (
		components   []cdx.Component
		dependencies []cdx.Dependency
		names        []string
	)
	for _, p := range programs {
		components = append(components, cdx.Component{
			BOMRef: p.name, Type: cdx.ComponentTypeApplication, Name: p.name, Version: b.version(),
			Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: p.sha256}},
		})
		var linked []string
		for _, m := range p.modules {
			linked = append(linked, packageURL(m))
		}
		dependencies = append(dependencies, cdx.Dependency{Ref: p.name, Dependencies: &linked})
		names = append(names, p.name)
	}
	dependencies = append(dependencies, cdx.Dependency{Ref: projectName, Dependencies: &names})
	for _, m := range linkedModules(programs) {
		components = append(components, cdx.Component{
			BOMRef: packageURL(m), Type: cdx.ComponentTypeLibrary, Name: m.Path, Version: m.Version, PackageURL: packageURL(m),
		})
	}

	bom := cdx.NewBOM()
	bom.Components, bom.Dependencies = &components, &dependencies
	bom.Metadata = &cdx.Metadata{Timestamp: b.date.Format(time.RFC3339), Component: &cdx.Component{
		BOMRef: projectName, Type: cdx.ComponentTypeApplication, Name: projectName, Version: b.version(),
		Licenses:   &cdx.Licenses{{License: &cdx.License{ID: "Apache-2.0"}}},
		Properties: &[]cdx.Property{{Name: "platform", Value: "linux/" + b.arch}},
	}}
	file, err := os.Create(filepath.Join(b.stage, sbomFile))
	if err != nil {
		return err
	}
	// Scanners lag behind the newest version of the format.
	return errors.Join(cdx.NewBOMEncoder(file, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6), file.Close())
}

func packageURL(m module.Version) string {
	return "pkg:golang/" + m.Path + "@" + strings.ReplaceAll(m.Version, "+", "%2B")
}
