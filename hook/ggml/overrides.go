//go:build cgo

package ggml

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

// A KeyOverride replaces one value of a model's metadata.
type KeyOverride struct {
	Key   string
	Value any // an int64, a float64, a bool or a string
}

// MaxOverrideText is the most bytes in a KeyOverride's key or string.
const MaxOverrideText = 127

// keyOverride is struct llama_model_kv_override.
type keyOverride struct {
	tag   int32
	key   [MaxOverrideText + 1]byte
	_     [4]byte
	value [MaxOverrideText + 1]byte
}

// keyOverrideArray returns the overrides as an array that ends with an empty key.
func keyOverrideArray(overrides []KeyOverride) uintptr {
	array := make([]keyOverride, len(overrides))
	for i, o := range overrides {
		entry := &array[i]
		copy(entry.key[:MaxOverrideText], o.Key)
		switch value := o.Value.(type) {
		case int64:
			binary.NativeEndian.PutUint64(entry.value[:], uint64(value))
		case float64:
			entry.tag = 1
			binary.NativeEndian.PutUint64(entry.value[:], math.Float64bits(value))
		case bool:
			entry.tag = 2
			entry.value[0] = byte(flag(value))
		case string:
			entry.tag = 3
			copy(entry.value[:MaxOverrideText], value)
		}
	}
	return cArray(array)
}

// checkKeyOverrides looks for each key in the loader's log, since llama.cpp goes on
// without an override that it has no use for, and has no getter for those that it took.
func checkKeyOverrides(overrides []KeyOverride, log string) error {
	for _, o := range overrides {
		key := regexp.QuoteMeta(o.Key)
		if regexp.MustCompile(`Using metadata override \( *\w+\) '` + key + `'`).MatchString(log) {
			continue
		}
		if m := regexp.MustCompile(`key '` + key + `', expected (\w+)`).FindStringSubmatch(log); m != nil {
			return fmt.Errorf("--override-kv %s: llama.cpp takes this key only as %s; give %[1]s=%[2]s:VALUE",
				o.Key, m[1])
		}
		return fmt.Errorf("--override-kv %s: llama.cpp takes no override of this key for this model; "+
			"check its spelling, or leave it out", o.Key)
	}
	return nil
}

// A TensorOverride keeps the weights whose names match a pattern in one type of buffer.
type TensorOverride struct {
	Pattern string // a C++ regular expression
	Buffer  string // the name of a device's buffer type, such as CPU or CUDA0
}

// BufferName returns the name that a TensorOverride has for the device's memory.
func (d Device) BufferName() string { return c.buftName.call(d.bufferType()).string() }

// tensorOverrideArray returns the overrides as an array that ends with a null pattern.
func tensorOverrideArray(overrides []TensorOverride) (uintptr, error) {
	devices := Devices()
	var names []string
	for _, d := range devices {
		names = append(names, d.BufferName())
	}
	var array [][2]uintptr // of struct llama_model_tensor_buft_override
	for _, o := range overrides {
		i := slices.Index(names, o.Buffer)
		if i < 0 {
			return 0, fmt.Errorf("-ot %s: the engine has no such buffer type; give one of %s",
				o.Pattern, strings.Join(publicNames(devices), ", "))
		}
		array = append(array, [2]uintptr{cArray([]byte(o.Pattern)), devices[i].bufferType()})
	}
	return cArray(array), nil
}

// publicNames returns the names of the devices' buffer types, with no host in them.
func publicNames(devices []Device) (names []string) {
	for _, d := range devices {
		name, _, hasHost := strings.Cut(d.BufferName(), "[")
		if hasHost {
			name += "[HOST:PORT]"
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var overriddenTensor = regexp.MustCompile(`tensor (\S+) .*buffer type overridden to`)

// checkTensorOverrides holds each pattern to the tensors that the loader says it moved.
func checkTensorOverrides(overrides []TensorOverride, log string) error {
	moved := overriddenTensor.FindAllStringSubmatch(log, -1)
	for _, o := range overrides {
		// C++ has a few constructs that Go lacks. Then any tensor has to do.
		pattern, err := regexp.Compile(o.Pattern)
		matches := func(m []string) bool { return err != nil || pattern.MatchString(m[1]) }
		if !slices.ContainsFunc(moved, matches) {
			return fmt.Errorf("-ot %s: the pattern matches no tensor that llama.cpp loads; "+
				"check it against names such as blk.0.ffn_up.weight, or leave it out", o.Pattern)
		}
	}
	return nil
}
