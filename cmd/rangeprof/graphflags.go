//go:build cgo && unix

package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
)

// graphFlags returns the flags that change what the model computes.
func graphFlags() []cli.Flag {
	return []cli.Flag{
		engineList("lora", "apply the LoRA adapter in `FILE`"),
		engineList("lora-scaled", "apply a LoRA adapter times a factor, as `FILE:SCALE`"),
		engineList("override-kv", "replace a value of the metadata, as `KEY=TYPE:VALUE` with int, float, bool or str"),
		engineText("pooling", "pool embeddings by this `TYPE`: none, mean, cls, last or rank"),
		engineSwitch("swa-full", "keep every cell of a sliding window's cache, as a run always does"),
		engineText("rope-scaling", "scale RoPE by this `METHOD`: none, linear or yarn"),
		engineText("rope-scale", "stretch the context by a factor of `N`"),
		engineText("rope-freq-base", "set RoPE's base frequency to `N`"),
		engineText("rope-freq-scale", "multiply RoPE's frequencies by `N`"),
		engineText("yarn-orig-ctx", "set YaRN's original context to `N` tokens"),
		engineText("yarn-ext-factor", "set YaRN's extrapolation mix to `N`"),
		engineText("yarn-attn-factor", "set YaRN's attention magnitude to `N`"),
		engineText("yarn-beta-fast", "set YaRN's low correction dimension to `N`"),
		engineText("yarn-beta-slow", "set YaRN's high correction dimension to `N`"),
	}
}

func parseGraphFlags(cmd *cli.Command, o *llama.Options) error {
	o.Pooling = cmd.String("pooling")
	return cmp.Or(parseAdapters(cmd, o), parseKeyOverrides(cmd, o), parseRoPE(cmd, &o.RoPE))
}

// csvItems splits a value as llama.cpp does, where double quotes keep a comma in an item.
func csvItems(list string) []string {
	reader := csv.NewReader(strings.NewReader(list))
	reader.LazyQuotes = true
	items, err := reader.Read()
	if err != nil { // it is empty, which the caller refuses in its own words
		return []string{list}
	}
	return items
}

func parseAdapters(cmd *cli.Command, o *llama.Options) error {
	for _, list := range cmd.StringSlice("lora") {
		paths := []string{list}
		if !exists(list) { // a file's own name may have a comma
			paths = csvItems(list)
		}
		o.Adapters = append(o.Adapters, paths...)
	}
	o.Scales = slices.Repeat([]float32{1}, len(o.Adapters))
	for _, list := range cmd.StringSlice("lora-scaled") {
		for _, item := range csvItems(list) {
			path, scale, ok := cutScale(item)
			if !ok {
				return fmt.Errorf("--lora-scaled %s: give FILE:SCALE, such as adapter.gguf:0.5", item)
			}
			o.Adapters = append(o.Adapters, path)
			o.Scales = append(o.Scales, scale)
		}
	}
	for _, path := range o.Adapters {
		if _, err := gguf.Open(path); err != nil {
			return fmt.Errorf("--lora: %w", err)
		}
	}
	return nil
}

func cutScale(item string) (path string, scale float32, ok bool) {
	colon := strings.LastIndex(item, ":")
	if colon < 0 {
		return item, 0, false
	}
	scale, ok = parseFinite(item[colon+1:])
	return item[:colon], scale, ok
}

func parseKeyOverrides(cmd *cli.Command, o *llama.Options) error {
	for _, list := range cmd.StringSlice("override-kv") {
		for _, item := range csvItems(list) {
			key, typed, _ := strings.Cut(item, "=")
			value, err := parseTyped(typed)
			if err != nil || key == "" || len(key) > ggml.MaxOverrideText {
				return fmt.Errorf("--override-kv %s: give KEY=TYPE:VALUE, where TYPE is int, float, bool or str, "+
					"and neither key nor value has more than %d bytes", item, ggml.MaxOverrideText)
			}
			// llama.cpp keeps a key's first value.
			if !slices.ContainsFunc(o.Keys, func(k ggml.KeyOverride) bool { return k.Key == key }) {
				o.Keys = append(o.Keys, ggml.KeyOverride{Key: key, Value: value})
			}
		}
	}
	return nil
}

func parseTyped(typed string) (any, error) {
	kind, text, hasKind := strings.Cut(typed, ":")
	_, finite := parseFinite(text)
	switch {
	case kind == "int":
		return strconv.ParseInt(text, 10, 64)
	case kind == "float" && finite:
		return strconv.ParseFloat(text, 64)
	case kind == "bool" && (text == "true" || text == "false"):
		return text == "true", nil
	case kind == "str" && hasKind && len(text) <= ggml.MaxOverrideText:
		return text, nil
	}
	return nil, errors.New("it is no value of its type")
}

func parseRoPE(cmd *cli.Command, r *ggml.RoPE) error {
	r.Scaling = cmd.String("rope-scaling")
	r.Values = map[string]float32{}
	for _, name := range append([]string{"rope-scale"}, ggml.RoPEFields...) {
		if !cmd.IsSet(name) {
			continue
		}
		value, finite := parseFinite(cmd.String(name))
		isFactor := strings.HasPrefix(name, "yarn-") && name != "yarn-orig-ctx"
		switch {
		case !finite, value < 0 && !isFactor, value == 0 && name == "rope-scale":
			return fmt.Errorf("--%s %s: give a number above 0", name, cmd.String(name))
		case name == "yarn-orig-ctx" && (value != float32(math.Trunc(float64(value))) || value > 1<<24):
			return fmt.Errorf("--%s %s: give a number of tokens", name, cmd.String(name))
		case value < 0, value == 0 && !isFactor: // llama.cpp's spellings of the model's own value
		case name == "rope-scale":
			r.Values["rope-freq-scale"] = 1 / value
		case r.Values[name] != 0 && r.Values[name] != value:
			return errors.New("--rope-scale and --rope-freq-scale set the same number, and disagree; give one of them")
		default:
			r.Values[name] = value
		}
	}
	return nil
}
