package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand"
	"os"
	"reflect"

	"github.com/gogo/protobuf/proto"
	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

// codecRequest asks for one message: a random one if Seed is set, or else Wire decoded.
type codecRequest struct {
	Message string
	Seed    *int64
	Wire    []byte
}

type codecReply struct {
	// Value is the Go value, in which a nil pointer differs from an empty message.
	Value any
	Wire  []byte
	// File is the gzipped descriptor of the message's file.
	File  []byte
	Error string
}

type generatedMessage interface {
	proto.Marshaler
	proto.Unmarshaler
	Descriptor() ([]byte, []int)
}

// serveCodec lends Katalyst's generated code to a test, as JSON over standard
// input and output. The test can't link it, since it replaces k8s.io/kubelet.
func serveCodec([]string) error {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var request codecRequest
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := request.answer()
		if err != nil {
			reply.Error = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			return err
		}
	}
}

func (r codecRequest) answer() (codecReply, error) {
	pointerType := proto.MessageType(r.Message)
	if pointerType == nil {
		return codecReply{}, fmt.Errorf("no message is named %s", r.Message)
	}
	value := reflect.New(pointerType.Elem())
	message := value.Interface().(generatedMessage)
	if r.Seed != nil {
		randomize(value.Elem(), rand.New(rand.NewSource(*r.Seed)))
	} else if err := message.Unmarshal(r.Wire); err != nil {
		return codecReply{}, err
	}
	file, _ := message.Descriptor()
	wire, err := message.Marshal()
	return codecReply{Value: message, Wire: wire, File: file}, err
}

var hintListType = reflect.TypeOf(&pluginapi.ListOfTopologyHints{})

// randomize fills a generated value. Of map values, only hint lists are ever nil.
func randomize(v reflect.Value, random *rand.Rand) {
	element := func(t reflect.Type) reflect.Value {
		e := reflect.New(t).Elem()
		if t != hintListType || random.Intn(3) > 0 {
			randomize(e, random)
		}
		return e
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		randomize(v.Elem(), random)
	case reflect.Struct:
		for i := 0; i < v.NumField(); i++ {
			if v.Type().Field(i).Tag.Get("protobuf") != "" && random.Intn(4) > 0 {
				randomize(v.Field(i), random)
			}
		}
	case reflect.Slice:
		for n := random.Intn(3); n > 0; n-- {
			v.Set(reflect.Append(v, element(v.Type().Elem())))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for n := random.Intn(4); n > 0; n-- {
			v.SetMapIndex(element(v.Type().Key()), element(v.Type().Elem()))
		}
	case reflect.String:
		v.SetString([]string{"", "cpu", "0-3,8", "名前", "a\x00b"}[random.Intn(5)])
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(random.NormFloat64() * 1e6)
	case reflect.Int32, reflect.Int64:
		v.SetInt(random.Int63n(4))
	case reflect.Uint64:
		v.SetUint(random.Uint64() >> random.Intn(65))
	default:
		panic(fmt.Sprintf("no random values for %s", v.Type()))
	}
}
