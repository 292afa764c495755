// Command protogen turns .proto files into Go with a pure-Go compiler, so that
// every tool involved is pinned by this module's go.mod.
//
// Usage: protogen ROOT OUT FILE...
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

// importPrefix keeps our files apart from other api.proto files in the process-wide registry.
const importPrefix = "resourceplugin/"

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: protogen ROOT OUT FILE... (list a file after those it imports)")
	}
	request, err := compile(os.Args[1], os.Args[3:])
	if err != nil {
		log.Fatal(err)
	}
	for _, plugin := range []string{"protoc-gen-go", "protoc-gen-go-grpc"} {
		if err := generate(plugin, request, os.Args[2]); err != nil {
			log.Fatalf("%s: %v", plugin, err)
		}
	}
}

func compile(root string, names []string) ([]byte, error) {
	request := &pluginpb.CodeGeneratorRequest{Parameter: proto.String("paths=source_relative")}
	for _, name := range names {
		request.FileToGenerate = append(request.FileToGenerate, importPrefix+name)
	}
	compiler := protocompile.Compiler{
		SourceInfoMode: protocompile.SourceInfoStandard,
		Resolver: protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
			source, err := os.ReadFile(filepath.Join(root, strings.TrimPrefix(path, importPrefix)))
			return protocompile.SearchResult{Source: bytes.NewReader(source)}, err
		}),
	}
	files, err := compiler.Compile(context.Background(), request.FileToGenerate...)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	return proto.Marshal(request)
}

func generate(plugin string, request []byte, out string) error {
	cmd := exec.Command("go", "tool", plugin)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return err
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return err
	}
	if response.Error != nil {
		return fmt.Errorf("generating: %s", response.GetError())
	}
	for _, file := range response.File {
		path := filepath.Join(out, strings.TrimPrefix(file.GetName(), importPrefix))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
