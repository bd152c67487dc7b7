//go:build cgo && unix

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/rangeprof/rangeprof/hook/ggml"
	"github.com/rangeprof/rangeprof/hook/install"
	"github.com/rangeprof/rangeprof/internal/cache"
	"github.com/rangeprof/rangeprof/internal/gguf"
	"github.com/rangeprof/rangeprof/internal/llama"
	"github.com/rangeprof/rangeprof/internal/synth"
	"github.com/rangeprof/rangeprof/profile"
)

// provenance returns the facts of a run that need no engine loaded. They get
// posted in public, so they leave out folders, hosts and credentials.
func (w workload) provenance(cmd *cli.Command) (profile.Run, error) {
	engine, err := describeEngine(w.engine)
	run := profile.Run{Version: version(), Engine: engine, Model: describeModel(w.model)}
	further := slices.Concat(w.options.FurtherFlags()...)
	run.Settings.Flags = slices.Concat(publicPromptFlags(cmd), publicFlags(cmd), further)
	if cmd.IsSet("hf") {
		run.Model.File = cmd.String("hf")
	}
	if cmd.IsSet("hff") {
		run.Settings.Flags = append(run.Settings.Flags, "-hff", cmd.String("hff"))
	}
	return run, err
}

// describeModel leaves out the fingerprint, which takes a reading of the whole file.
func describeModel(m *gguf.Model) profile.Model {
	synthetic, _ := m.Bool(synth.MarkerKey)
	window, _ := m.Int(m.Architecture + ".attention.sliding_window")
	isCacheScale := func(t gguf.Tensor) bool {
		return strings.HasSuffix(t.Name, ".k_scale") || strings.HasSuffix(t.Name, ".v_scale")
	}
	return profile.Model{
		Name: withoutFolder(m.Name), File: filepath.Base(m.Files[0]), Architecture: m.Architecture,
		Quantization: m.Quantization, Layers: m.Layers, Synthetic: synthetic,
		TrainedContext: m.TrainedContext, SlidingWindow: int(window),
		CacheScales: slices.ContainsFunc(m.Tensors, isCacheScale),
	}
}

// identify adds the fingerprints of the model and its adapters. A run has no need
// of it, since it reads the weights anyway.
func (w workload) identify(model *profile.Model) (err error) {
	if model.Fingerprint, err = w.model.Fingerprint(); err != nil {
		return err
	}
	for _, path := range w.options.Adapters {
		adapter, err := gguf.Open(path)
		if err != nil {
			return err
		}
		fingerprint, err := adapter.Fingerprint()
		if err != nil {
			return err
		}
		model.Adapters = append(model.Adapters, fingerprint)
	}
	return nil
}

// folder matches the folders of a path. Some converters name a model after the
// path that they read it from; owner/name, with one slash, is no path.
var folder = regexp.MustCompile(`^([/~.]|[A-Za-z]:|.*\\|.*/.*/)`)

func withoutFolder(name string) string {
	if trimmed := strings.TrimRight(name, `/\`); folder.MatchString(name) {
		return trimmed[strings.LastIndexAny(trimmed, `/\`)+1:]
	}
	return name
}

func describeEngine(e install.Engine) (profile.Engine, error) {
	hash, err := e.Hash()
	engine := profile.Engine{Build: e.Build, Commit: e.Commit, Hash: hash, Env: publicSettings(os.Environ())}
	// A library that does not load tells nothing, and the run will say why.
	versions, _ := cache.Memoize("versions of "+hash, []string{e.Library}, func() (ggml.Versions, error) {
		return llama.EngineOf(e).Versions(context.Background())
	})
	engine.Version = versions.Llama
	engine.GGMLVersion = versions.GGML
	engine.GGMLCommit, engine.Modified = strings.CutSuffix(versions.Commit, "-dirty")
	return engine, err
}

var (
	// plainValue matches numbers, lists of them and single words.
	plainValue    = regexp.MustCompile(`^(-?\d+(\.\d+)?(,\d+)*|[A-Za-z][\w-]{0,15}|)$`)
	sensitiveName = regexp.MustCompile(
		`TOKEN|KEY|SECRET|PASS|AUTH|HOSTNAME|HOST$|SERVER|URL|ENDPOINT|ADDR|USER|PATH|DIR$`)
)

// publicSettings returns the GGML_* variables, less any value that might name a
// folder, a host or a credential.
func publicSettings(environment []string) map[string]string {
	settings := map[string]string{}
	for _, setting := range environment {
		if name, value, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "GGML_") {
			if !plainValue.MatchString(value) || sensitiveName.MatchString(name) {
				value = "(hidden)"
			}
			settings[name] = value
		}
	}
	return settings
}

// publicFlags returns the flags that were given and that bear on what is recorded.
func publicFlags(cmd *cli.Command) (args []string) {
	for _, flag := range slices.Concat(basicFlags(), encoderFlags(), recordFlags()) {
		name := flag.Names()[0]
		if !cmd.IsSet(name) || slices.Contains([]string{"llama", "offline", "verbose", "o", "shard"}, name) {
			continue
		}
		spelled := spell(name)
		switch value := cmd.Value(name).(type) {
		case bool:
			if value {
				args = append(args, spelled)
			}
		case []string:
			for _, item := range value {
				args = append(args, spelled, publicItem(name, item))
			}
		default:
			args = append(args, spelled, fmt.Sprint(value))
		}
	}
	return args
}

// rpcHost matches the host in the name of an older build's RPC device.
var rpcHost = regexp.MustCompile(`\[.*?\]`)

func publicItem(flag, item string) string {
	if flag == "rpc" {
		return "HOST:PORT"
	}
	return rpcHost.ReplaceAllString(filepath.Base(item), "")
}
