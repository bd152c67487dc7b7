//go:build cgo

package llama

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rangeprof/rangeprof/hook/ggml"
)

// FurtherFlags returns the flags, each with its value, that give the options which have no
// field of their own in a profile's settings. They hold no folder and no host.
func (o Options) FurtherFlags() (flags [][]string) {
	add := func(given bool, flag ...string) {
		if given {
			flags = append(flags, flag)
		}
	}
	for i, path := range o.Adapters {
		add(o.scale(i) == 1, "--lora", filepath.Base(path))
		add(o.scale(i) != 1, "--lora-scaled", listItem(fmt.Sprint(filepath.Base(path), ":", o.scale(i))))
	}
	for _, k := range o.Keys {
		add(true, "--override-kv", listItem(publicKey(k)))
	}
	add(o.SplitMode != "", "-sm", o.SplitMode)
	add(o.SplitMode == "none" && o.MainGPU != 0, "-mg", strconv.Itoa(o.MainGPU))
	for _, p := range o.Placements {
		buffer, _, _ := strings.Cut(p.Buffer, "[") // an RPC server's has its host
		add(p.Shorthand == nil, "-ot", p.Pattern+"="+buffer)
		add(p.Shorthand != nil, p.Shorthand...)
	}
	add(o.NoMmap, "--no-mmap")
	add(o.NoRepack, "--no-repack")
	add(o.CacheOnHost, "-nkvo")
	add(o.NoOpOffload, "--no-op-offload")
	add(o.Pooling != "", "--pooling", o.Pooling)
	add(o.RoPE.Scaling != "", "--rope-scaling", o.RoPE.Scaling)
	for _, name := range ggml.RoPEFields {
		value, given := o.RoPE.Values[name]
		add(given, "--"+name, strconv.FormatFloat(float64(value), 'f', -1, 32))
	}
	return flags
}

// listItem quotes text that has a comma, as llama.cpp's lists need.
func listItem(text string) string {
	if !strings.Contains(text, ",") {
		return text
	}
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}

// publicKey writes an override as --override-kv takes it, less any folder in its text.
func publicKey(k ggml.KeyOverride) string {
	switch value := k.Value.(type) {
	case int64:
		return fmt.Sprint(k.Key, "=int:", value)
	case float64:
		return fmt.Sprint(k.Key, "=float:", value)
	case string:
		return k.Key + "=str:" + value[strings.LastIndexAny(value, `/\`)+1:]
	}
	return fmt.Sprint(k.Key, "=bool:", k.Value)
}
